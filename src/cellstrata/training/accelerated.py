"""Run a model's float weights on a GPU, through PyTorch."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch

from cellstrata.geometry import Array
from cellstrata.methods.decoder import Network
from cellstrata.methods.trainable import Graph
from cellstrata.models.card import Card
from cellstrata.training.weights import read_network


def present_gpus() -> list[str]:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [name for name, is_present in present.items() if is_present]


class TorchNetwork:
    def __init__(self, graph: Graph, device: str, lock: threading.Lock) -> None:
        self._module, self._device, self._lock = graph.module, device, lock
        # In half precision, a box's corner far into a block would be off by a pixel or two.
        self._is_half = "boxes" not in graph.outputs

    @torch.inference_mode()
    def __call__(self, batch: Array) -> Sequence[Array]:
        pixels = torch.tensor(batch, device=self._device)
        # The lock is free once the work is queued, so the next block queues behind this one.
        with self._lock, torch.autocast(self._device, torch.float16, enabled=self._is_half):
            outputs = self._module(pixels)
        fetched = (each.cpu() for each in ([outputs] if torch.is_tensor(outputs) else outputs))
        return [
            (each.float() if each.is_floating_point() else each).contiguous().numpy()
            for each in fetched
        ]


def networks_on(device: str, folder: Path, card: Card) -> dict[str, Network]:
    network = cast(Any, read_network(folder, card)).to(device, memory_format=torch.channels_last)
    lock = threading.Lock()
    return {name: TorchNetwork(graph, device, lock) for name, graph in network.graphs().items()}
