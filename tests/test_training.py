import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from PIL import Image
from safetensors.torch import load_file

import cellstrata
from cellstrata.formats.labels import read_labels
from cellstrata.methods.strata.network import Strata, losses
from cellstrata.metrics.matching import match
from cellstrata.models.model import SHIPPED, OnnxModel
from cellstrata.training import crops
from cellstrata.training.examples import load_examples
from cellstrata.training.recipe import read_recipe
from cellstrata.training.saving import save_network

RECIPE = """
name = "dots"
classes = ["small", "large"]
pretrained = false
steps = {steps}
batch_size = 4
crop_size = 64
checkpoint_every = {every}

[[datasets]]
name = "dots"
path = "dots"
mpp = 0.5
values = "classes"
teaches = ["foreground", "geometry", "type"]
classes = {{ 1 = "small", 2 = "large" }}
validation = ["c"]
"""


@pytest.fixture
def recipe(tmp_path):
    """Writes a dataset of dots, and gives a function that writes its recipe."""
    random = np.random.default_rng(0)
    for name in "abc":
        labels = np.zeros((128, 128), np.uint8)
        for place in np.mgrid[16:128:32, 16:128:32].reshape(2, -1).T:
            kind = int(random.integers(1, 3))
            cv2.circle(labels, (place + random.integers(-5, 5, 2)).tolist(), 1 + 4 * kind, kind, -1)
        pixels = np.uint8([(230, 180, 210), (60, 30, 110), (130, 90, 170)])[labels]
        for part, values in (("images", pixels), ("labels", labels)):
            (tmp_path / "dots" / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / "dots" / part / f"{name}.png")

    def write(steps=2, every=500, old="", new=""):
        (tmp_path / "recipe.toml").write_text(
            RECIPE.format(steps=steps, every=every).replace(old, new)
        )
        return tmp_path / "recipe.toml"

    return write


def batches_of(path):
    settings = read_recipe(path)
    return crops.Batches([load_examples(settings.datasets[0], settings.classes)], settings)


def test_a_trained_model_finds_and_types_what_it_was_taught(recipe, tmp_path):
    model = cellstrata.train(recipe(steps=200), tmp_path / "model")
    found = cellstrata.segment(tmp_path / "dots/images/c.png", model=model, mpp=0.5).objects
    truth = read_labels(tmp_path / "dots/labels/c.png", "classes").objects
    pairs = match(truth.geometry.to_numpy(), found.geometry.to_numpy(), 128, 128)
    assert pairs.panoptic_quality > 0.8
    is_small = truth["class"].to_numpy()[pairs.true] == "1"
    assert np.mean((found["class"].to_numpy()[pairs.predicted] == "small") == is_small) > 0.8
    assert OnnxModel(model).card.scores[0].value == pytest.approx(pairs.panoptic_quality, abs=0.01)


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(recipe, tmp_path):
    def stop(line):
        if line.startswith("step 2"):
            raise KeyboardInterrupt

    path = recipe(steps=4, every=2)
    with pytest.raises(KeyboardInterrupt):
        cellstrata.train(path, tmp_path / "stopped", report=stop)
    resumed, unbroken = (
        load_file(cellstrata.train(path, tmp_path / name) / "weights.safetensors")
        for name in ("stopped", "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken)


def test_a_dataset_teaches_only_the_heads_that_it_labels(recipe):
    for teaches, taught_maps, types_taught in (
        ('["type"]', [False] * 4, True),
        ('["foreground"]', [True, False, False, False], False),
        ('["foreground", "geometry"]', [True] * 4, False),
    ):
        batch = batches_of(recipe(old='["foreground", "geometry", "type"]', new=teaches))[0]
        maps = torch.zeros(4, 4, 64, 64, requires_grad=True)
        types = torch.zeros(4, 2, 16, 16, requires_grad=True)
        sum(
            losses(
                (*maps.split([1, 2, 1], 1), types), {k: torch.tensor(v) for k, v in batch.items()}
            ).values()
        ).backward()
        assert (maps.grad.abs().sum((0, 2, 3)) > 0).tolist() == taught_maps
        assert bool(types.grad.any()) == types_taught


def test_labels_stay_on_their_nuclei_in_a_warped_crop(recipe, monkeypatch):
    monkeypatch.setattr(crops, "ARTEFACTS", {})
    monkeypatch.setattr(crops, "IMMUNOSTAIN_CHANCE", 0)
    batch = batches_of(recipe())[3]
    for pixels, maps in zip(batch["pixels"], batch["maps"], strict=True):
        assert np.corrcoef(pixels[..., 0].ravel(), maps[0].ravel())[0, 1] < -0.9


@pytest.mark.parametrize("artefact", crops.ARTEFACTS)
def test_an_artefact_changes_the_crop_and_adds_no_nucleus(artefact, recipe, monkeypatch):
    batches = batches_of(recipe(old="batch_size = 4", new="batch_size = 1"))
    monkeypatch.setattr(crops, "ARTEFACTS", {})
    clean = batches[1]
    monkeypatch.setattr(crops, "ARTEFACTS", {artefact: 1})
    spoilt = batches[1]
    assert np.isfinite(spoilt["maps"]).all()
    assert (spoilt["maps"][0, 0] <= clean["maps"][0, 0]).all()
    assert np.abs(spoilt["pixels"] - clean["pixels"].astype(int)).max() > 30


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("batch_size", "batchsize", "batchsize"),
        ('2 = "large"', '2 = "huge"', "huge"),
        (', 2 = "large"', "", "class '2'"),
        ('path = "dots"', 'path = "spots"', "has no images"),
        ('["c"]', '["*"]', "no image left"),
        ('["c"]', '["d"]', "no image named d"),
    ],
)
def test_a_bad_recipe_is_refused_before_training(old, new, cause, recipe, tmp_path):
    with pytest.raises(cellstrata.CellstrataError, match=cause):
        cellstrata.train(recipe(old=old, new=new), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_labels_of_another_size_are_refused(recipe, tmp_path):
    Image.new("L", (64, 128)).save(tmp_path / "dots/labels/a.png")
    with pytest.raises(cellstrata.CellstrataError, match="another size"):
        cellstrata.train(recipe(), tmp_path / "model")


def test_a_folder_in_use_is_not_overwritten(recipe, tmp_path):
    with pytest.raises(cellstrata.CellstrataError, match="is not empty"):
        cellstrata.train(recipe(), tmp_path / "dots")


def test_the_shipped_weights_are_those_of_the_shipped_network(micrograph, tmp_path):
    def kernels(folder):
        stored = map(numpy_helper.to_array, onnx.load(folder / "network.onnx").graph.initializer)
        return np.sort([np.abs(each.astype(int)).sum() for each in stored if each.ndim == 4])

    network = Strata(4, pretrained=False).eval()
    network.load_state_dict(load_file(SHIPPED / "nuclei" / "weights.safetensors"))
    save_network(network, [micrograph[None, :96, :160].copy()], tmp_path)
    # Rounded kernels do not depend on the samples. Their sums allow for another PyTorch's ties.
    assert len(kernels(tmp_path)) > 30
    assert kernels(tmp_path) == pytest.approx(kernels(SHIPPED / "nuclei"), abs=5)
