"""The methods, as training needs them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from numpy.random import Generator

from cellstrata.geometry import Array
from cellstrata.methods.mask_rcnn.network import SIZES, MaskRcnn
from cellstrata.methods.strata.network import Strata
from cellstrata.methods.trainable import Trainable
from cellstrata.models.card import Card
from cellstrata.training.detector_batches import DetectorBatches
from cellstrata.training.sampling import CropSettings, Sampler
from cellstrata.training.strata_batches import StrataBatches

MakeBatch = Callable[[Generator], dict[str, Array]]


class Defaults(NamedTuple):
    mpp: float
    batch_size: int
    crop_size: int
    learning_rate: float


class Trainer(NamedTuple):
    network: Callable[[Card, bool], Trainable]
    """From the card, and whether the encoder is pretrained."""
    batches: Callable[[Sampler, CropSettings], MakeBatch]
    defaults: Mapping[tuple[str, str], Defaults]
    """By size, and by whether the model finds cells or only nuclei."""
    candidates: Mapping[str, tuple[float, ...]]
    """The decoding settings to tune on validation."""
    cells_need_nuclei: bool


TRAINERS = {
    "strata": Trainer(
        lambda card, pretrained: Strata(
            len(card.learnt_classes), pretrained, "cell" in card.classes_by_role
        ),
        StrataBatches,
        {
            ("small", "nucleus"): Defaults(0.5, 16, 128, 4e-3),
            ("small", "cell"): Defaults(0.7, 6, 128, 4e-3),
        },
        {
            "min_score": (0.25, 0.3, 0.35, 0.4, 0.45, 0.5),
            "foreground": (0.4, 0.45, 0.5, 0.55),
            "parting_px": (1.5, 2.0, 2.5, 3.0),
            "min_cell_score": (0.5, 0.6, 0.7, 0.8),
            "same_cell_iou": (0.75, 0.8, 0.85, 0.9),
        },
        cells_need_nuclei=True,
    ),
    "mask-rcnn": Trainer(
        lambda card, pretrained: MaskRcnn(len(card.learnt_classes), SIZES[card.size], pretrained),
        DetectorBatches,
        {
            ("small", "cell"): Defaults(1.0, 4, 192, 2e-3),
            ("small", "nucleus"): Defaults(0.25, 4, 192, 2e-3),
            ("paper", "cell"): Defaults(0.5, 8, 512, 5e-4),
            ("paper", "nucleus"): Defaults(0.25, 8, 512, 5e-4),
        },
        {
            "min_score": (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95),
            "mask": (0.4, 0.5, 0.6),
            "min_area_um2": (0, 5, 50, 100, 200, 400),
        },
        cells_need_nuclei=False,
    ),
}
