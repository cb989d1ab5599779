"""Run a model over a slide, and stream the objects out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import geopandas
import numpy as np
import shapely

from cellstrata.geometry import centres, moved, polygonal, snapped
from cellstrata.models.model import Model
from cellstrata.pipeline.blocks import Block, plan_blocks
from cellstrata.pipeline.ownership import SEAM, Seams, inside
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.pipeline.workers import Workers
from cellstrata.slides.slide import Slide
from cellstrata.slides.view import View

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
    seams, next_id = Seams(), 1
    tables = workers.map(partial(segment_block, job, view), blocks)
    for block, done, table in zip(blocks, work, tables, strict=True):
        outlines = table.geometry.to_numpy()
        points = centres(outlines) * to_view
        covered = np.flatnonzero(shapely.intersects_xy(area, points))
        seams.forget_above(block.core.top // job.block_size * job.block_size)
        owned = covered[seams.claim(block.core, outlines[covered], points[covered])]
        yield table.iloc[owned].assign(id=np.arange(len(owned), dtype=np.int64) + next_id)
        next_id += len(owned)
        if progress:
            progress(float(done / work[-1]))


def segment_block(job: Job, view: View, block: Block) -> geopandas.GeoDataFrame:
    """The objects that a block may own, in the slide's pixels. It depends on no other block."""
    with job.stopwatch.stage("read"):
        pixels = view.read_large(block.window)
    with job.stopwatch.stage("model"):
        wanted = block.core.grown(SEAM).seen_from(block.window[:2])
        objects = job.model.predict(pixels, wanted, view.mpp).objects
    with job.stopwatch.stage("outlines"):
        corner = np.array(block.window[:2])
        objects = objects[inside(centres(objects.geometry.to_numpy()), wanted)]
        outlines = snapped(moved(objects.geometry.to_numpy(), view.scale, corner * view.scale))
        # The view's last pixel can reach past the slide's.
        for index in np.flatnonzero((shapely.bounds(outlines)[:, 2:] > job.slide.size).any(axis=1)):
            clipped = outlines[index].intersection(shapely.box(0, 0, *job.slide.size))
            outlines[index] = snapped(np.array([polygonal(clipped)]))[0]
        return objects.set_geometry(outlines)[~shapely.is_empty(outlines)]
