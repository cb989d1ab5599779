"""From boxes and their 28×28 masks to outlines."""

import cv2
import numpy as np
import shapely
from pydantic import Field

from cellstrata.geometry import Array, Box, moved
from cellstrata.methods.decoder import (
    MAIN_NETWORK,
    DecodingSettings,
    Prediction,
    Setup,
    Windows,
    padded_batch,
)
from cellstrata.methods.outlines import stack_outlines
from cellstrata.segmentation import object_table, stacked

STRIDE = 32
MARGIN = 160
# The network keeps this many anchors. A window with more is split, so that none is lost.
MAX_CANDIDATES = 3000
SMALLEST_SPLIT = 128
TRACED_SIDE = 56


class Decoding(DecodingSettings):
    min_score: float = Field(default=0.5, ge=0, le=1)
    mask: float = Field(default=0.5, gt=0, lt=1)
    """The probability at which an outline is drawn."""
    min_area_um2: float = Field(default=0, ge=0)
    """Smaller finds are taken for mucus or blood."""


def windows(setup: Setup[Decoding]) -> Windows:
    return Windows(STRIDE, MARGIN, largest_block=1024 if setup.size == "paper" else None)


def decode(pixels: Array, wanted: Box, setup: Setup[Decoding]) -> Prediction:
    """The objects of an RGB image, in its pixels. They may overlap."""
    network, settings = setup.networks[MAIN_NETWORK], setup.settings
    boxes, scores, labels, masks, candidates = network(padded_batch(pixels, STRIDE))
    wanted = wanted.within(Box(0, 0, pixels.shape[1], pixels.shape[0]))
    if candidates > MAX_CANDIDATES and max(wanted.width, wanted.height) > SMALLEST_SPLIT:
        return _in_parts(pixels, wanted, setup)

    sure = scores >= settings.min_score
    size = (TRACED_SIDE, TRACED_SIDE)
    levels = np.reshape([cv2.resize(mask[0], size) for mask in masks[sure]], (-1, *size))
    outlines = stack_outlines(levels - settings.mask, boxes[sure].astype(float))
    kept = shapely.area(outlines) * setup.mpp**2 > settings.min_area_um2
    ((kind, classes),) = setup.classes.items()
    names = np.array(classes, object)[labels[sure][kept] - 1]
    return Prediction(object_table(outlines[kept], names, scores[sure][kept], kind))


def _in_parts(pixels: Array, wanted: Box, setup: Setup[Decoding]) -> Prediction:
    frame, tables = Box(0, 0, pixels.shape[1], pixels.shape[0]), []
    for part in wanted.tiles(-(-max(wanted.width, wanted.height) // 2)):
        window = Box.around(*part.grown(MARGIN), multiple=STRIDE).within(frame)
        objects = decode(pixels[window.slices()], part.seen_from(window[:2]), setup).objects
        objects = objects.set_geometry(moved(objects.geometry.to_numpy(), offset=window[:2]))
        tables.append(objects[part.holds(shapely.get_coordinates(objects.centroid))])
    return Prediction(stacked(tables))
