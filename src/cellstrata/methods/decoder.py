"""What a method's decoder is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import cv2
from pydantic import BaseModel, ConfigDict

from cellstrata.geometry import Array

Network = Callable[[Array], Sequence[Array]]
"""A batch of 8-bit images of shape (N, H, W, channels) in, the network's outputs out."""

MAIN_NETWORK = "network"


class DecodingSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


Settings = TypeVar("Settings", bound=DecodingSettings)


@dataclass(frozen=True)
class Setup(Generic[Settings]):
    networks: Mapping[str, Network]
    classes: Mapping[str, Sequence[str]]
    """By role, in the order of the network's outputs."""
    mpp: float
    settings: Settings


def padded_batch(pixels: Array, stride: int) -> Array:
    height, width = pixels.shape[:2]
    padded = cv2.copyMakeBorder(pixels, 0, -height % stride, 0, -width % stride, cv2.BORDER_REFLECT)
    return padded[None]
