"""A model's card, `model.json`: all that is needed to run it, and what it was trained on."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from cellstrata.errors import CellstrataError, reading
from cellstrata.methods.strata.decode import Decoding

FORMAT_VERSION = 1
CARD_FILE = "model.json"
NETWORK_FILE = "network.onnx"
WEIGHTS_FILE = "weights.safetensors"


class ModelClass(BaseModel):
    name: str
    role: Literal["nucleus"] = "nucleus"


class TrainingData(BaseModel):
    name: str
    images: int
    teaches: list[str]
    credit: str
    terms: str


class Score(BaseModel):
    data: str
    metric: str
    value: float


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format_version: int = FORMAT_VERSION
    name: str
    description: str = ""
    method: Literal["strata"] = "strata"
    mpp: PositiveFloat
    classes: list[ModelClass] = Field(min_length=1)
    decoding: Decoding = Decoding()
    terms: str = ""
    training_data: list[TrainingData] = []
    training_steps: int = 0
    scores: list[Score] = []

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.classes]


def read_card(folder: Path) -> Card:
    path = folder / CARD_FILE
    with reading(path, "a model card", "copy or train the model again"):
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise CellstrataError(f"{folder} is from a newer cellstrata; upgrade to run it.")
        return Card.model_validate(fields)
