"""The layer that a nucleus lies in counts towards its type."""

import numpy as np
import pandas as pd
from pydantic import Field

from cellstrata.geometry import Array, centres
from cellstrata.methods.decoder import PROBABILITY, DecodingSettings, Setup
from cellstrata.methods.strata.staging import Findings, Stage

# Layers' logits count this many times, or a faint chance of epithelium would undo stroma's bias.
SHARPNESS = 3


class TypeSettings(DecodingSettings):
    bias_by_layer: dict[str, dict[str, float]] = Field(default_factory=dict)
    """For a layer, what it adds to the logit of each type."""


def map_places(found: Findings) -> tuple[Array, Array]:
    """The row and the column of the layers' map under each object's centroid."""
    assert found.layers is not None
    places = centres(found.objects.geometry.to_numpy())[:, ::-1] // found.layer_stride
    rows, columns = places.astype(int).clip(0, np.subtract(found.layers.shape, 1)).T
    return rows, columns


def run(found: Findings, setup: Setup[TypeSettings]) -> None:
    """The factors are averaged over the layers. With their logarithms averaged, a slight chance
    of stroma would make lymphocytes of the basal cells beside it."""
    assert found.layer_logits is not None
    types, biases = setup.classes["nucleus"], setup.settings.bias_by_layer
    columns = [PROBABILITY + name for name in types]
    logits = SHARPNESS * found.layer_logits[:, *map_places(found)].T.astype(float)
    chances = np.exp(logits - logits.max(axis=1, keepdims=True))
    table = [[biases.get(at, {}).get(name, 0) for name in types] for at in setup.classes["region"]]
    factors = np.exp([[0] * len(types), *table])  # the first layer is glass
    odds = found.objects[columns].to_numpy() * (chances @ factors)
    shares = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
    found.objects[columns] = shares
    found.objects["class"] = pd.array(types, "string").take(shares.argmax(axis=1))


STAGE = Stage(run, ("nucleus", "region"), TypeSettings)
