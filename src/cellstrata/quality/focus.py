"""Where a scan is too far out of focus for its nuclei to be counted."""

import cv2
import numpy as np
import shapely

from cellstrata.geometry import Array, Box, mask_outline, polygonal, scale_and_shift
from cellstrata.quality.fields import spread_fields
from cellstrata.quality.networks import run_network
from cellstrata.slides.background import square
from cellstrata.slides.slide import Slide
from cellstrata.slides.view import View

MPP, STRIDE = 1.0, 8
BLURS_UM = (0.6, 0.8, 1.0, 1.3, 1.7, 2.5)
"""The network gives the logit of a blur with a greater standard deviation than each of these."""
TOO_BLURRED = BLURS_UM.index(0.8)
"""At 1 µm a quarter of the nuclei are missed, but the network is seldom sure below 1.5 µm."""
# A place counts where its blur is likely, near a square in which it is all but sure on average.
# By the square's side in cells: a small one may hold only a smooth band of sharp tissue.
SURE_LOGITS, REACH_CELLS = {3: 3.5, 5: 2.5}, 11
SAMPLES, SAMPLE_SIDE = 32, 192


def find_blur(pixels: Array, window: Box, mpp: float, slide_mpp: float) -> shapely.Geometry | None:
    """Of a window's pixels of `mpp`, and in those. None if all is in focus."""
    # A coarse scan is not blurred for being coarse.
    zoom = max(MPP, slide_mpp, mpp) / mpp
    zoom = round(zoom) if abs(zoom / max(1, round(zoom)) - 1) < 0.15 else zoom
    # Cells lie on one grid over the slide, so that all windows agree on them.
    cell = max(1, round(STRIDE * zoom))
    cells = Box(-(-window.left // cell), -(-window.top // cell), *(e // cell for e in window[2:]))
    if min(cells.width, cells.height) < min(SURE_LOGITS):
        return None
    part = Box(*(edge * cell for edge in cells))
    grey = cv2.cvtColor(pixels[part.slices(window[:2])], cv2.COLOR_RGB2GRAY)
    size = cells.width * STRIDE, cells.height * STRIDE
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    logits = run_network("focus", grey[None, ..., None])[0, TOO_BLURRED]
    is_sure = np.any([cv2.blur(logits, (n, n)) > least for n, least in SURE_LOGITS.items()], axis=0)
    if not is_sure.any():
        return None
    mask = cv2.dilate(is_sure.view(np.uint8), square(REACH_CELLS)) & (logits > 0)
    mask = cv2.morphologyEx(cv2.medianBlur(mask, 3), cv2.MORPH_CLOSE, square(3))
    # The window's last pixels fill no cell, and go with their neighbours.
    outline = mask_outline(np.pad(mask, 1, "edge"), (cells.left - 1, cells.top - 1))
    return polygonal(scale_and_shift(outline, cell) & shapely.box(*window))


def sample_blur(slide: Slide, tissue: shapely.Geometry) -> tuple[shapely.Geometry, float]:
    """What is out of focus in some fields, in the slide's pixels, and its share of their tissue."""
    view = View(slide, max(MPP, slide.mpp))
    fields = spread_fields(view, tissue, SAMPLE_SIDE, SAMPLES)
    found = [find_blur(view.read(field), field, view.mpp, slide.mpp) for field in fields]
    blurred, seen = (
        polygonal(scale_and_shift(shapely.union_all(shapes), view.scale) & tissue)
        for shapes in (found, [shapely.box(*field) for field in fields])
    )
    return blurred, blurred.area / seen.area if seen.area else 0
