"""From the network's maps to nuclei.

Each foreground pixel is carried along the flow. Neighbours that stay together are one nucleus,
and where they drift apart two nuclei touch. Every threshold is fixed by the model's card:
nothing is scaled by the block's contents.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cellstrata.geometry import Array, Box
from cellstrata.methods.strata.linking import linked_groups
from cellstrata.methods.strata.outlines import smooth_outlines
from cellstrata.methods.strata.targets import TYPE_STRIDE
from cellstrata.segmentation import Segmentation, object_table

Network = Callable[[Array], Sequence[Array]]
"""A batch of RGB in; foreground logits, flow, depth logits and type logits out."""

STRIDE = 16
# Nearly the network's whole reach. With less, 8-bit rounding spreads a window's edge inward.
MARGIN = 144
LARGEST_RADIUS = 56
FLOW_STEPS, STEP_LENGTH = 6, 2.5
REMAP_ROW = 1024  # cv2.remap takes no side over 32,767, so lists of points are folded


class Decoding(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    foreground: float = Field(default=0.5, gt=0, lt=1)
    parting_px: float = Field(default=2.0, gt=0)
    """Neighbouring pixels that end this far apart belong to different nuclei."""
    min_score: float = Field(default=0.35, ge=0, le=1)
    min_area_um2: float = Field(default=3.0, ge=0)


def decode(
    network: Network,
    pixels: Array,
    wanted: Box,
    classes: Sequence[str],
    mpp: float,
    settings: Decoding,
) -> Segmentation:
    """The nuclei of an RGB image, in its pixels. Those centred outside `wanted` may be cut."""
    height, width = pixels.shape[:2]
    padded = cv2.copyMakeBorder(pixels, 0, -height % STRIDE, 0, -width % STRIDE, cv2.BORDER_REFLECT)
    *maps, type_logits = (output[0] for output in network(padded[None]))
    box = wanted.grown(LARGEST_RADIUS).within(Box(0, 0, width, height))
    (foreground_logit,), flow, (depth_logit,) = (each[:, *box.slices()] for each in maps)

    level = _sigmoid(foreground_logit) - np.float32(settings.foreground)
    foreground = np.flatnonzero(level > 0)
    if not len(foreground):
        return Segmentation(object_table(), mpp=mpp)
    rows, columns = np.divmod(foreground.astype(np.int32), np.int32(box.width))
    ends = _carried(flow, columns, rows)
    nucleus, first = linked_groups(foreground, level.shape, ends, settings.parting_px)
    area = np.bincount(nucleus)

    def mean(values: Array) -> Array:
        return np.asarray(np.bincount(nucleus, values) / area)

    # A true nucleus is surely foreground, and has a middle. A scrap of its neighbour has none.
    deepest = np.full(len(area), -np.inf, np.float32)
    np.maximum.at(deepest, nucleus, depth_logit.take(foreground))
    scores = (mean(level.take(foreground)) + settings.foreground) * _sigmoid(deepest)
    kept = (scores >= settings.min_score) & (area * mpp**2 >= settings.min_area_um2)

    cell = (rows + box.top) // TYPE_STRIDE * type_logits.shape[2]
    cell += (columns + box.left) // TYPE_STRIDE
    votes = [mean(logit.take(cell)) for logit in type_logits]
    names = np.array(list(classes), object)[np.argmax(votes, axis=0)]

    labels = np.zeros(level.shape, np.int32)
    labels.ravel()[foreground] = nucleus + 1
    outlines = smooth_outlines(labels, foreground[first[kept]], level, box[:2])
    return Segmentation(object_table(outlines, names[kept], scores[kept]), mpp=mpp)


def _sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


def _carried(flow: Array, columns: Array, rows: Array) -> Array:
    """Where the flow takes each pixel, as x + iy."""
    field = cv2.merge(list(flow))
    points = np.zeros((-(-len(rows) // REMAP_ROW), REMAP_ROW, 2), np.float32)
    listed = points.view(np.complex64).ravel()[: len(rows)]
    listed.real, listed.imag = columns, rows
    for _ in range(FLOW_STEPS):
        step = cv2.remap(field, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        cv2.scaleAdd(step, STEP_LENGTH, points, points)
    return listed
