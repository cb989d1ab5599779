"""A loaded model with its workers, which takes one slide after another."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import geopandas
import shapely

from cellstrata.drawing.overview import Overview
from cellstrata.errors import CellstrataError
from cellstrata.geometry import polygonal
from cellstrata.methods.layers import LayerSettings
from cellstrata.models.card import SHIPPED
from cellstrata.models.model import OnnxModel
from cellstrata.pipeline.batches import ObjectBatch, assign_layers, join_batches
from cellstrata.pipeline.block_worker import OnBlur
from cellstrata.pipeline.run import Executor, Job, Progress, Run
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.pipeline.storing import (
    Draft,
    Origin,
    Stored,
    fingerprint_of,
    shared_thumbnail,
    store_result,
)
from cellstrata.quality.artefacts import find_artefacts
from cellstrata.quality.doubts import artefact_doubts, check_slide
from cellstrata.quality.survey import advising
from cellstrata.release import read_version
from cellstrata.results.out_folder import OutFolder
from cellstrata.results.run_record import RunRecord, Settings, unreadable_note
from cellstrata.results.scratch import Scratch
from cellstrata.running.cluster import Cluster, SharedModel, SharedSlide
from cellstrata.running.devices import chosen_device, forget_model, recall_model
from cellstrata.running.downloads import found_model
from cellstrata.running.options import SegmentOptions
from cellstrata.running.roi import Roi, find_roi
from cellstrata.segmentation import NO_LAYERS, Segmentation
from cellstrata.slides.damage import Damage
from cellstrata.slides.glass import find_glass
from cellstrata.slides.reasons import DARK_FRAME, with_blur, without
from cellstrata.slides.signature import file_stamps, signature
from cellstrata.slides.slide import Slide, SlideInput, open_slide
from cellstrata.slides.thumbnail import Thumbnail
from cellstrata.slides.tissue import MAX_HOLE_UM2, MAX_LUMEN_UM2, find_tissue_and_frame
from cellstrata.workers import Workers, allowed_cores, count_workers, made_ahead, start_workers

MAX_BLOCKS_FEEDING_A_GPU = 16
MAX_PIXELS_TO_KEEP_MODEL = 1024**2


class Wanted(NamedTuple):
    image: SlideInput
    mpp: float | None
    roi: Roi | None
    fallback_mpp: float | None = None
    columns: Mapping[str, str] = {}
    """From the list of slides."""
    namesakes: Sequence[Path] = ()
    """The run's slides that have this one's name."""


class _Subject(NamedTuple):
    """An open slide, and the part of it that is wanted."""

    slide: Slide
    signature: str
    stamps: list[tuple[int, int]]
    roi_source: str | None
    roi: shapely.Geometry | None
    stopwatch: Stopwatch
    workers: Workers


@dataclass(frozen=True)
class Segmenter:
    model: OnnxModel
    shared: SharedModel
    workers: int
    block_size: int
    cluster: Cluster | None
    keep_artefacts: bool
    _out_folders: dict[Path, OutFolder] = field(default_factory=dict)
    _seen: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By their hashes, the name and the fingerprint of each slide so far."""

    def in_memory(
        self, wanted: Wanted, progress: Progress | None, note: Callable[[str], None] = warnings.warn
    ) -> Segmentation:
        with _opened(wanted, self.workers) as subject:
            run, origin, _ = self._start(subject, progress, None)
            batches, regions = list(run.batches()), run.regions()
            origin = _ended(origin, run)
            damage = [unreadable_note(origin.unreadable)] if origin.unreadable else []
            # There is no run.json to hold them.
            for line in (*damage, *subject.slide.notes, *origin.warnings):
                note(f"{subject.slide.label}: {line}")
            return origin.in_memory(join_batches(self._place(batches, regions)), regions)

    def stored(
        self, wanted: Wanted, out: Path, progress: Progress | None, wait: bool = True
    ) -> Stored:
        """Without `wait`, raises BusyError if another run is at work on the slide."""
        results = self._out_folders.setdefault(out, OutFolder(out))
        with _opened(wanted, self.workers, results) as subject:
            slide, content_hash = subject.slide, subject.signature
            fingerprint = self._fingerprint(subject)
            first, its_fingerprint = self._seen.get(content_hash, (slide.label, fingerprint))
            if its_fingerprint != fingerprint:  # the second result would replace the first
                raise CellstrataError(
                    f"{slide.label} is the same slide as {first}, but has other settings; list "
                    "the slide once, with all its ROIs in one file."
                )
            write = partial(self._write, subject, progress)
            stored = store_result(
                results, slide, content_hash, fingerprint, write, wait, wanted.columns
            )
            self._seen.setdefault(content_hash, (slide.label, fingerprint))
            return stored

    def _write(self, subject: _Subject, progress: Progress | None, scratch: Scratch) -> RunRecord:
        run, origin, thumbnail = self._start(subject, progress, scratch)
        draft = Draft(scratch.draft, Overview(subject.slide, thumbnail), subject.stopwatch)
        del thumbnail  # it may take 50 MB
        if self.model.card.layer_names:
            # An object's layer is known only once all blocks are joined.
            run.finish_blocks()
            regions = run.regions()
            draft.write_regions(regions, run.coverage)
            draft.write_objects(made_ahead(self._place(run.batches(), regions)))
        else:
            draft.write_objects(run.batches())
            draft.write_regions(run.regions())
        if file_stamps(subject.slide) != subject.stamps:
            raise CellstrataError(
                f"{subject.slide.label} changed while it was being read; wait until it has been "
                "copied completely, and run the same command again."
            )
        return draft.finish(_ended(origin, run))

    def _start(
        self, subject: _Subject, progress: Progress | None, scratch: Scratch | None
    ) -> tuple[Run, Origin, Thumbnail]:
        slide, stopwatch, damage = subject.slide, subject.stopwatch, Damage(subject.slide)
        executor = self._executor(subject)
        with stopwatch.stage("tissue"):
            thumbnail = shared_thumbnail(damage.slide, subject.workers)
            damage.require_most_of(shapely.box(*slide.source.scanned))
            has_layers = set(self.model.card.layer_names) - set(NO_LAYERS)
            max_hole = MAX_LUMEN_UM2 if has_layers else MAX_HOLE_UM2
            tissue, frame = find_tissue_and_frame(slide, thumbnail, max_hole)
            coverage = damage.cut_from(
                tissue if subject.roi is None else polygonal(tissue & subject.roi)
            )
            glass = find_glass(thumbnail)
        with stopwatch.stage("quality"):
            is_smear = "cell" in self.model.card.classes_by_role
            artefacts = find_artefacts(thumbnail, coverage, is_smear, subject.workers.map, frame)
            if not self.keep_artefacts:
                coverage = without(coverage, artefacts)
            if frame and (frame := frame if subject.roi is None else frame & subject.roi).area:
                artefacts[DARK_FRAME] = polygonal(frame)
        on_blur: OnBlur = "mark" if self.keep_artefacts else "leave out"
        job = Job(slide, self.model, coverage, self.block_size, stopwatch, glass, on_blur)
        settings = Settings(
            block_size=self.block_size,
            workers=subject.workers.cores,
            roi=subject.roi_source,
            device=self.shared.device,
            accurate=self.shared.accurate,
            keep_artefacts=self.keep_artefacts,
        )
        origin = Origin(
            slide, self.model, coverage, settings, stopwatch, damage.boxes, artefacts=artefacts
        )
        run = Run(job, executor, progress, scratch)
        if run.view.box.width * run.view.box.height > MAX_PIXELS_TO_KEEP_MODEL:
            forget_model()
        return run, origin, thumbnail

    def _executor(self, subject: _Subject) -> Workers | Executor:
        slide = subject.slide
        if self.cluster is None:
            return subject.workers
        if slide.path is None:
            raise CellstrataError(
                "Dask workers cannot read an array; save it as an image file on shared storage, "
                "and give its path."
            )
        mpp = slide.mpp_xy[0] if slide.mpp_source == "user" else None
        shared = SharedSlide(slide.identity, mpp, subject.signature)
        return partial(self.cluster.map, shared, self.shared)

    def _fingerprint(self, subject: _Subject) -> str:
        shared, roi = self.shared, None if subject.roi is None else subject.roi.wkb_hex
        return fingerprint_of(
            subject.slide.mpp_xy,
            roi,
            shared.sha256,
            shared.device,
            shared.accurate,
            self.block_size,
            self.keep_artefacts,
        )

    def _place(
        self, batches: Iterable[ObjectBatch], regions: geopandas.GeoDataFrame
    ) -> Iterator[ObjectBatch]:
        card = self.model.card
        settings = cast(LayerSettings, card.settings)
        for batch in batches:
            yield assign_layers(batch, regions, settings) if card.layer_names else batch


