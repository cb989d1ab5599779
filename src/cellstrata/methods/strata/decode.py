"""From the network's maps to nuclei.

Each foreground pixel follows the flow. Pixels that come to rest together are one nucleus.
Every threshold is fixed by the model's card: nothing is scaled by the block's contents.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from skimage.measure import label as connected_labels

from cellstrata.geometry import Array
from cellstrata.methods.strata.outlines import smooth_outlines
from cellstrata.methods.strata.targets import TYPE_STRIDE
from cellstrata.segmentation import Segmentation, object_table

Network = Callable[[Array], Sequence[Array]]

STRIDE = 16
MARGIN = 48
# Pixels per step. Long steps cross a large nucleus, and short ones settle in a small one.
FLOW_STEPS = (2.0,) * 12 + (1.0,) * 8
REMAP_ROW = 1024  # cv2.remap takes no side over 32,767, so lists of points are folded


class Decoding(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    foreground: float = Field(0.5, gt=0, lt=1)
    min_score: float = Field(0.6, ge=0, le=1)
    min_area_um2: float = Field(3.0, ge=0)


def decode(
    network: Network, pixels: Array, classes: Sequence[str], mpp: float, settings: Decoding
) -> Segmentation:
    """The nuclei of an RGB image that is at the model's pixel size, in its pixels."""
    height, width = pixels.shape[:2]
    padded = cv2.copyMakeBorder(pixels, 0, -height % STRIDE, 0, -width % STRIDE, cv2.BORDER_REFLECT)
    maps, type_logits = (output[0] for output in network(padded[None]))
    maps = maps[:, :height, :width]

    level = _sigmoid(maps[0]) - np.float32(settings.foreground)
    foreground = np.flatnonzero(level > 0)
    if not len(foreground):
        return Segmentation(object_table(), mpp=mpp)
    rows, columns = np.divmod(foreground, width)
    basins = np.zeros((height, width), np.int32)
    basins[rows, columns] = _basins(cv2.merge([maps[1], maps[2]]), columns, rows)
    labels = connected_labels(basins, connectivity=1)
    nucleus = labels[rows, columns] - 1
    _, first, area = np.unique(nucleus, return_index=True, return_counts=True)

    def mean(values: Array) -> Array:
        return np.asarray(np.bincount(nucleus, values) / area)

    scores = mean(level[rows, columns]) + settings.foreground
    kept = (scores >= settings.min_score) & (area * mpp**2 >= settings.min_area_um2)
    votes = [mean(logit[rows // TYPE_STRIDE, columns // TYPE_STRIDE]) for logit in type_logits]
    names = np.array(classes, object)[np.argmax(votes, axis=0)]
    outlines = smooth_outlines(labels, foreground[first[kept]], level)
    return Segmentation(object_table(outlines, names[kept], scores[kept]), mpp=mpp)


def _sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-30, 30))))


def _basins(flow: Array, columns: Array, rows: Array) -> Array:
    """A number for each pixel, shared by those that the flow carries to one place."""
    height, width = flow.shape[:2]
    points = np.zeros((-(-len(rows) // REMAP_ROW), REMAP_ROW, 2), np.float32)
    listed = points.reshape(-1, 2)[: len(rows)]
    listed[:, 0], listed[:, 1] = columns, rows
    for step in FLOW_STEPS:
        points += step * cv2.remap(
            flow, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
    x, y = np.rint(listed).clip(0, (width - 1, height - 1)).astype(np.intp).T
    reached = np.zeros((height, width), np.uint8)
    reached[y, x] = 1
    _, sinks = cv2.connectedComponents(reached, connectivity=8)
    return np.asarray(sinks[y, x])
