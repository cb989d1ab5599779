"""Segment one slide."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import geopandas
import shapely

from cellstrata.api.models import found_model
from cellstrata.api.paired import paired_file
from cellstrata.api.settings import AnyPath
from cellstrata.api.storing import Origin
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
from cellstrata.results import folder
from cellstrata.results.geoparquet import joined, read_tables, write_tables
from cellstrata.results.run_record import Settings
from cellstrata.segmentation import NO_LAYERS, Segmentation, coverage_table, object_table
from cellstrata.slides.slide import Slide, SlideInput, open_slide
from cellstrata.slides.thumbnail import read_thumbnail
from cellstrata.slides.tissue import MAX_HOLE_UM2, MAX_LUMEN_UM2, find_tissue, mask_mpp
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
            has_layers = set(loaded.card.layer_names) - set(NO_LAYERS)
            coverage = find_tissue(slide, thumbnail, MAX_LUMEN_UM2 if has_layers else MAX_HOLE_UM2)
            if roi_area is not None:
                coverage = polygonal(coverage.intersection(roi_area))
        run = Run(Job(slide, loaded, coverage, block_size, stopwatch), pool, progress)
        source = str(roi_file.resolve()) if roi_file else None
        settings = Settings(block_size=block_size, workers=pool.cores, roi=source)
        origin = Origin(slide, loaded, coverage, settings, stopwatch)
        if out is None:
            objects, regions = joined(run.objects(), object_table()), run.regions()
            return origin.in_memory(_placed(objects, regions, loaded.card), regions)

        overview = Overview(slide, thumbnail)
        del thumbnail
        with writing(Path(out)), folder.draft_folder(Path(out)) as draft:
            return origin.store(draft, *_tables(draft, run), overview)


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


def _tables(
    draft: Path, run: Run
) -> tuple[Iterator[geopandas.GeoDataFrame], geopandas.GeoDataFrame]:
    """The objects as they come, and the regions."""
    card, unplaced = run.job.model.card, draft / "unplaced.parquet"
    if not card.layer_names:
        return run.objects(), run.regions()
    # An object's layer is known only once all blocks are joined.
    write_tables(unplaced, run.objects(), object_table())
    regions, coverage = run.regions(), coverage_table(run.job.coverage)
    write_tables(draft / folder.COVERAGE_FILE, [coverage], coverage)

    def placed() -> Iterator[geopandas.GeoDataFrame]:
        yield from (_placed(table, regions, card) for table in read_tables(unplaced))
        unplaced.unlink()

    return placed(), regions
