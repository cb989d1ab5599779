"""The haematoxylin in each object, by colour deconvolution."""

import numpy as np
import shapely

from cellstrata.geometry import Array, Geometries, covered_pixels, moved
from cellstrata.slides.colour import DAB, EOSIN, HAEMATOXYLIN
from cellstrata.slides.view import View

STAIN_MPP = 0.5
"""The variation depends on the pixel size, so every slide is read at this one."""
TILE = 1536
_DYES = np.stack([HAEMATOXYLIN, EOSIN, DAB])
_SHARE_OF_CHANNEL = np.linalg.inv(_DYES / np.linalg.norm(_DYES, axis=1, keepdims=True))[:, 0]
_DENSITY = -np.log10(np.arange(256).clip(1) / 255).astype(np.float32)


def haematoxylin(view: View, outlines: Geometries) -> Array:
    """The mean and the standard deviation of its optical density, as two columns."""
    result = np.full((len(outlines), 2), np.nan, np.float32)
    bounds = shapely.bounds(outlines)
    tile = (bounds[:, :2] / view.scale // TILE) @ (1, 1 << 20)
    for number in np.unique(tile):
        rows = np.flatnonzero(tile == number)
        box = view.box_around([*bounds[rows, :2].min(axis=0), *bounds[rows, 2:].max(axis=0)])
        if box.width <= 0 or box.height <= 0:
            continue
        placed = moved(outlines[rows], 1 / np.array(view.scale), np.negative(box[:2]))
        owner, pixel = covered_pixels(placed, box.width, box.height)
        colours = view.read_large(box).reshape(-1, 3).take(pixel, axis=0)
        amounts = (_DENSITY.take(colours) @ _SHARE_OF_CHANNEL).clip(0)
        count, total, squares = (np.bincount(owner, amounts**n, len(rows)) for n in (0, 1, 2))
        count = np.where(count > 0, count, np.nan)
        result[rows, 0] = total / count
        result[rows, 1] = np.sqrt((squares / count - (total / count) ** 2).clip(0))
    return result
