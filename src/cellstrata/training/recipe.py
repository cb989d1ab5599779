"""A recipe: the datasets, what each one labels, and the training settings."""

import tomllib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from cellstrata.errors import reading
from cellstrata.formats.label_image import LabelValues

Head = Literal["foreground", "geometry", "type"]


class DatasetRecipe(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    path: Path
    mpp: PositiveFloat
    mpp_of: dict[str, PositiveFloat] = {}
    values: LabelValues = "ids"
    teaches: list[Head] = ["foreground", "geometry"]
    classes: dict[str, str] = {}
    share: PositiveFloat = 1.0
    validation: list[str] = []
    exclude: list[str] = []
    credit: str = ""
    terms: str = ""


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    description: str = ""
    terms: str = ""
    method: Literal["strata"] = "strata"
    mpp: PositiveFloat = 0.5
    classes: list[str] = Field(min_length=1)
    pretrained: bool = True
    steps: PositiveInt
    batch_size: PositiveInt = 16
    crop_size: int = Field(128, gt=0, multiple_of=16)
    learning_rate: PositiveFloat = 4e-3
    checkpoint_every: PositiveInt = 500
    seed: int = Field(0, ge=0)
    datasets: list[DatasetRecipe] = Field(min_length=1)

    @model_validator(mode="after")
    def _classes_are_known(self) -> Self:
        for dataset in self.datasets:
            if unknown := set(dataset.classes.values()) - set(self.classes):
                raise ValueError(f"{dataset.name} maps to {sorted(unknown)}, which are not classes")
        return self


def read_recipe(path: Path) -> Recipe:
    """Dataset paths count from the recipe's folder."""
    with reading(path, "a recipe", "docs/training.md lists the keys"):
        recipe = Recipe.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    for dataset in recipe.datasets:
        dataset.path = path.parent / dataset.path
    return recipe
