"""The prompted network of the cell model, with NuClick's loss."""

from torch import Tensor
from torch.nn import functional

from cellstrata.methods.decoder import MAIN_NETWORK
from cellstrata.methods.strata.network import PromptedMask
from cellstrata.methods.trainable import Batch, Graph, Trainable

TARGET_WEIGHT, NEIGHBOUR_WEIGHT = 2, 4


class NuClick(PromptedMask, Trainable):
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits, wanted = self(batch["prompts"])[:, 0].float(), batch["own"]
        found = logits.sigmoid()
        dice = (2 * (found * wanted).sum((1, 2)) + 1) / ((found + wanted).sum((1, 2)) + 1)
        weights = 1 + (TARGET_WEIGHT - 1) * wanted
        weights = weights + (NEIGHBOUR_WEIGHT - 1) * batch["others"] * (1 - wanted)
        return {
            "Dice": 1 - dice.mean(),
            "cross-entropy": functional.binary_cross_entropy_with_logits(logits, wanted, weights),
        }

    def graphs(self) -> dict[str, Graph]:
        return {MAIN_NETWORK: self.graph()}

    def class_layers(self) -> dict[str, tuple[str, int]]:
        return {}
