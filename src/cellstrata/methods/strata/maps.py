"""The nucleus network's outputs, from one run or as the mean over several views."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from cellstrata.geometry import Array
from cellstrata.methods.decoder import Network, Setup, padded_batch
from cellstrata.methods.strata.targets import TYPE_STRIDE

STRIDE = 16
# The channels of the maps. The flow has two, x and y, and is as long as its gain at most.
FOREGROUND, FLOW, DEPTH = 0, 1, 3
FLOW_GAIN = 7

FINER = 1.5
"""An accurate run reads the slide this many times finer than the model's pixel size."""
FINE_STRIDE = 48  # whole strides at both scales
# A fine view is mirrored along each of these. One more view has the model's own scale.
MIRRORED_AXES = (0, 1)
VIEW_SHARE = 1 / (len(MIRRORED_AXES) + 1)


class Outputs(NamedTuple):
    maps: Array
    """Of shape (H, W, 4). Foreground and depth are logits."""
    type_logits: Array
    """Of shape (classes, H / TYPE_STRIDE, W / TYPE_STRIDE)."""


def read_pixels(model_pixels: int, setup: Setup[Any]) -> int:
    """A length in the model's pixels, in those that this run reads."""
    return round(model_pixels * FINER) if setup.is_accurate else model_pixels


def outputs_of(network: Network, pixels: Array) -> Outputs:
    return outputs_and_features(network, pixels)[0]


def outputs_and_features(network: Network, pixels: Array) -> tuple[Outputs, list[Array]]:
    """Only a taught model's network gives features."""
    maps, type_logits, *features = (each[0] for each in network(padded_batch(pixels, STRIDE)))
    return Outputs(maps, type_logits), features


def averaged_outputs(network: Network, fine_network: Network, fine_pixels: Array) -> Outputs:
    """Types come from the model's own scale alone: a nucleus's size tells much of its type."""
    pixels = padded_batch(fine_pixels, FINE_STRIDE)[0]
    height, width = pixels.shape[:2]
    mean = np.zeros((height, width, 4), np.float32)
    for axis in MIRRORED_AXES:
        maps = cv2.flip(outputs_of(fine_network, np.flip(pixels, axis)).maps, axis)
        maps[..., FLOW + 1 - axis] *= -1
        cv2.scaleAdd(maps, VIEW_SHARE, mean, mean)
    reduced = cv2.resize(pixels, None, None, 1 / FINER, 1 / FINER, cv2.INTER_AREA)
    maps, type_logits = outputs_of(network, reduced)
    cv2.scaleAdd(cv2.resize(maps, (width, height)), VIEW_SHARE, mean, mean)
    size = width // TYPE_STRIDE, height // TYPE_STRIDE
    return Outputs(mean, np.stack([cv2.resize(each, size) for each in type_logits]))
