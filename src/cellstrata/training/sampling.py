"""Draw the examples of a batch from the datasets, and from synthetic clumps."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from cellstrata.geometry import Array
from cellstrata.models.card import Card
from cellstrata.training import stains
from cellstrata.training.clumps import Clumps
from cellstrata.training.examples import Example
from cellstrata.training.recipe import DatasetRecipe

# Making a clump costs as much as several crops, so several are cut from each.
CROPS_PER_CLUMP = 4


@dataclass(frozen=True)
class Examples:
    recipe: DatasetRecipe
    training: list[Example]
    validation: list[Example]


@dataclass(frozen=True)
class CropSettings:
    card: Card
    batch_size: int
    crop_size: int
    cells_per_batch: int

    def scanned(self, density: Array, random: Generator) -> Array:
        return stains.scanned(density, random, self.card.grey)


class Sampler:
    def __init__(self, datasets: list[Examples], clumps: Clumps | None) -> None:
        self.datasets, self.clumps = datasets, clumps
        # Images rich in objects are drawn more often, but empty ones are still seen.
        self._weights = [
            np.sqrt([each.is_known.sum() + 20 for each in d.training]) for d in datasets
        ]

    def draw(self, count: int, random: Generator, teaching: str | None = None) -> list[Example]:
        """`teaching` keeps to the datasets that teach this head."""
        made = []
        if self.clumps:
            synthetic = int(count * self.clumps.recipe.share + random.random())
            scenes = [self.clumps.make(random) for _ in range(-(-synthetic // CROPS_PER_CLUMP))]
            made = [scenes[number % len(scenes)] for number in range(synthetic)]
        shares = np.array(
            [
                each.recipe.share * (teaching is None or teaching in (each.recipe.teaches or ()))
                for each in self.datasets
            ]
        )
        # Evenly spaced draws give each batch nearly the recipe's mix of datasets.
        real = count - len(made)
        draws = (np.arange(real) + random.random()) / max(real, 1)
        for index in (shares.cumsum() / shares.sum()).searchsorted(draws, "right"):
            weights = self._weights[index]
            made.append(
                self.datasets[index].training[
                    random.choice(len(weights), p=weights / weights.sum())
                ]
            )
        return made


def stack(crops: list[dict[str, Array]]) -> dict[str, Array]:
    return {key: np.stack([crop[key] for crop in crops]) for key in crops[0]}
