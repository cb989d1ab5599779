"""Store a network twice: as weights to train on, and in 8 bits for ONNX Runtime."""

import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from safetensors.torch import save

from cellstrata.files import replacing
from cellstrata.geometry import Array
from cellstrata.methods.strata.network import OUTPUT_NAMES, Strata
from cellstrata.models.card import NETWORK_FILE, WEIGHTS_FILE


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: list[Array]) -> None:
        self._feeds = ({"pixels": batch} for batch in batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def save_network(network: Strata, samples: list[Array], folder: Path) -> None:
    """`samples` are batches of training crops, which set the range of each 8-bit activation."""
    with replacing(folder / WEIGHTS_FILE) as partial:
        partial.write_bytes(save({k: v.contiguous() for k, v in network.state_dict().items()}))
    with tempfile.TemporaryDirectory() as scratch:
        exact, prepared, rounded = (Path(scratch, f"{number}.onnx") for number in range(3))
        _export(network, exact)
        quantization.quant_pre_process(exact, prepared, skip_symbolic_shape=True)
        # Scaling the input stays in floats, so that the pixels are rounded once and losslessly.
        nodes = onnx.load(prepared).graph.node
        scaling = [node.name for node in nodes if node.op_type in ("Sub", "Div")]
        quantization.quantize_static(
            prepared,
            rounded,
            _Samples(samples),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Full 8-bit weights overflow on x86 processors without VNNI.
            reduce_range=True,
            nodes_to_exclude=scaling,
        )
        with replacing(folder / NETWORK_FILE) as partial:
            partial.write_bytes(rounded.read_bytes())


def _export(network: Strata, path: Path) -> None:
    # The newer exporter records source paths in the file, and takes many times as long.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(1, 64, 64, 3, dtype=torch.uint8),),
            str(path),
            input_names=["pixels"],
            output_names=OUTPUT_NAMES,
            dynamic_axes={"pixels": [0, 1, 2]} | {name: [0, 2, 3] for name in OUTPUT_NAMES},
            opset_version=17,
            dynamo=False,
        )
