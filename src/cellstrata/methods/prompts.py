"""The input of a prompted network: a crop, where its object is, and where the others are."""

from dataclasses import dataclass

import cv2
import numpy as np

from cellstrata.geometry import Array, Box
from cellstrata.methods.decoder import Network

SIDE = 96
CHANNELS = 5
GLASS = (242, 242, 242)
# A prompt falls to half at this distance, and its tail tells every pixel which way it lies.
HALF_WIDTH = 8
CROPS_AT_ONCE = 16


def prompted(pixels: Array, own: Array, others: Array) -> Array:
    """`own` and `others` are points in the crop's pixels. Those outside it are not shown."""
    others = others[((others >= 0) & (others < len(pixels))).all(axis=1)]
    return np.dstack([pixels, *(_nearness(each, len(pixels)) for each in (own[None], others))])


def _nearness(points: Array, side: int) -> Array:
    middles = np.arange(side, dtype=np.float32) + 0.5
    x, y = points.astype(np.float32).T[:, :, None]
    squared = ((middles - y) ** 2)[:, :, None] + ((middles - x) ** 2)[:, None, :]
    distance = np.sqrt(squared.min(axis=0, initial=np.inf))
    return np.asarray(255 * HALF_WIDTH / (HALF_WIDTH + distance), np.uint8)


def squares(middles: Array, sides: Array) -> Array:
    corners = np.floor(middles - sides[:, None] / 2).astype(int)
    return np.hstack([corners, corners + np.ceil(sides).astype(int)[:, None]])


@dataclass(frozen=True)
class Prompter:
    network: Network
    pixels: Array
    points: Array
    side: int = SIDE

    def chances(self, indices: Array, boxes: Array, views: int) -> Array:
        """The probabilities of each point's mask in its box, as the mean over mirrored views."""
        means = []
        for start in range(0, len(indices), CROPS_AT_ONCE):
            part = zip(indices[start:], boxes[start : start + CROPS_AT_ONCE].tolist(), strict=False)
            crops = np.stack([self._crop(Box(*box), index) for index, box in part])
            seen = [
                np.flip(self.network(np.ascontiguousarray(np.flip(crops, axes)))[0][:, 0], axes)
                for axes in ((), (1, 2), (1,), (2,))[:views]
            ]
            means.append((1 / (1 + np.exp(-np.stack(seen).clip(-60)))).mean(axis=0))
        return np.concatenate(means)

    def _crop(self, box: Box, index: int) -> Array:
        """A square box of the image, brought to the network's size. Past the image lies glass."""
        present = box.within(Box(0, 0, self.pixels.shape[1], self.pixels.shape[0]))
        left, top, right, bottom = np.abs(np.subtract(present, box)).tolist()
        square = cv2.copyMakeBorder(
            self.pixels[present.slices()],
            top,
            bottom,
            left,
            right,
            cv2.BORDER_CONSTANT,
            value=GLASS,
        )
        method = cv2.INTER_AREA if box.width > self.side else cv2.INTER_LINEAR
        in_crop = (self.points - box[:2]) * self.side / box.width
        crop = cv2.resize(square, (self.side, self.side), interpolation=method)
        return prompted(crop, in_crop[index], np.delete(in_crop, index, axis=0))
