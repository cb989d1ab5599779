"""Train a model from a recipe."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from cellstrata.errors import CellstrataError, writing
from cellstrata.training.recipe import read_recipe


def train(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    report: Callable[[str], None] = lambda line: None,
) -> Path:
    """Train the model that a recipe describes into the folder `out`, or go on with it.

    `report` is given a line of text for each dataset and each checkpoint.
    """
    settings = read_recipe(Path(recipe))
    if missing := [
        name for name in ("torch", "timm", "onnx", "safetensors") if not find_spec(name)
    ]:
        raise CellstrataError(
            f"Training needs {', '.join(missing)}; install cellstrata with its `train` extra."
        )
    from cellstrata.training.run import train_model

    with writing(Path(out)):
        train_model(settings, Path(out), report)
    return Path(out)
