"""A dataset's images and labels, loaded as arrays to cut crops from."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import shapely

from cellstrata.errors import CellstrataError
from cellstrata.formats.labels import read_labels
from cellstrata.geometry import Array, Box, Geometries, label_image
from cellstrata.methods.strata.targets import UNKNOWN_TYPE
from cellstrata.slides.slide import open_slide
from cellstrata.training.recipe import DatasetRecipe

POINT_RADIUS_UM = 2.0


@dataclass(frozen=True)
class Example:
    pixels: Array
    mpp: float
    outlines: Geometries
    """Points are widened to small discs."""
    ids: Array
    types: Array
    """The class index of each id; the background, id 0, is unknown."""


@dataclass(frozen=True)
class Examples:
    recipe: DatasetRecipe
    training: list[Example]
    validation: list[Example]


def load_examples(dataset: DatasetRecipe, classes: list[str]) -> Examples:
    examples = Examples(dataset, [], [])
    files = labelled_images(dataset.path)
    # A misspelt name would put a held-out image into training, in silence.
    for pattern in (*dataset.validation, *dataset.exclude, *dataset.mpp_of):
        if not any(fnmatchcase(image.stem, pattern) for image, _ in files):
            raise CellstrataError(f"{dataset.path} has no image named {pattern}; mend the recipe.")
    for image, labels in files:
        if not _matches(image.stem, dataset.exclude):
            held_out = _matches(image.stem, dataset.validation)
            part = examples.validation if held_out else examples.training
            part.append(_load(image, labels, dataset, classes))
    if not examples.training:
        raise CellstrataError(
            f"{dataset.path} has no image left to train on; shorten `validation` or `exclude`."
        )
    return examples


def labelled_images(folder: Path) -> list[tuple[Path, Path]]:
    """The files of `images/` and `labels/`, paired by name."""
    images, labels = (
        {path.stem: path for path in sorted((folder / part).glob("[!.]*.*"))}
        for part in ("images", "labels")
    )
    if not images:
        raise CellstrataError(f"{folder} has no images; put them in its images/ folder.")
    if unpaired := sorted(images.keys() ^ labels.keys()):
        raise CellstrataError(
            f"{folder} lacks the image or the labels of {unpaired[0]}; add or remove the file."
        )
    return [(image, labels[name]) for name, image in images.items()]


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _load(image: Path, labels: Path, dataset: DatasetRecipe, classes: list[str]) -> Example:
    mpp = next((v for k, v in dataset.mpp_of.items() if fnmatchcase(image.stem, k)), dataset.mpp)
    with open_slide(image, mpp) as slide:
        whole = Box(0, 0, *slide.size)
        pixels = slide.read(0, whole)
    annotations = read_labels(labels, dataset.values)
    if annotations.coverage is not None and annotations.coverage.bounds != whole:
        raise CellstrataError(f"{labels} has another size than {image}; export them at one size.")
    objects = annotations.objects
    outlines = objects.geometry.to_numpy().copy()
    is_point = shapely.get_dimensions(outlines) == 0
    outlines[is_point] = shapely.buffer(outlines[is_point], POINT_RADIUS_UM / mpp)
    index = {name: number for number, name in enumerate(classes)}
    index |= {name: index[target] for name, target in dataset.classes.items()}
    if "type" in dataset.teaches and (unknown := set(objects["class"].dropna()) - set(index)):
        raise CellstrataError(
            f"{labels} has the class {min(unknown)!r}, which the recipe lacks; map it in `classes`."
        )
    types = np.array([UNKNOWN_TYPE, *(index.get(name, UNKNOWN_TYPE) for name in objects["class"])])
    ids = label_image(outlines, pixels.shape[1], pixels.shape[0])
    return Example(pixels, mpp, outlines, ids, types)
