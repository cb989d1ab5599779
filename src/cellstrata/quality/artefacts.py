"""Pen, folds, bubbles, coverslip edges and dust, which a network finds in the thumbnail."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import cv2
import numpy as np
import shapely

from cellstrata.geometry import Array, Box, covered_mask, polygonal, scale_and_shift
from cellstrata.quality.networks import run_network, softmax
from cellstrata.slides.background import square
from cellstrata.slides.colour import GLASS, is_grey
from cellstrata.slides.reasons import BUBBLE, COVERSLIP_EDGE, DUST, FOLD, PEN, Artefacts
from cellstrata.slides.thumbnail import Thumbnail

REASONS = (PEN, FOLD, BUBBLE, COVERSLIP_EDGE, DUST)
"""The network's classes after the first, which is no artefact."""
FINEST_MPP = 2.0
STRIDE, COARSEST_STRIDE = 4, 32
TILE, MARGIN = 1024, 96

# A patch ends where an artefact is as likely as not. It counts if it is all but sure over enough
# of its area, since a patch that is missed costs less than good tissue that is lost.
LIKELY = 0.5
SURE = dict.fromkeys(REASONS, 0.95) | {PEN: 0.8}
MIN_SURE_UM2, MIN_SURE_CELLS, MIN_SURE_SHARE = 600, 4, 0.25
# The tissue mask has a rim around a mark on bare glass. It is no wider than this.
COLLAR_UM = 24


def find_artefacts(
    thumbnail: Thumbnail,
    tissue: shapely.Geometry,
    is_smear: bool,
    map_: Callable[..., Iterable[Array]] = map,
    frame: shapely.Geometry | None = None,
) -> dict[str, shapely.Geometry]:
    """The parts of `tissue` that cannot be analysed. A smear has clumps of cells, and no folds."""
    # Without colour, dark tissue passes for black ink.
    if tissue.is_empty or is_grey(thumbnail.pixels[::7, ::7]):
        return {}
    small = thumbnail.at(FINEST_MPP) if thumbnail.mpp < FINEST_MPP else thumbnail
    chances = _chances(_unframed(small, frame) if frame else small, tissue, map_)
    if is_smear:
        chances[REASONS.index(FOLD)] = 0
    if not chances.any():
        return {}
    reasons = _reasons(chances, STRIDE * small.mpp)
    found = {
        name: small.outline(reasons == number)
        for number, name in enumerate(REASONS, 1)
        if (reasons == number).any()
    }
    collar = max(COLLAR_UM / small.mpp, STRIDE) * small.scale[0]
    return _with_collars(found, tissue, collar)


def _unframed(small: Thumbnail, frame: shapely.Geometry) -> Thumbnail:
    """With glass in place of the dark frame, which would pass for ink on the tissue beside it."""
    outline = scale_and_shift(
        frame, np.divide(1, small.scale), np.negative(small.origin) / small.scale
    )
    pixels = small.pixels.copy()
    pixels[covered_mask(outline.buffer(1), *pixels.shape[1::-1])] = GLASS
    return replace(small, pixels=pixels)


def _chances(
    small: Thumbnail, tissue: shapely.Geometry, map_: Callable[..., Iterable[Array]]
) -> Array:
    """Those of each reason, from 0 to 255. They are 0 in a tile in which nothing is likely."""
    height, width = small.pixels.shape[:2]
    whole = Box.around(0, 0, width, height, COARSEST_STRIDE)
    pixels = cv2.copyMakeBorder(
        small.pixels, 0, whole.height - height, 0, whole.width - width, cv2.BORDER_REFLECT
    )
    chances = np.zeros((len(REASONS), whole.height // STRIDE, whole.width // STRIDE), np.uint8)

    def cells(box: Box) -> Box:
        return Box(*(edge // STRIDE for edge in box))

    def judge(tile: Box) -> None:
        window = tile.grown(MARGIN).within(whole)
        logits = run_network("artefacts", pixels[None, *window.slices()])[0]
        logits = logits[:, *cells(tile).slices(cells(window)[:2])]
        if (logits.max(axis=0) > logits[0]).any():
            chances[:, *cells(tile).slices()] = np.rint(255 * softmax(logits)[1:])

    if len(tiles := list(whole.tiles(TILE))) == 1:
        judge(whole)
    else:
        corners = np.multiply(tiles, small.scale * 2) + small.origin * 2
        has_tissue = shapely.intersects(tissue, shapely.box(*corners.T))
        list(map_(judge, [tile for tile, wanted in zip(tiles, has_tissue, strict=True) if wanted]))
    return chances[:, : -(-height // STRIDE), : -(-width // STRIDE)]


def _reasons(chances: Array, cell_um: float) -> Array:
    """The number of the reason, or 0, for each pixel of the thumbnail."""
    least = max(MIN_SURE_CELLS, MIN_SURE_UM2 / cell_um**2)
    # Dark tissue looks a little like a fold, and must not count for lying beside a sure mark.
    marks = chances * (np.array(REASONS) != FOLD)[:, None, None]
    reasons = _sure_patches(marks, least, 0)
    reasons += _sure_patches(chances, least, reasons)
    reasons = cv2.resize(reasons, None, None, STRIDE / 2, STRIDE / 2, cv2.INTER_NEAREST)
    # A nucleus on the border is half hidden, and is often missed.
    return np.where(reasons > 0, reasons, cv2.dilate(reasons, square(3)))


def _sure_patches(chances: Array, least_cells: float, taken: Array | int) -> Array:
    """On a grid twice as fine. A patch has the one reason that is the likeliest over all of it."""
    either = cv2.resize(chances.sum(0).clip(max=255).astype(np.uint8), None, None, 2, 2)

    count, numbered = cv2.connectedComponents(
        ((either > 255 * LIKELY) & (taken == 0)).view(np.uint8)
    )
    patches = np.asarray(numbered, np.int32)
    rows, columns = np.nonzero(patches)
    patch: Array = patches[rows, columns]
    own = chances[:, rows // 2, columns // 2]
    reason = np.argmax([np.bincount(patch, each, count) for each in own], axis=0)
    is_sure = (
        either[rows, columns] >= 255 * np.array([SURE[name] for name in REASONS])[reason[patch]]
    )
    sure, whole = np.bincount(patch, is_sure, count) / 4, np.bincount(patch, minlength=count) / 4
    is_kept = sure >= np.maximum(least_cells, MIN_SURE_SHARE * whole)
    return np.asarray(((1 + reason) * is_kept).astype(np.uint8)[patches])


def _with_collars(
    found: Artefacts, tissue: shapely.Geometry, width: float
) -> dict[str, shapely.Geometry]:
    """Each takes in the tissue mask around it, but for what leads on to tissue further away."""

    def grown(area: shapely.Geometry, factor: float) -> shapely.Geometry:
        return area.simplify(width / 4).buffer(factor * width, quad_segs=2)

    if not found:
        return {}
    marks = shapely.union_all(list(found.values()))
    beyond = polygonal(tissue & (grown(marks, 3) - grown(marks, 1)))
    rims = polygonal(polygonal(tissue & grown(marks, 1)) - marks - grown(beyond, 2))
    outlines = {}
    for reason, outline in found.items():
        rim = polygonal(rims & grown(outline, 1.5))
        rims = polygonal(rims - rim)
        outlines[reason] = polygonal(polygonal(outline & tissue) | rim)
    return {reason: outline for reason, outline in outlines.items() if not outline.is_empty}