@contextmanager
def start_segmenter(options: SegmentOptions) -> Iterator[Segmenter]:
    workers, device, scheduler = options.workers, options.device, options.scheduler
    folder, accurate = found_model(options.model), options.accurate
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(scheduler))) if scheduler else None
        device = cluster.device(device) if cluster else chosen_device(device)
        own_device = "cpu" if cluster else device
        # With a GPU too, every core reads and decodes, so that the card stays busy.
        threads = workers or count_workers(options.block_size)
        if own_device != "cpu" and not workers:
            threads = min(threads, MAX_BLOCKS_FEEDING_A_GPU)
        spare_cores = 0 if workers else allowed_cores() - threads
        loaded = recall_model(folder, own_device, spare_cores, accurate)
        place = folder.name if folder.parent == SHIPPED else str(folder.resolve())
        shared = SharedModel(place, loaded.sha256, device, read_version(), accurate)
        yield Segmenter(
            loaded, shared, threads, options.block_size, cluster, options.keep_artefacts
        )


@contextmanager
def _opened(wanted: Wanted, workers: int, results: OutFolder | None = None) -> Iterator[_Subject]:
    """The threads end before the slide is closed, also after an error."""
    stopwatch = Stopwatch()
    with (
        advising(wanted.image),
        open_slide(wanted.image, wanted.mpp, wanted.fallback_mpp) as slide,
        start_workers(workers) as pool,
    ):
        stamps, content_hash = file_stamps(slide), signature(slide)
        source, roi = find_roi(wanted.roi, slide, wanted.namesakes, content_hash, results)
        yield _Subject(slide, content_hash, stamps, source, roi, stopwatch, pool)


def _ended(origin: Origin, run: Run) -> Origin:
    """With what is known only once the blocks are through."""
    unreadable = sorted({*origin.unreadable, *run.damage.boxes})
    coverage, are_kept = run.coverage, origin.settings.keep_artefacts
    with origin.stopwatch.stage("quality"):
        artefacts = with_blur(origin.artefacts or {}, run.blurred())
        sound = without(coverage, artefacts) if are_kept else coverage
        doubts = [
            *check_slide(origin.slide.tolerant(), sound, origin.model.card.name),
            *artefact_doubts({r: area.area for r, area in artefacts.items()}, sound.area, are_kept),
        ]
    return replace(
        origin,
        coverage=coverage,
        unreadable=unreadable,
        resumed_blocks=run.resumed_blocks,
        artefacts=artefacts,
        warnings=doubts,
    )
