"""Where the tissue is. In doubt it is tissue: glass costs time, but a miss loses nuclei."""

import math

import cv2
import numpy as np
import shapely

from cellstrata.errors import CellstrataError
from cellstrata.geometry import Array, mask_outline, moved, polygonal
from cellstrata.slides.colour import GLASS
from cellstrata.slides.slide import Slide
from cellstrata.slides.thumbnail import Thumbnail

FINEST_MPP = 4.0
MAX_PIXELS = 16_000_000

# Grey levels darker than the glass. Otsu's threshold alone would split dark from pale tissue,
# or the glass's noise from the glass, so it is held within a range.
STAINED_RANGE = (10, 16)
FAINT = 4
MIN_FAINT_AREA_UM2 = 2_000
MAX_HOLE_UM2 = 20_000  # a large fat cell
MAX_LUMEN_UM2 = 250_000
GAP_UM = 40
RIM_UM = 8

# Brightest channel, in grey levels.
BLACK = 12
DARK = 70
SOLID_UM = 60


def mask_mpp(slide: Slide) -> float:
    """Fine enough to see a lone nucleus, as far as memory allows."""
    scanned = slide.source.scanned
    return max(FINEST_MPP, slide.mpp * math.sqrt(scanned.width * scanned.height / MAX_PIXELS))


def find_tissue(
    slide: Slide, thumbnail: Thumbnail, max_hole_um2: float = MAX_HOLE_UM2
) -> shapely.Geometry:
    """The tissue's outline in the slide's pixels. Refuses a slide with a dark field."""
    small = thumbnail.at(mask_mpp(slide))
    if _has_dark_field(small.pixels, small.mpp):
        raise CellstrataError(
            f"{slide.label} is bright on a dark background, as fluorescence images are; "
            "give a brightfield image."
        )
    mask = tissue_mask(small.pixels, small.mpp, max_hole_um2)
    outline = moved(mask_outline(mask), small.scale, small.origin)
    return polygonal(shapely.intersection(outline, shapely.box(*slide.source.scanned)))


def tissue_mask(pixels: Array, mpp: float, max_hole_um2: float = MAX_HOLE_UM2) -> Array:
    contrast = _brightest(cv2.subtract(np.broadcast_to(_glass(pixels), pixels.shape), pixels))
    # What is darker than its own surroundings counts too, in case the glass was misjudged.
    local = cv2.morphologyEx(_darkest(pixels), cv2.MORPH_BLACKHAT, _square(5))
    contrast = np.maximum(contrast, local)
    # Some converters fill what was not scanned with opaque black.
    black = _solid(_brightest(pixels) < BLACK, mpp)
    contrast[cv2.dilate(black, _square(3)) > 0] = 0
    otsu, _ = cv2.threshold(contrast, 0, 1, cv2.THRESH_OTSU)
    stained = contrast > np.clip(otsu, *STAINED_RANGE)

    # Faint specks are dirt, unless they are well stained somewhere, as a lone cell is.
    patches, areas = _patches(contrast > FAINT, mpp, connectivity=8)
    kept = areas >= MIN_FAINT_AREA_UM2
    kept[patches[stained]] = True
    kept[0] = False
    if not kept.any():
        return np.zeros(contrast.shape, bool)
    mask = cv2.morphologyEx(kept[patches].view(np.uint8), cv2.MORPH_CLOSE, _disc(GAP_UM, mpp))
    mask = cv2.dilate(mask, _disc(2 * RIM_UM, mpp))

    patches, areas = _patches(mask == 0, mpp, connectivity=4)
    filled = areas <= max_hole_um2
    filled[0] = True
    return np.asarray(filled[patches])


def _glass(pixels: Array) -> Array:
    """The colour of what is bright, grey and flat. Where nothing is, there is no glass to see."""
    darkest = _darkest(pixels)
    tint = _brightest(pixels) - darkest
    bare = (cv2.morphologyEx(darkest, cv2.MORPH_GRADIENT, _square(7)) <= 4) & (darkest >= 170)
    white = darkest >= GLASS - 2
    # White beside grey is filling beside glass, but white beside a tint is glass beside tissue.
    for kind in (~white & (tint <= 8), white, tint <= 20):
        candidates = bare & kind
        if np.count_nonzero(candidates) > 0.01 * candidates.size:
            candidates &= darkest >= np.percentile(darkest[candidates], 95) - 6
            return np.asarray(np.rint(cv2.mean(pixels, candidates.view(np.uint8))[:3]), np.uint8)
    return np.full(3, GLASS, np.uint8)


def _has_dark_field(pixels: Array, mpp: float) -> bool:
    """Mostly dark, with specks of light. A brightfield image in a black frame has solid light."""
    brightness = _brightest(pixels)
    background = np.median(brightness)
    if background >= DARK or brightness.max() < background + BLACK:
        return False
    lit = brightness >= background + BLACK
    solid_light = _solid(_darkest(pixels) >= DARK, mpp)
    return bool(np.count_nonzero(solid_light) < 0.7 * np.count_nonzero(lit))


def _brightest(pixels: Array) -> Array:
    return np.asarray(np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]))


def _darkest(pixels: Array) -> Array:
    return np.asarray(np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]))


def _square(side: int) -> Array:
    return np.ones((side, side), np.uint8)


def _solid(mask: Array, mpp: float) -> Array:
    """The parts of a mask that are wider than any nucleus."""
    side = round(SOLID_UM / mpp) | 1
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _square(side))


def _disc(diameter_um: float, mpp: float) -> Array:
    side = max(3, round(diameter_um / mpp) | 1)
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _patches(mask: Array, mpp: float, connectivity: int) -> tuple[Array, Array]:
    """Labels of the mask's connected parts, and each label's area in µm²."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        mask.view(np.uint8), connectivity=connectivity
    )
    return labels, stats[:, cv2.CC_STAT_AREA] * mpp**2
