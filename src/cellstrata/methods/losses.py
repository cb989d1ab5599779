"""The loss of a map of classes."""

import torch
from torch import Tensor
from torch.nn import functional

from cellstrata.methods.decoder import UNKNOWN


def class_losses(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Cross-entropy, and the Dice loss summed over the classes, on the pixels that are known."""
    known = (classes != UNKNOWN)[:, None]
    logs = functional.log_softmax(logits.float().contiguous(), dim=1)
    wanted = classes[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    found = logs.exp() * known
    dice = (2 * (found * wanted).sum((0, 2, 3)) + 1e-3) / (
        found.sum((0, 2, 3)) + wanted.sum((0, 2, 3)) + 1e-3
    )
    return -(logs * wanted).sum() / known.sum().clamp(min=1), (1 - dice).sum()
