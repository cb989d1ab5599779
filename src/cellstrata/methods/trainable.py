"""What the training loop needs of a method's network."""

from typing import NamedTuple

from torch import Tensor, nn

Batch = dict[str, Tensor]


class Graph(NamedTuple):
    """A module that is saved for ONNX Runtime. It takes 8-bit images of shape (N, H, W, C)."""

    module: nn.Module
    outputs: dict[str, list[int]]
    """Each one's name, and its axes whose length varies."""
    input_key: str
    """The entry of a training batch that it is fed."""
    eight_bit: bool


class Trainable(nn.Module):
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The terms to add up."""
        raise NotImplementedError

    def graphs(self) -> dict[str, Graph]:
        raise NotImplementedError

    def class_layers(self) -> dict[str, tuple[str, int]]:
        """Layers with a block of outputs for each class of `objects` or of `region`, and how
        many blocks come before those."""
        raise NotImplementedError

    def encoder_parts(self) -> list[nn.Module]:
        """What stays as it is in the first of two phases."""
        return []
