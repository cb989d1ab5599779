"""The work on one block. It depends on no other, so any thread, run or machine may do it."""

from typing import NamedTuple

import geopandas
import numpy as np
import shapely

from cellstrata.geometry import Box, Geometries, centres, lie_in, moved, polygonal, snapped
from cellstrata.models.model import Model
from cellstrata.pipeline.blocks import Block
from cellstrata.pipeline.ownership import SEAM, leaders
from cellstrata.pipeline.packing import Found, packed
from cellstrata.pipeline.regions import block_pieces
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.slides.damage import Damage
from cellstrata.slides.slide import Slide
from cellstrata.slides.view import View

MAX_MARGINS = 6
OUTWARD = np.array([-1, -1, 1, 1])


class Order(NamedTuple):
    block: Block
    area: shapely.Geometry | None
    """For a model with layers, the area to analyse around the block, in the model's pixels."""


def segment_block(slide: Slide, model: Model, order: Order) -> bytes:
    """What the block may own, packed."""
    (block, area), stopwatch, damage = order, Stopwatch(), Damage(slide)
    view, core, window = View(damage.slide, model.card.mpp), block.core.grown(SEAM), block.window
    while True:
        with stopwatch.stage("read"):
            pixels = view.read_large(window)
        with stopwatch.stage("model"):
            wanted = core.seen_from(window[:2])
            objects, layers = model.predict(pixels, wanted, view.mpp)
        wider = _wide_enough(model, view, core, window, objects)
        if wider == window:
            break
        window = wider
    with stopwatch.stage("outlines"):
        outlines, leader = objects.geometry.to_numpy(), leaders(objects)
        is_kept = wanted.holds(centres(outlines)[leader])
        if damage.boxes:
            lost = moved(damage.area(), 1 / np.array(view.scale))
            is_kept &= ~lie_in(moved(outlines[leader], offset=window[:2]), lost)
            area = area and polygonal(shapely.make_valid(area) - lost)
        outlines = in_slide(outlines[is_kept], view, window, slide.size)
        objects = objects[is_kept].set_geometry(outlines)[~shapely.is_empty(outlines)]
        pieces = np.zeros(0, object), np.zeros(0, np.uint8)
        if layers is not None and area is not None:
            pieces = block_pieces(layers, model.windows.layer_stride, window, block.core, area)
    return packed(Found(objects, pieces, damage.boxes, stopwatch.stages))


def in_slide(outlines: Geometries, view: View, window: Box, size: tuple[int, int]) -> Geometries:
    """From a window's pixels to the slide's, and cut to the slide."""
    outlines = snapped(outlines, view.scale, np.multiply(window[:2], view.scale))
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
