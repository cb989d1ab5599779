"""A saved network computes what the trained one does, whichever release saved it."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import cellstrata
from cellstrata.evaluation.matching import match
from cellstrata.methods.architecture import Architecture
from cellstrata.methods.strata.folding import Folded
from cellstrata.methods.strata.layer_network import EncoderDecoder
from cellstrata.methods.strata.maps import FLOW_GAIN, averaged_outputs, outputs_of
from cellstrata.methods.strata.network import PromptedMask, Strata
from cellstrata.models.card import read_card
from cellstrata.models.model import SHIPPED, OnnxModel
from cellstrata.training.saving import save_network
from cellstrata.training.weights import read_network

NUCLEI = SHIPPED / "nuclei"


@pytest.fixture(scope="module")
def network():
    return read_network(NUCLEI, read_card(NUCLEI))


def test_the_shipped_weights_are_those_of_the_shipped_network(network, micrograph, tmp_path):
    def kernels(folder):
        stored = map(numpy_helper.to_array, onnx.load(folder / "network.onnx").graph.initializer)
        return np.sort([np.abs(each.astype(int)).sum() for each in stored if each.ndim == 4])

    save_network(network, [{"pixels": micrograph[None, :96, :160].copy()}], tmp_path)
    # Rounded kernels do not depend on the samples. Their sums allow for the weights' 16 bits.
    assert len(kernels(tmp_path)) > 30
    assert kernels(tmp_path) == pytest.approx(kernels(NUCLEI), rel=3e-4, abs=5)


@pytest.mark.parametrize(
    ("make", "channels"), [(lambda: PromptedMask(False), 5), (lambda: EncoderDecoder(3, False), 3)]
)
@torch.no_grad()
def test_folding_changes_no_output(make, channels):
    torch.manual_seed(0)
    body, pixels = make(), torch.randint(0, 256, (2, 48, 80, channels), dtype=torch.uint8)
    body(pixels)  # so that the norms' statistics are not the neutral ones
    body.eval()
    torch.testing.assert_close(Folded(body)(pixels), body(pixels), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_8_bit_maps_are_near_the_trained_ones(network, micrograph):
    pixels = micrograph[:, :288].copy()
    foreground, flow, depth, types = network(torch.from_numpy(pixels[None]))
    trained = torch.cat([foreground, FLOW_GAIN * flow, depth], 1)[0].permute(1, 2, 0).numpy()
    saved = outputs_of(OnnxModel(NUCLEI).networks["network"], pixels)
    assert np.abs(saved.maps - trained)[trained[..., 0] > -2].mean(axis=0).max() < 0.25
    assert np.abs(saved.type_logits - types[0].numpy()).mean() < 0.25


@pytest.mark.filterwarnings("ignore")  # the exporter that format 1 was written with
def test_a_model_folder_of_format_1_runs_and_can_be_trained_on(network, micrograph, tmp_path):
    old = shutil.copytree(NUCLEI, tmp_path / "old")
    card = json.loads((old / "model.json").read_text())
    del (
        card["architecture"]["depths"],
        card["decoding"]["class_bias"],
        card["decoding"]["margin_px"],
    )
    (old / "model.json").write_text(json.dumps(card | {"format_version": 1}))
    names = ["foreground", "flow", "depth", "types"]
    torch.onnx.export(
        network,
        (torch.zeros(1, 32, 32, 3, dtype=torch.uint8),),
        old / "network.onnx",
        input_names=["pixels"],
        output_names=names,
        dynamic_axes={"pixels": [0, 1, 2]} | {name: [0, 2, 3] for name in names},
        dynamo=False,
    )
    found = (cellstrata.segment(micrograph, mpp=0.5, model=each) for each in (old, NUCLEI))
    outlines = (each.objects.geometry.to_numpy() for each in found)
    assert match(*outlines, 300, 320).panoptic_quality > 0.85

    save_network(
        Strata(4, Architecture().levels, False),
        [{"pixels": micrograph[None, :32, :32].copy()}],
        old,
    )
    assert [len(level.refine) for level in read_network(old, read_card(old)).decoder] == [2, 3, 1]


def test_averaging_puts_each_view_back_in_its_place():
    def slopes(batch):
        """A network that mirrors as a true one should: its flow runs up the first channel."""
        shade = batch[0, ..., 0].astype(np.float32)
        down, across = np.sign(np.gradient(shade))
        return np.dstack([shade, across, down, shade])[None], shade[None, None, ::4, ::4]

    y, x = np.mgrid[:96, :144]
    pixels = np.dstack([np.uint8(x + 100 - y)] * 3)
    maps, types = averaged_outputs(slopes, slopes, pixels)
    assert np.abs(maps[..., 0] - pixels[..., 0]).max() <= 1.5
    assert maps[8:-8, 8:-8, 1:3].mean(axis=(0, 1)).tolist() == [1, -1]
    assert types.mean() == pytest.approx(pixels.mean(), abs=1)  # or a class bias would weigh less
    assert np.corrcoef(types.ravel(), pixels[2::4, 2::4, 0].ravel())[0, 1] > 0.99
