"""Random, augmented crops with their targets."""

from typing import get_args

import cv2
import numpy as np
from numpy.random import Generator

from cellstrata.geometry import Array
from cellstrata.methods.strata.targets import make_targets
from cellstrata.training import stains
from cellstrata.training.artefacts import ARTEFACTS
from cellstrata.training.examples import Example, Examples
from cellstrata.training.recipe import Head, Recipe

OVERSAMPLING = 2
IMMUNOSTAIN_CHANCE = 0.14
MAX_CLASS_WEIGHT = 5
GLASS = (242, 242, 242)


class Batches:
    """Batch number `step` depends on the seed and the step only, so a run can be resumed."""

    def __init__(self, datasets: list[Examples], recipe: Recipe) -> None:
        self.datasets, self.recipe = datasets, recipe
        shares = np.array([dataset.recipe.share for dataset in datasets])
        self.cumulative_share = shares.cumsum() / shares.sum()
        self.chances = [_chances(dataset.training) for dataset in datasets]
        self.class_weights = _class_weights(datasets, len(recipe.classes))

    def __getitem__(self, step: int) -> dict[str, Array]:
        random = np.random.default_rng([self.recipe.seed, step])
        # Evenly spaced draws give each batch nearly the recipe's mix of datasets.
        draws = (np.arange(self.recipe.batch_size) + random.random()) / self.recipe.batch_size
        crops = [self._crop(index, random) for index in self.cumulative_share.searchsorted(draws)]
        batch = {key: np.stack([crop[key] for crop in crops]) for key in crops[0]}
        return batch | {"class_weights": self.class_weights}

    def _crop(self, index: int, random: Generator) -> dict[str, Array]:
        dataset, size = self.datasets[index], self.recipe.crop_size
        teaches = dataset.recipe.teaches
        example = dataset.training[random.choice(len(dataset.training), p=self.chances[index])]
        pixels, ids = _warped(example, size, self.recipe.mpp, random)
        density = stains.to_density(pixels)
        # DAB and artefacts are placed by where the nuclei are, which points do not tell.
        outlined = "foreground" in teaches
        if outlined and random.random() < IMMUNOSTAIN_CHANCE:
            names = np.array([*self.recipe.classes, ""])[example.types]
            is_epithelial = names == "epithelial" if "type" in teaches else None
            density = stains.immunostained(density, ids, is_epithelial, random)
        else:
            density = stains.restained(density, random)
        for artefact, chance in ARTEFACTS.items():
            if outlined and random.random() < chance:
                foreground = _reduced((ids > 0).astype(np.float32))
                density, hidden = artefact(density, foreground, random)
                ids[hidden.repeat(OVERSAMPLING, 0).repeat(OVERSAMPLING, 1)] = 0
        return {
            "pixels": stains.scanned(density, random),
            **make_targets(ids, example.types, size),
            **{f"teaches_{head}": np.array(head in teaches) for head in get_args(Head)},
        }


def _chances(examples: list[Example]) -> Array:
    """Images rich in nuclei are drawn more often, but empty ones are still seen."""
    weights = np.sqrt([len(example.outlines) + 20 for example in examples])
    return np.asarray(weights / weights.sum())


def _class_weights(datasets: list[Examples], class_count: int) -> Array:
    """Rare classes weigh more, or they would never be predicted."""
    counts = np.ones(class_count)
    for dataset in datasets:
        for example in dataset.training if "type" in dataset.recipe.teaches else ():
            counts += np.bincount(example.types[example.types >= 0], minlength=class_count)
    return np.asarray(np.sqrt(counts.max() / counts).clip(max=MAX_CLASS_WEIGHT), np.float32)


def _reduced(fine: Array) -> Array:
    factor = 1 / OVERSAMPLING
    return cv2.resize(fine, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def _warped(example: Example, size: int, mpp: float, random: Generator) -> tuple[Array, Array]:
    """A turned, mirrored, scaled and stretched crop; its ids stay at the finer grid."""
    fine = size * OVERSAMPLING
    extent = np.array(example.ids.shape[::-1])
    zoom = stains.spread(random, 1.6 if random.random() < 0.25 else 1.2)
    stretch = stains.spread(random, 1.15)
    axes = np.diag([stretch * random.choice([-1, 1]), 1 / stretch])
    axes *= zoom * mpp / example.mpp / OVERSAMPLING
    # A small image would be mostly corners if it were turned freely.
    turns_freely = extent.min() > 1.5 * fine * np.abs(axes).max()
    angle = random.uniform(0, 2 * np.pi) if turns_freely else random.integers(4) * np.pi / 2
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ axes
    reach = np.minimum(np.abs(linear).sum(axis=1) * fine / 2, extent / 2)
    # Clipping, not narrowing, the range keeps the image's rim from being seen too rarely.
    centre = random.uniform(reach / 3, extent - reach / 3).clip(reach, extent - reach) - 0.5
    matrix = np.column_stack([linear, centre - linear.sum(axis=1) * (fine - 1) / 2])
    inverse = cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(
        example.pixels, matrix, (fine, fine), flags=inverse | cv2.INTER_LINEAR, borderValue=GLASS
    )
    ids = cv2.warpAffine(example.ids, matrix, (fine, fine), flags=inverse | cv2.INTER_NEAREST)
    return _reduced(pixels), ids
