"""What the network should output for a labelled crop."""

import cv2
import numpy as np

from cellstrata.geometry import Array

TYPE_STRIDE = 4
# Flow has unit length at a nucleus's rim, and fades within this share of its radius.
FLOW_FADE = 0.4
TYPICAL_AREA = 90  # pixels of the model
NEAR = np.ones((5, 5), np.uint8)


def make_targets(ids: Array, types: Array, size: int) -> dict[str, Array]:
    """Maps of `size` pixels a side, from `ids` drawn at a finer grid.

    `types[id]` is an object's class index. Averaging the finer grid down leaves each pixel's
    covered share in the foreground, from which the decoder gets sub-pixel outlines.
    """
    rows, columns = np.nonzero(ids)
    _, nucleus, area = np.unique(ids[rows, columns], return_inverse=True, return_counts=True)
    fine = np.zeros((*ids.shape, 4), np.float32)
    fine[rows, columns, 0] = 1
    fine[rows, columns, 1:3] = _flow(columns, rows, nucleus, area)
    fine[rows, columns, 3] = _depth(ids, rows, columns, nucleus)
    # A small nucleus counts as much as a large one in every score, so its pixels weigh more.
    weight = np.zeros(ids.shape, np.float32)
    smallness = TYPICAL_AREA * (len(ids) / size) ** 2 / area
    weight[rows, columns] = (smallness**0.7).clip(0.45, 3.5)[nucleus]
    # So do the few pixels between two nuclei, which decide whether they are merged.
    values = ids.astype(np.float32)
    is_between = cv2.dilate(values, NEAR) > cv2.erode(np.where(ids, values, np.inf), NEAR)
    doubled = is_between + np.float32(1)

    def reduced(fine: Array) -> Array:
        return cv2.resize(fine, (size, size), interpolation=cv2.INTER_AREA)

    step = len(ids) // size * TYPE_STRIDE
    return {
        "maps": reduced(fine).transpose(2, 0, 1),
        "flow weight": reduced(1.2 * weight * doubled),
        "area weight": reduced((1.3 * cv2.dilate(weight, NEAR)).clip(0.7) * doubled),
        "types": types[ids[step // 2 :: step, step // 2 :: step]].astype(np.int64),
    }


def _flow(x: Array, y: Array, nucleus: Array, area: Array) -> Array:
    """Directions to each nucleus's centre, as they would be if the nucleus were round.

    Plain directions run almost parallel in two long nuclei that lie side by side. Whitened
    by the nucleus's covariance, they point away from the shared border.
    """

    def mean(values: Array) -> Array:
        return np.asarray(np.bincount(nucleus, values) / area)

    dx, dy = mean(x)[nucleus] - x, mean(y)[nucleus] - y
    xx, xy, yy = mean(dx * dx) + 1, mean(dx * dy), mean(dy * dy) + 1
    # The closed form of a 2x2 matrix's inverse square root; an ellipse's radius is 2 sigma.
    root = np.sqrt(xx * yy - xy * xy)
    scale = 0.5 / (root * np.sqrt(xx + yy + 2 * root))
    a, b, c = (
        ((yy + root) * scale)[nucleus],
        (-xy * scale)[nucleus],
        ((xx + root) * scale)[nucleus],
    )
    u, v = a * dx + b * dy, b * dx + c * dy
    return np.asarray(np.stack([u, v], axis=1) / np.sqrt(u * u + v * v + FLOW_FADE**2)[:, None])


def _depth(ids: Array, rows: Array, columns: Array, nucleus: Array) -> Array:
    """Distance from the nucleus's rim, as a share of its largest."""
    values, cross = ids.astype(np.float32), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    interior = (cv2.erode(values, cross) == cv2.dilate(values, cross)) & (ids > 0)
    depth = cv2.distanceTransform(interior.astype(np.uint8), cv2.DIST_L2, 5)[rows, columns] + 0.5
    deepest = np.zeros(nucleus.max(initial=0) + 1, np.float32)
    np.maximum.at(deepest, nucleus, depth)
    return np.asarray(depth / deepest[nucleus])
