"""From a recipe, its data and the starting model to the card of the model to train."""

from dataclasses import replace

import pandas as pd

from cellstrata.datasets.dataset import Dataset, LabelledImage
from cellstrata.errors import CellstrataError
from cellstrata.models.card import Card, ModelClass, TrainingData
from cellstrata.training.recipe import DatasetRecipe, Head, Recipe
from cellstrata.training.trainers import TRAINERS, Defaults

MAX_CLASSES = 100


def method_and_size(recipe: Recipe, start: Card | None) -> tuple[str, str]:
    method = recipe.method or (start.method if start else "strata")
    size = recipe.size or (start.size if start else "small")
    if start and (method, size) != (start.method, start.size):
        raise CellstrataError(
            f"{recipe.start} is a {start.size} {start.method} model, and cannot start a {size} "
            f"{method} one; leave out --from, or --method and --size."
        )
    if (size, "nucleus") not in TRAINERS[method].defaults:
        raise CellstrataError(f"The method {method} has no {size} size; leave out --size.")
    return method, size


def labelled_objects(dataset: Dataset) -> pd.DataFrame:
    columns = [
        each.labels.objects[["kind", "class"]].assign(is_outline=each.labels.objects.area > 0)
        for each in dataset.images
    ]
    return pd.concat(columns, ignore_index=True)


def with_cell_classes(dataset: Dataset) -> Dataset:
    """Where cells have several classes, their nuclei take them, since types are learnt there."""
    objects = labelled_objects(dataset)
    if objects["class"][objects["kind"] == "cell"].nunique() < 2:
        return dataset
    return replace(dataset, images=[_classed_by_cell(each) for each in dataset.images])


def _classed_by_cell(each: LabelledImage) -> LabelledImage:
    objects = each.labels.objects
    of_cell = objects["parent_id"].map(objects.set_index("id")["class"]).astype("string")
    objects = objects.assign(**{"class": of_cell.fillna(objects["class"])})
    return replace(each, labels=each.labels.changed(objects=objects))


def taught_heads(dataset: Dataset, recipe: DatasetRecipe, method: str) -> list[Head]:
    objects = labelled_objects(dataset)
    if not len(objects):
        raise CellstrataError(
            f"{recipe.path} labels no nuclei or cells, which is what {method} learns; "
            "if a class above has the wrong role, give --role CLASS=nucleus or CLASS=cell."
        )
    outlined = set(objects["kind"][objects["is_outline"]])
    if "nucleus" not in outlined and "cell" in outlined and TRAINERS[method].cells_need_nuclei:
        raise CellstrataError(
            f"{recipe.path} outlines cells but not their nuclei, which {method} starts from; "
            "outline them too, or give --method mask-rcnn, or --role CLASS=nucleus if they are."
        )
    possible: dict[Head, bool] = {
        "foreground": bool(outlined),
        "geometry": bool(outlined),
        "type": objects["class"].notna().any(),
        "cells": "cell" in outlined,
    }
    return [head for head, has in possible.items() if has and head in (recipe.teaches or [head])]


def plan_card(recipe: Recipe, datasets: list[Dataset], start: Card | None) -> tuple[Card, Defaults]:
    """The recipe's datasets must already say what they teach."""
    method, size = method_and_size(recipe, start)
    taught = {head for each in recipe.datasets for head in each.teaches or ()}
    if "foreground" not in taught and not (start and TRAINERS[method].cells_need_nuclei):
        raise CellstrataError(
            f"{recipe.datasets[0].path} has points but no outlines, and points teach types only; "
            "start from a strata model that outlines already, with --from nuclei."
        )
    had_cells = start is not None and "cell" in start.classes_by_role
    has_cells = "cells" in taught or (had_cells and TRAINERS[method].cells_need_nuclei)
    defaults = TRAINERS[method].defaults[size, "cell" if has_cells else "nucleus"]
    keeps_scale = start is not None and had_cells == has_cells
    terms = [recipe.terms or (start.terms if start else "")]
    terms += [each.teacher[1] for data in datasets for each in data.images if each.teacher]
    card = Card(
        name=recipe.name,
        description=recipe.description,
        method=method,
        size=size,  # type: ignore[arg-type]
        mpp=recipe.mpp or (start.mpp if start and keeps_scale else defaults.mpp),
        classes=_classes(recipe, datasets, start, method, has_cells),
        decoding=start.decoding if start else {},
        terms=" ".join(dict.fromkeys(filter(None, terms))),
        started_from=start.name if start else None,
    )
    return card, defaults


def _classes(
    recipe: Recipe, datasets: list[Dataset], start: Card | None, method: str, has_cells: bool
) -> list[ModelClass]:
    """The starting model's classes stay if the data brings no others."""
    typed = [
        labelled_objects(d)
        for d, r in zip(datasets, recipe.datasets, strict=True)
        if "type" in (r.teaches or ())
    ]
    roles = (
        ["nucleus", "cell"]
        if TRAINERS[method].cells_need_nuclei
        else ["cell" if has_cells else "nucleus"]
    )
    classes = []
    for role in roles[: 1 + has_cells]:
        found = sorted(
            {name for each in typed for name in each["class"][each["kind"] == role].dropna()}
        )
        if len(found) > MAX_CLASSES:
            raise CellstrataError(
                f"The labels have {len(found)} classes, over the limit of {MAX_CLASSES}; if these "
                "are the objects' numbers, give --values ids, or merge them with --class."
            )
        stated = recipe.classes if role == roles[0] else None
        if stated and (unknown := set(found) - set(stated)):
            raise CellstrataError(
                f"The labels have the class {min(unknown)!r}, which the recipe's `classes` lack; "
                "add it there, or rename or ignore it in its dataset's `classes`."
            )
        before = start.classes_by_role.get(role, []) if start else []
        # The types of tissue nuclei mean nothing in a smear.
        is_same_task = start is not None and ("cell" in start.classes_by_role) == has_cells
        kept = before if is_same_task and set(found) <= set(before) else []
        classes += [
            ModelClass.model_validate({"name": name, "role": role})
            for name in dict.fromkeys(stated or kept or found or [role])
        ]
    return classes


def training_data(dataset: Dataset, recipe: DatasetRecipe, images: int) -> TrainingData:
    teachers = sorted({each.teacher[0] for each in dataset.images if each.teacher})
    return TrainingData(
        name=recipe.name,
        images=images,
        teaches=list(recipe.teaches or ()),
        credit=recipe.credit or (f"model-labelled by {', '.join(teachers)}" if teachers else ""),
        terms=recipe.terms,
    )
