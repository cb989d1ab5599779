"""Write a result folder."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import geopandas
import shapely

from cellstrata.drawing.overview import Overview
from cellstrata.models.model import Model
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.results import folder, run_record
from cellstrata.results.geoparquet import write_tables
from cellstrata.segmentation import NO_LAYERS, UNCLASSIFIED, Segmentation, object_table
from cellstrata.slides.slide import Slide


@dataclass(frozen=True)
class Origin:
    """What was run on what."""

    slide: Slide
    model: Model
    coverage: shapely.Geometry
    settings: run_record.Settings
    stopwatch: Stopwatch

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

    def store(
        self,
        draft: Path,
        tables: Iterable[geopandas.GeoDataFrame],
        regions: geopandas.GeoDataFrame,
        overview: Overview,
    ) -> folder.Result:
        """Fills the draft folder, and publishes it."""
        card = self.model.card
        counts = Counter(dict.fromkeys(() if self.settings.points else card.class_names, 0))
        kinds = Counter({role: 0 for role in card.classes_by_role if role != "region"})

        def counted_and_drawn() -> Iterator[geopandas.GeoDataFrame]:
            for table in tables:
                with self.stopwatch.stage("write"):
                    counts.update(table["class"].fillna(UNCLASSIFIED).tolist())
                    kinds.update(table["kind"].tolist())
                    overview.draw_objects(table)
                    yield table

        overview.draw_regions(regions)
        write_tables(draft / folder.OBJECTS_FILE, counted_and_drawn(), object_table())
        with self.stopwatch.stage("write"):
            write_tables(draft / folder.REGIONS_FILE, [regions], regions)
            overview.save(draft / folder.OVERVIEW_FILE, counts, card.layer_names)
        run_record.write_run(draft, self._record(counts, kinds))
        return folder.Result(folder.publish(draft, self.slide.stem))

    def _record(self, counts: dict[str, int], kinds: dict[str, int]) -> run_record.RunRecord:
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
        )
