import os

import numpy as np

from cellstrata.methods.strata.classifier import Classifier, object_logits
from cellstrata.teaching import store
from cellstrata.teaching.fitting import fit_objects
from cellstrata.teaching.scoring import Course, Samples


def test_a_cell_and_its_nuclei_share_their_mean():
    two = Classifier(classes=["a", "b"], bias=[0, 0], weights=[[1, 0, 0, 0], [-1, 0, 0, 0]])
    logits = object_logits(two, np.array([[2], [4], [90], [7]], np.uint8), np.array([2, 2, -1, -1]))
    assert logits[:, 0].tolist() == [3, 3, 3, 7]


def test_the_examples_decide_which_group_of_features_counts():
    random, labels = np.random.default_rng(0), np.arange(2030) % 2
    rows = random.normal(size=(2030, 202))
    rows[:, :2] += 3 * labels[:, None]
    classifier = fit_objects(rows[:30], labels[:30], ["a", "b"], [2, 100, 100])
    assert (classifier.logits(rows[30:]).argmax(axis=1) == labels[30:]).mean() > 0.95


def test_the_score_is_not_raised_by_what_tells_images_apart():
    random, images = np.random.default_rng(0), np.arange(400) // 10
    rows = random.normal(size=(40, 60))[images] + 0.1 * random.normal(size=(400, 60))
    samples = Samples(rows, np.array(["a", "b"], object)[images % 2], images, np.arange(400))
    course = Course("cell classes", lambda *given: fit_objects(*given, [60]), samples)
    assert course.cross_validate().balanced_accuracy < 0.75


def test_the_cache_mends_itself_and_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLSTRATA_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "MAX_BYTES", 12_000)
    store.recall(("old",), lambda: {"values": np.zeros(1000)})
    (old,) = store.cache_folder().iterdir()
    old.write_bytes(old.read_bytes()[:-9])
    assert store.recall(("old",), lambda: {"values": np.ones(1000)})["values"].all()
    os.utime(old, (0, 0))
    store.recall(("new",), lambda: {"values": np.ones(1000)})
    store.trim_cache()
    assert not old.exists()
    assert store.recall(("new",), dict)["values"].all()
