"""Write a result folder."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import geopandas
import shapely

from cellstrata.drawing.overview import Overview, overview_mpp
from cellstrata.errors import writing
from cellstrata.geometry import Box
from cellstrata.models.model import Model
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.results import folder, run_record
from cellstrata.results.geoparquet import write_tables
from cellstrata.segmentation import (
    NO_LAYERS,
    UNCLASSIFIED,
    Segmentation,
    coverage_table,
    object_table,
)
from cellstrata.slides.slide import Slide
from cellstrata.slides.thumbnail import Thumbnail, read_thumbnail
from cellstrata.slides.tissue import mask_mpp
from cellstrata.workers import Workers


def shared_thumbnail(slide: Slide, workers: Workers) -> Thumbnail:
    """Fine enough for the tissue mask and for the overview."""
    return read_thumbnail(slide, min(mask_mpp(slide), overview_mpp(slide)), workers.map)


@dataclass(frozen=True)
class Origin:
    """What was run on what."""

    slide: Slide
    model: Model
    coverage: shapely.Geometry
    settings: run_record.Settings
    stopwatch: Stopwatch
    unreadable: Sequence[Box] = ()
    resumed_blocks: int = 0
    fingerprint: str | None = None

    def in_memory(
        self, objects: geopandas.GeoDataFrame, regions: geopandas.GeoDataFrame
    ) -> Segmentation:
        slide = self.slide
        return Segmentation(
            objects,
            regions,
            slide.mpp,
            self.coverage,
            slide.scan_origin,
            slide.size,
            image_name=slide.path.name if slide.path else None,
            image_path=slide.path,
            aspect=slide.mpp_xy[0] / slide.mpp_xy[1],
            model=self.model.card.name,
        )

    def store(self, out: Path, segmentation: Segmentation, overview: Overview) -> folder.Result:
        with writing(out), folder.draft_folder(out) as path:
            draft = Draft(path, out, overview, self.stopwatch)
            draft.write_regions(segmentation.regions)
            draft.write_objects(segmentation.object_batches())
            return draft.publish(self)

    def record(self, counts: dict[str, int], kinds: dict[str, int]) -> run_record.RunRecord:
        slide, card = self.slide, self.model.card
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
                sha256=self.model.sha256,
                mpp=card.mpp,
                terms=card.terms,
                layers=[name for name in card.layer_names if name not in NO_LAYERS],
            ),
            settings=self.settings,
            analysed_mm2=self.coverage.area * (slide.mpp / 1000) ** 2,
            counts=counts,
            kinds=kinds,
            seconds=self.stopwatch.seconds(),
            unreadable=list(self.unreadable),
            resumed_blocks=self.resumed_blocks,
            fingerprint=self.fingerprint,
        )


class Draft:
    """A result's files in a hidden folder, until they are published in `out`."""

    def __init__(self, path: Path, out: Path, overview: Overview, stopwatch: Stopwatch) -> None:
        self._path, self._out, self._overview, self._stopwatch = path, out, overview, stopwatch
        self._counts: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()

    def write_objects(self, tables: Iterable[geopandas.GeoDataFrame]) -> None:
        def counted_and_drawn() -> Iterator[geopandas.GeoDataFrame]:
            for table in tables:
                with self._stopwatch.stage("write"):
                    self._counts.update(table["class"].fillna(UNCLASSIFIED).tolist())
                    self._kinds.update(table["kind"].tolist())
                    self._overview.draw_objects(table)
                    yield table

        write_tables(self._path / folder.OBJECTS_FILE, counted_and_drawn(), object_table())

    def write_regions(
        self, regions: geopandas.GeoDataFrame, coverage: shapely.Geometry | None = None
    ) -> None:
        """`coverage` is needed where the regions are layers."""
        with self._stopwatch.stage("write"):
            self._overview.draw_regions(regions)
            write_tables(self._path / folder.REGIONS_FILE, [regions], regions)
            if coverage is not None:
                area = coverage_table(coverage)
                write_tables(self._path / folder.COVERAGE_FILE, [area], area)

    def publish(self, origin: Origin) -> folder.Result:
        card = origin.model.card
        counts = dict.fromkeys(() if origin.settings.points else card.class_names, 0) | self._counts
        kinds = {role: 0 for role in card.classes_by_role if role != "region"} | self._kinds
        with self._stopwatch.stage("write"):
            self._overview.save(self._path / folder.OVERVIEW_FILE, counts, card.layer_names)
        run_record.write_run(self._path, origin.record(counts, kinds))
        return folder.Result(folder.publish(self._path, self._out, origin.slide.stem))
