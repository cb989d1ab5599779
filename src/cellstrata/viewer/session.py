"""One open slide, with its result as it stands."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import geopandas
import shapely

from cellstrata.api.models import found_model
from cellstrata.api.settings import AnyPath
from cellstrata.api.storing import Origin
from cellstrata.drawing.overview import Overview, overview_mpp
from cellstrata.errors import CellstrataError, writing
from cellstrata.models.model import OnnxModel, shipped_names
from cellstrata.pipeline.clicks import Clicker
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.results import folder
from cellstrata.results.corrected import corrected_regions
from cellstrata.results.corrections import Corrections, Edit, State
from cellstrata.results.run_record import Settings
from cellstrata.segmentation import Segmentation, object_table, only_layers, region_table
from cellstrata.slides.slide import open_slide
from cellstrata.slides.thumbnail import read_thumbnail
from cellstrata.slides.tissue import find_tissue, mask_mpp
from cellstrata.viewer.index import Index, Shapes, Stored, shapes_of
from cellstrata.workers import allowed_cores


@dataclass(frozen=True)
class Options:
    out: Path
    """Where the edits of a slide without a result go."""
    image: Path | None = None
    mpp: float | None = None
    model: AnyPath | None = None
    click_model: AnyPath = "click"


class Snapshot(NamedTuple):
    state: State
    objects: Index
    regions: geopandas.GeoDataFrame
    layers: Shapes


class Session:
    def __init__(self, path: Path, options: Options) -> None:
        self.options, self.lock, self._open = options, threading.RLock(), ExitStack()
        place = (
            path
            if path.is_dir() and folder.is_result(path)
            else folder.result_of(path, options.out)
        )
        self._adopt(place)
        image: Path | None = options.image or path
        mpp = options.mpp
        if result := self.result:
            image = options.image or (result.image_path if place == path else path)
            mpp = result.mpp if result.run.mpp_source == "user" else None
        if image is None or not image.exists():
            raise CellstrataError(f"The slide of {path} is not where it was; give it with --image.")
        self.slide = self._open.enter_context(open_slide(image, mpp))
        if result and result.run.unreadable:
            self.slide = self.slide.tolerant()
        if result and result.size != self.slide.size:
            raise CellstrataError(
                f"{image} has another size than {place} had; give the right --image."
            )

    def _adopt(self, place: Path | None) -> None:
        self.result = folder.Result(place, corrected=False) if place else None
        self._corrections = Corrections(place) if place else None
        self._stored: Stored | None = None
        self._snapshot: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        """With the edits of other tabs and programs too."""
        with self.lock:
            return self.snapshot_of(
                self._corrections.state() if self._corrections else State.blank()
            )

    def latest(self) -> Snapshot:
        return self._snapshot or self.snapshot()

    def snapshot_of(self, state: State) -> Snapshot:
        with self.lock:
            result, old = self.result, self._snapshot
            if old and old.state.revision == state.revision:
                self._snapshot = old._replace(state=state)
                return self._snapshot
            self._stored = self._stored or Stored(
                result.folder / folder.OBJECTS_FILE if result else None
            )
            if old and old.state.rows["regions"] == state.rows["regions"]:
                regions = old.regions
            else:
                regions = corrected_regions(self.own_regions, state.rows["regions"])
            objects = Index(self._stored, state.rows["objects"], self.slide.mpp)
            layers = shapes_of(only_layers(regions))
            self._snapshot = Snapshot(state, objects, regions, layers)
            return self._snapshot

    @property
    def own_regions(self) -> geopandas.GeoDataFrame:
        return self.result.regions if self.result else region_table()

    def add(self, make: Callable[[Snapshot], Edit]) -> None:
        def checked(state: State) -> Edit:
            # A run that replaces the result waits for this edit, or has withdrawn the result.
            cast(folder.Result, self.result).require_unreplaced()
            return make(self.snapshot_of(state))

        self.journal().add(checked)

    def journal(self) -> Corrections:
        """To write in. A slide without a result gets an empty one."""
        with self.lock:
            if self.result is None:
                out, slide = self.options.out, self.slide
                self._adopt(folder.result_of(Path(slide.identity), out) or self._blank_result())
            assert self.result is not None and self._corrections is not None
            self.result.require_unreplaced()
            with writing(self.result.folder):  # they would be those of other outlines
                (self.result.folder / folder.MEASURES_FILE).unlink(missing_ok=True)
            return self._corrections

    def _blank_result(self) -> Path:
        slide, out = self.slide, self.options.out
        settings = Settings(block_size=0, workers=0, roi=None)
        origin = Origin(slide, self.model, shapely.MultiPolygon(), settings, Stopwatch())
        overview = Overview(slide, read_thumbnail(slide, overview_mpp(slide)))
        return origin.store(out, Segmentation(object_table()), overview).folder

    @cached_property
    def model(self) -> OnnxModel:
        """The one that was asked for, or else the result's own if it ships."""
        run = self.result.run if self.result else None
        is_shipped = run and run.model.name in shipped_names() and not run.settings.points
        return OnnxModel(
            found_model(self.options.model or (run.model.name if run and is_shipped else "nuclei"))
        )

    @cached_property
    def tissue(self) -> shapely.Geometry:
        return find_tissue(self.slide, read_thumbnail(self.slide, mask_mpp(self.slide)))

    @cached_property
    def clicker(self) -> Clicker:
        model = OnnxModel(found_model(self.options.click_model), min(3, allowed_cores() - 1))
        return Clicker(self.slide, model)
