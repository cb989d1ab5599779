"""A run of training: what it learns, what it keeps, and how it resumes."""

import json
import signal
import subprocess
import sys

import pytest
import torch
from helpers import COMMAND, batches_of, run_here
from PIL import Image
from safetensors.torch import load_file
from training_sets import from_nuclei

import cellstrata
from cellstrata.methods.architecture import Architecture
from cellstrata.methods.strata.network import Strata
from cellstrata.models.card import read_card
from cellstrata.models.model import SHIPPED
from cellstrata.training.fit import best, loop
from cellstrata.training.fit.best import Best
from cellstrata.training.fit.optimiser import Schedule
from cellstrata.training.fit.validation import Validation
from cellstrata.training.saving import copy_model


def test_a_trained_model_finds_and_types_what_it_was_taught(recipe, tmp_path):
    model = cellstrata.train(recipe(steps=100), tmp_path / "model")
    for image in (tmp_path / "dots/images").iterdir():
        cellstrata.segment(image, tmp_path / "out", model=model, mpp=0.5)
    scores = cellstrata.evaluate(
        tmp_path / "dots", tmp_path / "out", classes={"1": "small", "2": "large"}
    )
    assert scores.images[2]["pq"] > 0.8
    assert min(scores.summary["f_c"].values()) > 0.7
    assert read_card(model).scores[0].value == pytest.approx(scores.images[2]["pq"], abs=0.01)
    left = {path.name for path in (model / "training").glob("[!.]*")}
    assert left == {"samples.png", "predictions.png", "curves.png", "history.csv", "recipe.json"}


def test_a_run_that_only_harms_keeps_the_starting_model(results, tmp_path):
    lines = []
    model = cellstrata.train(
        from_nuclei(results, learning_rate=0.3), tmp_path / "model", report=lines.append
    )
    assert "Kept the starting model" in lines[-1]
    assert (model / "network.onnx").read_bytes() == (SHIPPED / "nuclei/network.onnx").read_bytes()
    card = read_card(model)
    assert card.terms == read_card(SHIPPED / "nuclei").terms
    assert card.training_data[-1].credit == "model-labelled by nuclei"


@pytest.mark.parametrize(
    ("tried", "kept"),
    [((0.55, 0.55), 0.5), ((0.52, 0.57), 0.57), ((0.6, 0.65), 0.6), ((0.6, 0.67), 0.67)],
)
def test_a_gain_within_chance_is_not_taken(tried, kept, results, tmp_path, monkeypatch):
    # The start, halfway, the whole way. One image is held out, so the margin is 0.06.
    scores = iter([0.5, *tried])
    monkeypatch.setattr(Validation, "scores", lambda *_: {("out", "PQ"): next(scores)})
    monkeypatch.setattr(Best, "tune", lambda *_: {})
    # The scores are given, so any network will do.
    card = read_card(SHIPPED / "nuclei")
    monkeypatch.setattr(best, "save_network", lambda *args: copy_model(card, args[3], args[2]))
    monkeypatch.setattr("cellstrata.training.fit.run.save_history", lambda *_: None)
    model = cellstrata.train(from_nuclei(results), tmp_path / "model")
    assert read_card(model).scores[0].value == kept


def test_new_classes_replace_the_old_and_a_finished_model_stays(recipe, tmp_path):
    path = from_nuclei(tmp_path / "dots")
    options = {"classes": {"1": "Inflammatory", "2": "new"}}
    model = cellstrata.train(path, tmp_path / "model", **options)
    assert read_card(model).class_names == ["Inflammatory", "new"]
    old, new = (
        load_file(each / "weights.safetensors")["type_head.weight"]
        for each in (SHIPPED / "nuclei", model)
    )
    torch.testing.assert_close(new[0], old[1], atol=0.01, rtol=0, check_dtype=False)

    stored = {path: path.read_bytes() for path in model.glob("*.*")}
    cellstrata.train(path, model, **options)
    with pytest.raises(cellstrata.CellstrataError, match="other settings"):
        cellstrata.train(path, model, minutes=1, **options)
    Image.new("L", (128, 128)).save(tmp_path / "dots/labels/a.png")
    with pytest.raises(cellstrata.CellstrataError, match="other data"):
        cellstrata.train(path, model, **options)
    assert stored == {path: path.read_bytes() for path in model.glob("*.*")}


def test_a_killed_script_goes_on_as_a_command_within_its_minutes(recipe, tmp_path):
    """The script has no `__main__` guard, and must not be run again by a loader."""
    (tmp_path / "script.py").write_text(
        "import cellstrata\nprint('ran')\n"
        f"cellstrata.train({str(recipe(every=3))!r}, 'model', minutes=0.05, report=print)\n"
    )
    command, pipe = [sys.executable, "-u", "script.py"], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdout=pipe, stderr=pipe, text=True) as process:
        assert any(line.startswith("step 3") for line in process.stdout)
        process.send_signal(signal.SIGKILL)
        assert "ran" not in process.stderr.read().split()
    done = run_here("train", recipe(), "-o", tmp_path / "model", "--minutes", "0.05")
    assert "Resuming from step 3" in done.stderr.splitlines()
    assert json.loads((tmp_path / "model/training/recipe.json").read_text())["finished"]


def test_the_command_says_no_more_after_its_last_line(recipe, tmp_path):
    command = [COMMAND, "train", recipe(steps=1), "-o", tmp_path / "model"]
    said = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert said.splitlines()[-1].startswith("The model is in")


def test_a_step_in_mixed_precision_moves_every_weight(recipe, monkeypatch):
    monkeypatch.setattr(loop, "half_precision", lambda device: torch.bfloat16)
    network = Strata(2, Architecture().levels, pretrained=False)
    before = [each.clone() for each in network.parameters()]
    run = loop.Loop(network, batches_of(recipe()), Schedule(1e-3), loop.Budget(steps=1))
    assert len(list(run.steps())) == 1
    assert sum(run.take_losses().values()) > 0
    assert not any(map(torch.equal, before, network.parameters()))


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(recipe, tmp_path):
    def stop(line):
        if line.startswith("step 2"):
            raise KeyboardInterrupt

    path = recipe(steps=4, every=2, old="batch_size = 4", new="batch_size = 2")
    with pytest.raises(KeyboardInterrupt):
        cellstrata.train(path, tmp_path / "stopped", report=stop)
    resumed, unbroken = (
        load_file(cellstrata.train(path, tmp_path / name) / "weights.safetensors")
        for name in ("stopped", "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken)


LOADING = """
import itertools, numpy, operator
from cellstrata.training.fit.loader import Batches, load_batches
batches = Batches(operator.methodcaller("choice", numpy.arange(10**5)), 0)
print(list(itertools.islice(load_batches(batches, 3, 2), 5)) == [batches[n] for n in range(3, 8)])
"""


def test_loaders_give_each_steps_own_batch_also_in_a_notebook():
    assert subprocess.check_output([sys.executable, "-"], input=LOADING, text=True) == "True\n"


def test_new_classes_that_are_not_learnt_yet_are_no_success(recipe, tmp_path):
    lines, path = [], from_nuclei(tmp_path / "dots", learning_rate=1e-9)
    with pytest.raises(cellstrata.CellstrataError, match="has not learnt the new classes"):
        cellstrata.train(path, tmp_path / "model", report=lines.append)
    assert not any("starting model" in line for line in lines)
    with pytest.raises(cellstrata.CellstrataError, match="is not a model"):
        cellstrata.segment(tmp_path / "dots/images/a.png", mpp=0.5, model=tmp_path / "model")
