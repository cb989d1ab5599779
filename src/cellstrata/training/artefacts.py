"""Things on a slide that are no nuclei, drawn into a crop.

Each takes the crop's optical density and its foreground, and returns the new density and the
pixels under which no nucleus can be seen any more. Sizes are pixels of about 0.5 µm.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from cellstrata.geometry import Array
from cellstrata.training.stains import blotches

Artefact = Callable[[Array, Array, Generator], tuple[Array, Array]]

# Black, blue, green, red and yellow, as optical density.
INKS = np.array(
    [(1, 1, 1), (1, 0.6, 0.12), (1, 0.3, 0.55), (0.15, 1, 0.9), (0.1, 0.3, 1)], np.float32
)


def _nothing(density: Array) -> Array:
    return np.zeros(density.shape[:2], bool)


def _dye(amount: Array, colour: Array) -> Array:
    return np.asarray(amount[..., None] * colour.astype(np.float32))


def _across(size: int, random: Generator) -> Array:
    """Signed distance from a wavy line through the crop."""
    y, x = np.mgrid[:size, :size] - random.uniform(0.2, 0.8) * size
    angle = random.uniform(0, 2 * np.pi)
    distance = x * np.cos(angle) + y * np.sin(angle) + 4 * blotches(random, size, 4)
    return np.asarray(distance, np.float32)


def glass(density: Array, foreground: Array, random: Generator) -> tuple[Array, Array]:
    """The tissue's edge or none at all, with dust and the rims of bubbles."""
    size = len(density)
    bare = (_across(size, random) / 2 + size * (random.random() < 0.3)).clip(0, 1)
    dust = (blotches(random, size, size // int(random.integers(3, 10))) - 2.2).clip(0, 0.4) * 3
    rim = np.exp(-((_across(size, random) / random.uniform(1, 4)) ** 2)) * (random.random() < 0.3)
    dirt = cv2.GaussianBlur((dust + rim) * random.uniform(0, 1.5), (0, 0), random.uniform(0.5, 3))
    hue = 1 + random.normal(0, 0.08, 3)
    return density * (1 - bare[..., None]) + _dye(bare * (dirt + 0.02), hue), bare > 0.5


def ink(density: Array, foreground: Array, random: Generator) -> tuple[Array, Array]:
    """A pen stroke on the coverslip, or clumps of marking dye in the tissue."""
    size = len(density)
    colour = (INKS[random.integers(len(INKS))] + random.normal(0, 0.05, 3)).clip(0.05)
    clumps = blotches(random, size, size // int(random.integers(3, 12)))
    if random.random() < 0.5:
        stroke = (_across(size, random) / random.uniform(2, 12)).clip(0, 1)
        amount = stroke * (1 + random.uniform(0, 0.3) * clumps).clip(0) * random.uniform(0.4, 4)
    else:
        near_line = np.exp(-((_across(size, random) / random.uniform(5, 30)) ** 2))
        grit = 0.3 * blotches(random, size, size // 2)
        amount = ((clumps + grit + 2 * near_line - 2) * 3).clip(0, 1) * random.uniform(1.5, 4)
        amount *= 1 - foreground
    return density + _dye(amount, colour), amount * colour.mean() > 2


def blood(density: Array, foreground: Array, random: Generator) -> tuple[Array, Array]:
    """Red cells between the nuclei: discs of 5 to 7 µm with a pale middle, some seen edge on."""
    size = len(density)
    cells = np.zeros((size, size), np.float32)
    places = random.uniform(0, size, 2) + random.normal(0, random.uniform(10, 50), (60, 2))
    for x, y in places[: random.integers(5, 60)]:
        length = random.uniform(9, 14)
        width, angle = length * random.uniform(0.4, 1), random.uniform(0, 180)
        amount = random.uniform(0.7, 1.2)
        for scale, value in ((1.15, 0.15), (1, amount), (0.4, amount * random.uniform(0.5, 1))):
            cv2.ellipse(cells, ((x, y), (length * scale, width * scale), angle), value, -1)
    free = 1 - cv2.dilate(foreground, np.ones((3, 3), np.uint8))
    cover = cv2.GaussianBlur((cells > 0) * free, (0, 0), 0.7)
    amount_map = cv2.GaussianBlur(cells * free, (0, 0), 0.7) * random.uniform(0.9, 2.2)
    colour = np.array([random.uniform(0.08, 0.32), 1, random.uniform(0.5, 0.95)])
    return density * (1 - 0.8 * cover[..., None]) + _dye(amount_map, colour), _nothing(density)


def fold(density: Array, foreground: Array, random: Generator) -> tuple[Array, Array]:
    """A band where the section lies on itself: dark, streaked and out of focus."""
    distance = np.abs(_across(len(density), random))
    band = ((random.uniform(4, 24) - distance) / 2).clip(0, 1)
    smeared = cv2.GaussianBlur(density[::-1] + density[:, ::-1], (0, 0), random.uniform(3, 6))
    streaks = 1 + 0.15 * np.sin(distance * random.uniform(0.3, 1))
    folded = (smeared + density.mean(axis=(0, 1))) * streaks[..., None] * random.uniform(0.8, 1.4)
    return density + (folded - 0.8 * density) * band[..., None], band > 0.5


# The chance of each, per crop.
ARTEFACTS: dict[Artefact, float] = {glass: 0.03, ink: 0.04, blood: 0.05, fold: 0.025}
