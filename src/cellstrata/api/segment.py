"""Segment one slide."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import cast

import geopandas
import shapely

from cellstrata.api.models import found_model
from cellstrata.api.paired import paired_file
from cellstrata.api.settings import AnyPath
from cellstrata.drawing.overview import Overview, overview_mpp
from cellstrata.errors import CellstrataError, writing
from cellstrata.formats.shapes import Context
from cellstrata.geometry import polygonal
from cellstrata.limits import BLOCK_SIZE, BLOCK_SIZE_RANGE
from cellstrata.methods.layers import LayerSettings
from cellstrata.models.card import Card
from cellstrata.models.model import OnnxModel
from cellstrata.pipeline.regions import with_layers
from cellstrata.pipeline.run import Job, Progress, Run
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.results import folder, run_record
from cellstrata.results.geoparquet import joined, read_tables, write_tables
from cellstrata.segmentation import NO_LAYERS, Segmentation, coverage_table, object_table
from cellstrata.slides.slide import Slide, SlideInput, open_slide
from cellstrata.slides.thumbnail import read_thumbnail
from cellstrata.slides.tissue import find_tissue, mask_mpp
from cellstrata.workers import start_workers


def segment(
    image: SlideInput,
    out: AnyPath | None = None,
    *,
    model: AnyPath = "nuclei",
    mpp: float | None = None,
    roi: AnyPath | None = None,
    workers: int | None = None,
    block_size: int = BLOCK_SIZE,
    progress: Progress | None = None,
) -> Segmentation:
    """Find the nuclei of a slide file or an array.

    With `out`, the result is streamed to the folder `out/<the slide's stem>` and a `Result` is
    returned. Without it, the result is held in memory and nothing is written.

    Args:
        model: a shipped model's name, or a model folder.
        mpp: µm per pixel. An array needs it; for a file it overrides the metadata.
        roi: a GeoJSON file of polygons to stay within, or a folder of them named as the slides.
        workers: blocks to work on at once, each on a core. By default all allowed cores are
            used, on at most three blocks.
        block_size: the side of a block, in the model's pixels.
        progress: called with the share that is done, from 0 to 1.
    """
    stopwatch = Stopwatch()
    _check_settings(workers, block_size)
    with open_slide(image, mpp) as slide, start_workers(workers) as pool:
        name = slide.path.name if slide.path and slide.path.is_file() else slide.stem
        roi_file = None if roi is None else paired_file(Path(roi), name)
        roi_area = None if roi_file is None else _roi_area(roi_file, slide)
        loaded = OnnxModel(found_model(model), pool.spare_cores)
        with stopwatch.stage("tissue"):
            thumbnail = read_thumbnail(slide, min(mask_mpp(slide), overview_mpp(slide)), pool.map)
            coverage = find_tissue(slide, thumbnail, with_lumens=bool(loaded.card.layer_names))
            if roi_area is not None:
                coverage = polygonal(coverage.intersection(roi_area))
        job = Job(slide, loaded, coverage, block_size, stopwatch)
        run = Run(job, pool, progress)
        if out is None:
            objects, regions = joined(run.objects(), object_table()), run.regions()
            return Segmentation(
                _placed(objects, regions, loaded.card),
                regions,
                slide.mpp,
                coverage,
                slide.scan_origin,
                slide.size,
                image_name=slide.path.name if slide.path else None,
                image_path=slide.path,
                aspect=slide.mpp_xy[0] / slide.mpp_xy[1],
                model=loaded.card.name,
            )

        overview = Overview(slide, thumbnail)
        del thumbnail
        settings = run_record.Settings(
            block_size=block_size,
            workers=pool.cores,
            roi=str(roi_file.resolve()) if roi_file else None,
        )
        with writing(Path(out)), folder.draft_folder(Path(out)) as draft:
            counts = _write(draft, run, overview)
            run_record.write_run(draft, _record(job, settings, *counts))
            return folder.Result(folder.publish(draft, slide.stem))


def _check_settings(workers: int | None, block_size: int) -> None:
    low, high = BLOCK_SIZE_RANGE
    if workers is not None and workers < 1:
        raise CellstrataError(f"{workers} workers cannot work; give --workers 1 or more.")
    if not low <= block_size <= high:
        raise CellstrataError(
            f"A block cannot be {block_size} px wide; give a --block-size from {low} to {high}."
        )


def _roi_area(path: Path, slide: Slide) -> shapely.Geometry:
    from cellstrata.formats.labels import read_area  # the readers take 0.5 s to import

    area = read_area(path, Context(slide.stem, slide.mpp, slide.scan_origin))
    if not area.intersection(shapely.box(0, 0, *slide.size)).area:
        raise CellstrataError(
            f"{path} lies outside {slide.label}; draw it on that slide, in full-resolution pixels."
        )
    return area


def _placed(
    objects: geopandas.GeoDataFrame, regions: geopandas.GeoDataFrame, card: Card
) -> geopandas.GeoDataFrame:
    settings = card.settings
    has_layers = card.layer_names and isinstance(settings, LayerSettings)
    return with_layers(objects, regions, cast(LayerSettings, settings)) if has_layers else objects


def _write(draft: Path, run: Run, overview: Overview) -> tuple[dict[str, int], dict[str, int]]:
    """Write the tables and the picture, and count objects by class and kind."""
    job, card = run.job, run.job.model.card
    counts = Counter(dict.fromkeys(card.class_names, 0))
    kinds = Counter({role: 0 for role in card.classes_by_role if role != "region"})
    tables, unplaced = run.objects(), draft / "unplaced.parquet"
    if card.layer_names:  # an object's layer is known only once all blocks are joined
        write_tables(unplaced, tables, object_table())
        tables, coverage = read_tables(unplaced), coverage_table(job.coverage)
        write_tables(draft / folder.COVERAGE_FILE, [coverage], coverage)
    regions = run.regions()

    def counted_and_drawn() -> Iterator[geopandas.GeoDataFrame]:
        for table in tables:
            with job.stopwatch.stage("write"):
                placed = _placed(table, regions, card)
                counts.update(placed["class"].tolist())
                kinds.update(placed["kind"].tolist())
                overview.draw_objects(placed)
                yield placed

    overview.draw_regions(regions)
    write_tables(draft / folder.OBJECTS_FILE, counted_and_drawn(), object_table())
    unplaced.unlink(missing_ok=True)
    with job.stopwatch.stage("write"):
        write_tables(draft / folder.REGIONS_FILE, [regions], regions)
        overview.save(draft / folder.OVERVIEW_FILE, counts, card.layer_names)
    return counts, kinds


def _record(
    job: Job, settings: run_record.Settings, counts: dict[str, int], kinds: dict[str, int]
) -> run_record.RunRecord:
    slide, card = job.slide, job.model.card
    width, height = slide.size
    return run_record.RunRecord(
        cellstrata_version=version("cellstrata"),
        slide=run_record.SlideRecord(
            source=slide.identity, width=width, height=height, scan_origin=slide.scan_origin
        ),
        mpp=slide.mpp,
        mpp_xy=slide.mpp_xy,
        mpp_source=slide.mpp_source,
        model=run_record.ModelRecord(
            name=card.name,
            sha256=job.model.sha256,
            mpp=card.mpp,
            terms=card.terms,
            layers=[name for name in card.layer_names if name not in NO_LAYERS],
        ),
        settings=settings,
        analysed_mm2=job.coverage.area * (slide.mpp / 1000) ** 2,
        counts=counts,
        kinds=kinds,
        seconds=job.stopwatch.seconds(),
    )
