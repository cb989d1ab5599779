"""The input of a prompted network: a crop, where its object is, and where the others are."""

import cv2
import numpy as np

from cellstrata.geometry import Array, Box

SIDE = 96
CHANNELS = 5
GLASS = (242, 242, 242)
# A prompt falls to half at this distance, and its tail tells every pixel which way it lies.
HALF_WIDTH = 8
_CENTRES = np.arange(SIDE, dtype=np.float32) + 0.5


def prompted(pixels: Array, own: Array, others: Array) -> Array:
    """`own` and `others` are points in the crop's pixels. Those outside it are not shown."""
    others = others[((others >= 0) & (others < SIDE)).all(axis=1)]
    return np.dstack([pixels, _nearness(own[None]), _nearness(others)])


def _nearness(points: Array) -> Array:
    x, y = points.astype(np.float32).T[:, :, None]
    squares = ((_CENTRES - y) ** 2)[:, :, None] + ((_CENTRES - x) ** 2)[:, None, :]
    distance = np.sqrt(squares.min(axis=0, initial=np.inf))
    return np.asarray(255 * HALF_WIDTH / (HALF_WIDTH + distance), np.uint8)


def prompted_crop(pixels: Array, box: Box, points: Array, index: int) -> Array:
    """A square box of the image, brought to the network's size. Past the image lies glass."""
    present = box.within(Box(0, 0, pixels.shape[1], pixels.shape[0]))
    left, top, right, bottom = np.abs(np.subtract(present, box)).tolist()
    square = cv2.copyMakeBorder(
        pixels[present.slices()], top, bottom, left, right, cv2.BORDER_CONSTANT, value=GLASS
    )
    method = cv2.INTER_AREA if box.width > SIDE else cv2.INTER_LINEAR
    in_crop = (points - box[:2]) * SIDE / box.width
    crop = cv2.resize(square, (SIDE, SIDE), interpolation=method)
    return prompted(crop, in_crop[index], np.delete(in_crop, index, axis=0))
