"""Run a model over a slide, and stream the objects out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import geopandas
import numpy as np
import shapely

from cellstrata.geometry import Box, centres, moved, polygonal, snapped
from cellstrata.models.model import Model
from cellstrata.pipeline.blocks import Block, plan_blocks
from cellstrata.pipeline.ownership import SEAM, Seams, leaders
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.pipeline.workers import Workers
from cellstrata.segmentation import renumbered
from cellstrata.slides.slide import Slide
from cellstrata.slides.view import View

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


def stream_objects(
    job: Job, workers: Workers, progress: Progress | None = None
) -> Iterator[geopandas.GeoDataFrame]:
    """A table per block. Rows and ids do not depend on the number of workers."""
    view = View(job.slide, job.model.card.mpp)
    to_view = (1 / view.scale[0], 1 / view.scale[1])
    area = moved(job.coverage, to_view)
    blocks = list(plan_blocks(area, view.box, job.block_size, job.model.margin, job.model.stride))
    work = np.cumsum([block.cost for block in blocks])
    shapely.prepare(area)
    seams, next_id = Seams(may_overlap="nucleus" not in job.model.card.classes_by_role), 1
    tables = workers.map(partial(segment_block, job, view), blocks)
    for block, done, table in zip(blocks, work, tables, strict=True):
        leader, outlines = leaders(table), table.geometry.to_numpy()
        points = centres(outlines) * to_view
        covered = np.unique(leader[shapely.intersects_xy(area, points[leader])])
        seams.forget_above(block.core.top // job.block_size * job.block_size)
        claimed = covered[seams.claim(block.core, outlines[covered], points[covered])]
        owned = renumbered(table[np.isin(leader, claimed)], next_id)
        yield owned
        next_id += len(owned)
        if progress:
            progress(float(done / work[-1]))


def segment_block(job: Job, view: View, block: Block) -> geopandas.GeoDataFrame:
    """The objects that a block may own, in the slide's pixels. It depends on no other block."""
    core, window = block.core.grown(SEAM), block.window
    while True:
        with job.stopwatch.stage("read"):
            pixels = view.read_large(window)
        with job.stopwatch.stage("model"):
            wanted = core.seen_from(window[:2])
            objects = job.model.predict(pixels, wanted, view.mpp).objects
        wider = _wide_enough(job.model, view, core, window, objects)
        if wider == window:
            break
        window = wider
    with job.stopwatch.stage("outlines"):
        corner = np.array(window[:2])
        objects = objects[wanted.holds(centres(objects.geometry.to_numpy())[leaders(objects)])]
        outlines = snapped(moved(objects.geometry.to_numpy(), view.scale, corner * view.scale))
        # The view's last pixel can reach past the slide's.
        for index in np.flatnonzero((shapely.bounds(outlines)[:, 2:] > job.slide.size).any(axis=1)):
            clipped = outlines[index].intersection(shapely.box(0, 0, *job.slide.size))
            outlines[index] = snapped(np.array([polygonal(clipped)]))[0]
        return objects.set_geometry(outlines)[~shapely.is_empty(outlines)]


def _wide_enough(
    model: Model, view: View, core: Box, window: Box, objects: geopandas.GeoDataFrame
) -> Box:
    """The window, with a further margin on each side where it cuts a cell that reaches the core."""
    bounds = shapely.bounds(objects.geometry.to_numpy()[objects["kind"] == "cell"]) + window[:2] * 2
    bounds = bounds[((bounds[:, :2] < core[2:]) & (bounds[:, 2:] > core[:2])).all(axis=1)]
    is_cut = ((bounds - window) * OUTWARD > -SEAM).any(axis=0)
    wider = Box(*(window + is_cut * OUTWARD * model.margin).tolist())
    limit = Box.around(*core.grown(MAX_MARGINS * model.margin), multiple=model.stride)
    return wider.within(limit).within(view.box) if is_cut.any() else window
