"""A whole cell for each nucleus, through the overlaps.

The prompted network first sees a wide crop around the nucleus, then one that is fitted to the
cell that it found there. So a cell of any size ends up filling its crop.
"""

from dataclasses import dataclass

import cv2
import geopandas
import numpy as np
import shapely

from cellstrata.geometry import Array, Box, Geometries, centres, polygonal, shared_areas
from cellstrata.methods.decoder import Network
from cellstrata.methods.outlines import main_patches, stack_outlines
from cellstrata.methods.prompts import SIDE, Prompter, expected_dice, squares
from cellstrata.segmentation import stacked

FIRST_SIDE_UM = 150
# A small cell can pass for a bare nucleus there, so a bare one gets a closer look. That look also
# makes cells of mucus, but is less sure of those.
CLOSER_SIDE_UM, MIN_CLOSER_SCORE = 75, 0.9
SIDE_RANGE_UM = (24, 900)
ROOM = 1.5
"""A fitted crop's side, over the cell's longer one."""
MAX_FITS = 4
BLUR = 1.0
# Two nuclei of one cell lie no further apart, so both are prompted in any block that holds one.
SIBLING_UM = 40


@dataclass(frozen=True)
class CellRules:
    min_score: float
    min_area: float
    same_cell_iou: float
    views: int
    mask: float = 0.5
    sure_score: float = np.inf


def with_cells(
    nuclei: geopandas.GeoDataFrame,
    pixels: Array,
    wanted: Box,
    network: Network,
    mpp: float,
    rules: CellRules,
) -> geopandas.GeoDataFrame:
    """The nuclei in and near `wanted`, then their cells. A cell has its first nucleus's class."""
    points = centres(nuclei.geometry.to_numpy())
    near = np.flatnonzero(wanted.holds(points))
    if not len(near):
        return nuclei.iloc[:0]
    prompter = Prompter(network, pixels, points)
    outlines, scores = _outlined(prompter, near, mpp, rules)
    # A nucleus beyond `wanted` matters only if it may share one of these cells.
    around = np.setdiff1d(np.flatnonzero(wanted.grown(round(SIBLING_UM / mpp)).holds(points)), near)
    held, _ = shapely.STRtree(outlines).query(shapely.points(points[around]), "intersects")
    if len(siblings := around[np.unique(held)]):
        further = siblings, *_outlined(prompter, siblings, mpp, rules)
        order = np.append(near, siblings).argsort()
        near, outlines, scores = (
            np.append(*pair)[order] for pair in zip((near, outlines, scores), further, strict=True)
        )
    frame = shapely.box(0, 0, pixels.shape[1], pixels.shape[0])
    for index in np.flatnonzero(~shapely.contains(frame, outlines)):
        outlines[index] = polygonal(outlines[index].intersection(frame))
    nuclei = nuclei.iloc[near]
    is_cell = (scores >= rules.min_score) & shapely.intersects_xy(outlines, points[near])
    is_cell &= shapely.area(outlines) >= np.maximum(rules.min_area, nuclei.area.to_numpy())

    owner = _first_of_same(outlines, is_cell, points[near], mpp, rules.same_cell_iou)
    kept = np.unique(owner[is_cell])
    cells = nuclei.iloc[kept].set_geometry(geopandas.array.from_shapely(outlines[kept]))
    objects = stacked([nuclei, cells.assign(score=scores[kept].astype(np.float32))])
    objects.loc[len(nuclei) :, "kind"] = "cell"
    objects.loc[np.flatnonzero(is_cell), "parent_id"] = (
        len(nuclei) + 1 + kept.searchsorted(owner[is_cell])
    )
    return objects


def _levels(prompter: Prompter, indices: Array, boxes: Array, views: int, sure: float = 0) -> Array:
    """Where an edge is hidden the probability is flat, so unblurred the outline would be ragged."""
    chances = prompter.chances(indices, boxes, views, sure)
    return np.stack([cv2.GaussianBlur(each - 0.5, (0, 0), BLUR) for each in chances])


def _outlined(
    prompter: Prompter, near: Array, mpp: float, rules: CellRules
) -> tuple[Geometries, Array]:
    points = prompter.points[near]
    boxes = squares(points, np.full(len(near), FIRST_SIDE_UM / mpp))
    levels = _levels(prompter, near, boxes, 1)
    if (seems_bare := ~(levels > 0).any(axis=(1, 2))).any():
        sides = np.full(seems_bare.sum(), CLOSER_SIDE_UM / mpp)
        boxes[seems_bare] = squares(points[seems_bare], sides)
        levels[seems_bare] = _levels(prompter, near[seems_bare], boxes[seems_bare], 1)
    unsettled = np.flatnonzero((levels > 0).any(axis=(1, 2)))
    for fit in range(MAX_FITS):
        found = np.array(
            [cv2.boundingRect(mask.view(np.uint8)) for mask in main_patches(levels[unsettled])]
        ).reshape(-1, 4)
        low, high = found[:, :2], found[:, :2] + found[:, 2:]
        is_cut = ((low <= 1) | (high >= SIDE - 1)).any(axis=1) & found[:, 2].astype(bool)
        again = is_cut if fit else np.ones(len(found), bool)
        unsettled, low, high, is_cut = unsettled[again], low[again], high[again], is_cut[again]
        if not len(unsettled):
            break
        zoom = (boxes[unsettled, 2:3] - boxes[unsettled, :1]) / SIDE
        low = np.minimum(boxes[unsettled, :2] + low * zoom, points[unsettled])
        high = np.maximum(boxes[unsettled, :2] + high * zoom, points[unsettled])
        sides = (high - low).max(axis=1) * ROOM * np.where(is_cut, 1.2, 1)
        boxes[unsettled] = squares((low + high) / 2, sides.clip(*np.divide(SIDE_RANGE_UM, mpp)))
        levels[unsettled] = _levels(
            prompter, near[unsettled], boxes[unsettled], rules.views, rules.sure_score
        )
    chances = levels + 0.5
    scores = expected_dice(chances, main_patches(levels))
    scores[seems_bare & (scores < MIN_CLOSER_SCORE)] = 0
    return stack_outlines(chances - rules.mask, boxes), scores


def _first_of_same(
    outlines: Geometries, is_cell: Array, points: Array, mpp: float, iou: float
) -> Array:
    """For each nucleus, the first one that was given the same cell."""
    owner = np.arange(len(outlines))
    places = shapely.points(points)
    later, earlier = shapely.STRtree(places).query(places, "dwithin", SIBLING_UM / mpp)
    valid = (earlier < later) & is_cell[earlier] & is_cell[later]
    for holder, held in ((later, earlier), (earlier, later)):
        valid[valid] = shapely.intersects(outlines[holder[valid]], places[held[valid]])
    later, earlier = later[valid], earlier[valid]
    same = shared_areas(outlines[later], outlines[earlier]).iou > iou
    for second, first in sorted(zip(later[same], earlier[same], strict=True)):
        owner[second] = min(owner[second], owner[first])
    return owner
