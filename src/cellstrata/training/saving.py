"""Store a network twice: as weights to train on, and for ONNX Runtime."""

import copy
import shutil
import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from safetensors.torch import save

from cellstrata.files import replacing
from cellstrata.geometry import Array
from cellstrata.methods.trainable import Graph, Trainable
from cellstrata.models.card import CARD_FILE, WEIGHTS_FILE, Card, network_file


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: list[Array]) -> None:
        self._feeds = ({"pixels": batch} for batch in batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def save_network(
    network: Trainable, samples: list[dict[str, Array]], folder: Path, start: Path | None = None
) -> None:
    """`samples` are training batches, which set the range of each 8-bit activation.

    A part that they do not feed was not trained, and is that of the model in `start`.
    """
    network = copy.deepcopy(network).cpu().eval()
    (folder / WEIGHTS_FILE).write_bytes(
        save({k: v.contiguous() for k, v in network.state_dict().items()})
    )
    for name, graph in network.graphs().items():
        if start and graph.input_key not in samples[0]:
            shutil.copyfile(start / network_file(name), folder / network_file(name))
            continue
        inputs = [batch[graph.input_key] for batch in samples]
        _export(graph, inputs[0][:1], folder / network_file(name))
        if graph.eight_bit:
            _quantise(folder / network_file(name), inputs)


def save_card(card: Card, folder: Path) -> None:
    with replacing(folder / CARD_FILE) as partial:
        partial.write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")


def copy_model(card: Card, source: Path, folder: Path) -> None:
    """The card comes last, so that a first copy is whole once it is a model."""
    for name in (WEIGHTS_FILE, *map(network_file, card.network_names)):
        with replacing(folder / name) as partial:
            partial.write_bytes((source / name).read_bytes())
    save_card(card, folder)


def _export(graph: Graph, sample: Array, path: Path) -> None:
    # The newer exporter records source paths in the file, is slow, and fails on suppression.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            graph.module,
            (torch.from_numpy(sample),),
            str(path),
            input_names=["pixels"],
            output_names=list(graph.outputs),
            dynamic_axes={"pixels": [0, 1, 2]} | graph.outputs,
            opset_version=17,
            dynamo=False,
        )


def _quantise(path: Path, inputs: list[Array]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch, "prepared.onnx")
        quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
        # Scaling the input stays in floats, so that the pixels are rounded once and losslessly.
        nodes = onnx.load(prepared).graph.node
        quantization.quantize_static(
            prepared,
            path,
            _Samples(inputs),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Full 8-bit weights overflow on x86 processors without VNNI.
            reduce_range=True,
            nodes_to_exclude=[node.name for node in nodes if node.op_type in ("Sub", "Div")],
        )
