"""Read a recipe's datasets into examples, and say what was found."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cellstrata.datasets.dataset import Dataset, LabelledImage, open_dataset
from cellstrata.datasets.sparseness import require_labelled_throughout
from cellstrata.datasets.summary import describe, require_known_classes
from cellstrata.errors import CellstrataError
from cellstrata.models.card import Card
from cellstrata.slides.slide import checked_pixel_size
from cellstrata.training import planning
from cellstrata.training.clumps import MIN_LONE_CELLS, Clumps, lone_cells
from cellstrata.training.examples import Example, read_examples
from cellstrata.training.recipe import DatasetRecipe, Recipe
from cellstrata.training.sampling import CropSettings, Examples, Sampler
from cellstrata.training.splitting import split, thinned

Report = Callable[[str], None]
MAX_PIXELS = 2 * 10**9


@dataclass(frozen=True)
class Prepared:
    sampler: Sampler
    crops: CropSettings
    learning_rate: float

    @property
    def card(self) -> Card:
        return self.crops.card


def prepare(recipe: Recipe, start: Card | None, report: Report) -> Prepared:
    method, _ = planning.method_and_size(recipe, start)
    recipe = recipe.model_copy(deep=True)
    datasets, splits = [], []
    for each in recipe.datasets:
        dataset = planning.with_cell_classes(_opened(each, report))
        each.teaches = planning.taught_heads(dataset, each, method)
        datasets.append(dataset)
        splits.append(split(dataset.images, each, recipe.seed))
        report(f"  teaches {', '.join(each.teaches)}; {splits[-1].note}")
    card, defaults = planning.plan_card(recipe, datasets, start)
    _require_fitting(datasets, card)

    loaded = []
    card.training_data = list(start.training_data) if start else []
    for each, dataset, parts in zip(recipe.datasets, datasets, splits, strict=True):
        loaded.append(
            Examples(
                each, _examples(parts.training, card, each), _examples(parts.validation, card, each)
            )
        )
        card.training_data.append(planning.training_data(dataset, each, len(parts.training)))
        if not any(example.is_known.any() for example in loaded[-1].training):
            raise CellstrataError(
                f"{each.path} has no object to train on inside its boxes; draw the boxes around "
                "the labelled parts, or give them another role with --role."
            )
    examples = [example for each in loaded for example in each.training]
    card.grey = all(_is_grey(example) for example in examples) and not (
        start and not start.grey and start.classes == card.classes
    )
    report(
        f"Model: {card.size} {card.method} at {card.mpp:g} µm/px, "
        f"with the classes {', '.join(card.class_names)}"
    )
    crops = CropSettings(
        card,
        recipe.batch_size or defaults.batch_size,
        recipe.crop_size or defaults.crop_size,
        recipe.cells_per_batch,
    )
    # A trained network needs smaller steps, unless it has a whole new part to learn.
    is_tuning = start is not None and start.network_names == card.network_names
    rate = recipe.learning_rate or defaults.learning_rate / (4 if is_tuning else 1)
    return Prepared(Sampler(loaded, _clumps(examples, recipe, card, report)), crops, rate)


def _opened(recipe: DatasetRecipe, report: Report) -> Dataset:
    dataset = open_dataset(recipe, thinned)
    for line in describe(dataset, recipe.name, recipe.classes):
        report(line)
    require_known_classes(recipe, [dataset])
    images = []
    for each in dataset.images:
        checked_pixel_size(each.image, None, each.labels.mpp)
        if not recipe.whole:
            require_labelled_throughout(each)
        images.append(replace(each, labels=thinned(each.labels, len(dataset.images))))
    area = sum(each.labels.coverage.area * each.labels.mpp**2 for each in images)  # type: ignore[union-attr,operator]
    report(f"  {area / 1e6:.3g} mm² of labelled area is used")
    return replace(dataset, images=images)


def _require_fitting(datasets: list[Dataset], card: Card) -> None:
    pixels = sum(
        labels.coverage.area * min(1, 2 * labels.mpp / card.mpp) ** 2
        for dataset in datasets
        for labels in (each.labels for each in dataset.images)
        if labels.coverage and labels.mpp
    )
    if pixels > MAX_PIXELS:
        raise CellstrataError(
            f"The datasets have {pixels / 1e9:.1f} gigapixels, and training holds at most "
            f"{MAX_PIXELS / 1e9:g} in memory; leave some images out with `exclude`."
        )


def _examples(images: list[LabelledImage], card: Card, recipe: DatasetRecipe) -> list[Example]:
    teaches = frozenset(recipe.teaches or ())
    return [example for each in images for example in read_examples(each, card, teaches)]


def _is_grey(example: Example) -> bool:
    sample = example.pixels[::4, ::4]
    return bool((sample == sample[..., :1]).all())


def _clumps(examples: list[Example], recipe: Recipe, card: Card, report: Report) -> Clumps | None:
    with_cells = [each for each in examples if "cells" in each.teaches]
    if not with_cells or not recipe.clumps.share:
        return None
    cutouts = lone_cells(with_cells, card.grey)
    if len(cutouts) < MIN_LONE_CELLS:
        report(f"No synthetic clumps: {len(cutouts)} lone cells are too few")
        return None
    report(
        f"Synthetic clumps of {len(cutouts)} lone cells are {recipe.clumps.share:.0%} of the crops"
    )
    return Clumps(cutouts, recipe.clumps, with_cells[0].teaches)
