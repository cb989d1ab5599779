"""Run a model over a slide, and stream the objects out."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import geopandas
import numpy as np
import shapely

from cellstrata.geometry import Box, Geometries, centres, moved, polygonal, snapped
from cellstrata.methods.layers import LayerSettings
from cellstrata.models.model import Model
from cellstrata.pipeline.blocks import Block, plan_blocks
from cellstrata.pipeline.ownership import SEAM, Seams, leaders
from cellstrata.pipeline.regions import Pieces, block_pieces, joined_regions
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.segmentation import coverage_table, renumbered
from cellstrata.slides.slide import Slide
from cellstrata.slides.view import View
from cellstrata.workers import Workers

MAX_MARGINS = 6
OUTWARD = np.array([-1, -1, 1, 1])

Progress = Callable[[float], None]
"""Called with the share of the work that is done, from 0 to 1."""


@dataclass(frozen=True)
class Job:
    slide: Slide
    model: Model
    coverage: shapely.Geometry
    """An object is kept, whole, if its centre lies in here."""
    block_size: int
    stopwatch: Stopwatch


class Run:
    """Gives the objects block by block, and once they are through, the regions."""

    def __init__(self, job: Job, workers: Workers, progress: Progress | None = None) -> None:
        self.job, self.workers, self.progress = job, workers, progress
        self.view = View(job.slide, job.model.card.mpp)
        self.area = moved(job.coverage, 1 / np.array(self.view.scale))
        self._pieces: list[Pieces] = []

    def regions(self) -> geopandas.GeoDataFrame:
        """The layers, or for a model without any the area that was analysed."""
        job, view = self.job, self.view
        card, stride = job.model.card, job.model.windows.layer_stride
        if not isinstance(settings := card.settings, LayerSettings) or not card.layer_names:
            return coverage_table(job.coverage)
        placing = (stride * view.scale[0], stride * view.scale[1]), job.slide.size
        with job.stopwatch.stage("regions"):
            return joined_regions(
                self._pieces, card.layer_names, settings, stride * view.mpp, placing
            )

    def objects(self) -> Iterator[geopandas.GeoDataFrame]:
        """A table per block. Rows and ids do not depend on the number of workers."""
        job, view, area, windows = self.job, self.view, self.area, self.job.model.windows
        size = min(job.block_size, windows.largest_block or job.block_size)
        blocks = list(plan_blocks(area, view.box, size, windows.margin, windows.stride))
        work = np.cumsum([block.cost for block in blocks])
        # Preparing is not safe beside the threads that read the area, so it is done on a copy.
        area = copy.copy(area)
        shapely.prepare(area)
        seams, next_id = Seams(may_overlap="nucleus" not in job.model.card.classes_by_role), 1
        outcomes = self.workers.map(partial(segment_block, job, view, self.area), blocks)
        for block, done, (table, pieces) in zip(blocks, work, outcomes, strict=True):
            self._pieces += [pieces] if pieces else []
            leader, outlines = leaders(table), table.geometry.to_numpy()
            points = centres(outlines) / view.scale
            covered = np.unique(leader[shapely.intersects_xy(area, points[leader])])
            seams.forget_above(block.core.top // size * size)
            claimed = covered[seams.claim(block.core, outlines[covered], points[covered])]
            owned = renumbered(table[np.isin(leader, claimed)], next_id)
            yield owned
            next_id += len(owned)
            if self.progress:
                self.progress(float(done / work[-1]))


def segment_block(
    job: Job, view: View, area: shapely.Geometry, block: Block
) -> tuple[geopandas.GeoDataFrame, Pieces | None]:
    """The objects that a block may own, in the slide's pixels, and its pieces of the layers.

    It depends on no other block.
    """
    core, window = block.core.grown(SEAM), block.window
    while True:
        with job.stopwatch.stage("read"):
            pixels = view.read_large(window)
        with job.stopwatch.stage("model"):
            wanted = core.seen_from(window[:2])
            objects, layers = job.model.predict(pixels, wanted, view.mpp)
        wider = _wide_enough(job.model, view, core, window, objects)
        if wider == window:
            break
        window = wider
    with job.stopwatch.stage("outlines"):
        objects = objects[wanted.holds(centres(objects.geometry.to_numpy())[leaders(objects)])]
        outlines = in_slide(objects.geometry.to_numpy(), view, window, job.slide.size)
        stride = job.model.windows.layer_stride
        pieces = None if layers is None else block_pieces(layers, stride, window, block.core, area)
        return objects.set_geometry(outlines)[~shapely.is_empty(outlines)], pieces


def in_slide(outlines: Geometries, view: View, window: Box, size: tuple[int, int]) -> Geometries:
    """From a window's pixels to the slide's, and cut to the slide."""
    outlines = snapped(moved(outlines, view.scale, np.multiply(window[:2], view.scale)))
    bounds = shapely.bounds(outlines)
    for index in np.flatnonzero(((bounds[:, :2] < 0) | (bounds[:, 2:] > size)).any(axis=1)):
        outlines[index] = snapped(
            np.array([polygonal(outlines[index] & shapely.box(0, 0, *size))])
        )[0]
    return outlines


def _wide_enough(
    model: Model, view: View, core: Box, window: Box, objects: geopandas.GeoDataFrame
) -> Box:
    """The window, with a further margin on each side where it cuts a cell that reaches the core."""
    bounds = shapely.bounds(objects.geometry.to_numpy()[objects["kind"] == "cell"]) + window[:2] * 2
    bounds = bounds[((bounds[:, :2] < core[2:]) & (bounds[:, 2:] > core[:2])).all(axis=1)]
    is_cut = ((bounds - window) * OUTWARD > -SEAM).any(axis=0)
    wider = Box(*(window + is_cut * OUTWARD * model.windows.margin).tolist())
    limit = Box.around(
        *core.grown(MAX_MARGINS * model.windows.margin), multiple=model.windows.stride
    )
    return wider.within(limit).within(view.box) if is_cut.any() else window
