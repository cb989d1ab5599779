"""Pair predicted with true objects by their pixels, and score the pairs."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cellstrata.geometry import Array, Geometries, covered_pixels


@dataclass(frozen=True)
class Pairs:
    """Indices of true and predicted objects that match, one to one, and their IoU."""

    true: Array
    predicted: Array
    iou: Array
    true_count: int
    predicted_count: int

    @property
    def detection_quality(self) -> float:
        total = self.true_count + self.predicted_count
        return 2 * len(self.iou) / total if total else 1.0

    @property
    def panoptic_quality(self) -> float:
        total = self.true_count + self.predicted_count
        return 2 * float(self.iou.sum()) / total if total else 1.0


def match(true: Geometries, predicted: Geometries, width: int, height: int) -> Pairs:
    """Pair at IoU strictly over 0.5. Objects that cover no pixel of the image do not count."""
    masks = []
    for polygons in (true, predicted):
        polygon, pixel = covered_pixels(polygons, width, height)
        shape = (len(polygons), width * height)
        masks.append(sparse.csr_array((np.ones_like(pixel), (polygon, pixel)), shape=shape))
    true_area, predicted_area = (mask.sum(axis=1) for mask in masks)
    shared = (masks[0] @ masks[1].T).tocoo()
    iou = shared.data / (true_area[shared.row] + predicted_area[shared.col] - shared.data)
    # Only objects that overlap others on their own side can match twice; the best pair wins.
    chosen: list[int] = []
    used_true, used_predicted = set(), set()
    for pair in np.argsort(-iou, kind="stable")[: np.count_nonzero(iou > 0.5)]:
        if shared.row[pair] not in used_true and shared.col[pair] not in used_predicted:
            chosen.append(pair)
            used_true.add(shared.row[pair])
            used_predicted.add(shared.col[pair])
    counts = int(np.count_nonzero(true_area)), int(np.count_nonzero(predicted_area))
    return Pairs(shared.row[chosen], shared.col[chosen], iou[chosen], *counts)
