import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import centres, run_here, write_features
from PIL import Image
from typer.testing import CliRunner

import cellstrata
from cellstrata.cli import app
from cellstrata.drawing.palette import class_colour
from cellstrata.errors import CellstrataError
from cellstrata.geometry import Box, covered_mask, label_image
from cellstrata.methods.strata import features
from cellstrata.methods.strata.classifier import Classifier
from cellstrata.models.card import SHIPPED, part_folders, read_card
from cellstrata.models.model import OnnxModel, OnnxNetwork
from cellstrata.results.corrections import Corrections, Row
from cellstrata.segmentation import object_table, region_table
from cellstrata.slides.slide import open_slide
from cellstrata.teaching.base_model import Base
from cellstrata.teaching.examples import Examples
from cellstrata.teaching.reader import FeatureReader
from cellstrata.teaching.sampling import patch_jobs
from cellstrata.teaching.teacher import Teacher

SIDE, BORDER = 192, 96
COLOURS = {"blue": (70, 50, 130), "brown": (110, 60, 30)}


def draw_tissue(path, seed):
    """Blue and brown nuclei, on a pink left half and a streaked violet right one."""
    random = np.random.default_rng(seed)
    pixels = np.full((SIDE, SIDE, 3), (232, 165, 200), np.uint8)
    pixels[:, BORDER:] = 190, 170, 220
    pixels[::6, BORDER:] = 170, 140, 205
    places = np.mgrid[16:SIDE:32, 16:SIDE:32].reshape(2, -1).T + random.integers(-4, 5, (36, 2))
    names = random.permutation([*COLOURS] * 18)
    for place, name in zip(places.tolist(), names, strict=True):
        cv2.ellipse(pixels, place, (8, 6), random.uniform(0, 180), 0, 360, COLOURS[name], -1)
    noisy = cv2.GaussianBlur(pixels + random.normal(0, 16, pixels.shape), (0, 0), 0.8)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path)
    return pd.DataFrame({"x": places[:, 0], "y": places[:, 1], "class": names})


def points_of(truth, count):
    rows = truth.groupby("class").head(count).itertuples(index=False)
    return [(shapely.Point(x, y), name) for x, y, name in rows]


PINNED = "5a754f4c356565651514146565654141416565656060608b8b8b09090a313132313131171717"
PINNED_PLACE = [88.95, 33.85, 8, 43.25, 19.5, 0.35]
STROKES = [
    (shapely.LineString([(30, 20), (60, 170)]), "pink"),
    (shapely.box(125, 30, 175, 160), "violet"),
]


def true_classes(found, truth):
    offsets = centres(found)[:, None] - truth[["x", "y"]].to_numpy()
    return truth["class"].to_numpy()[np.hypot(*offsets.T).argmin(axis=0)]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two marked images, the model that they teach, and a third with its result of `nuclei`."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "examples").mkdir()
    for seed in range(2):
        truth = draw_tissue(folder / "examples" / f"{seed}.png", seed)
        write_features(folder / "examples" / f"{seed}.geojson", *points_of(truth, 5), *STROKES)
    lesson = cellstrata.teach(folder / "examples", folder / "model", mpp=0.5)
    truth = draw_tissue(folder / "new.png", 2)
    cellstrata.segment(folder / "new.png", folder / "out", mpp=0.5)
    return folder, lesson, truth


@pytest.fixture(scope="module")
def segmented(lab):
    return cellstrata.segment(
        lab[0] / "new.png", lab[0] / "taught", mpp=0.5, model=lab[0] / "model"
    )


@pytest.fixture
def result(lab, tmp_path):
    return shutil.copytree(lab[0] / "out" / "new", tmp_path / "out" / "new")


@pytest.fixture
def examples(lab, tmp_path):
    return shutil.copytree(lab[0] / "examples", tmp_path / "examples")


@pytest.fixture
def no_network(monkeypatch):
    def refuse():
        monkeypatch.setattr(OnnxNetwork, "__call__", lambda *_: pytest.fail("a network ran"))

    return refuse


def test_a_taught_model_gives_its_classes_and_layers_to_a_new_image(lab, segmented):
    objects = segmented.objects
    assert len(objects) > 25
    assert (objects["class"] == true_classes(segmented, lab[2])).mean() > 0.9
    assert list(objects.filter(like="p_")) == ["p_blue", "p_brown"]
    pink = segmented.regions[segmented.regions["class"] == "pink"].union_all()
    assert (covered_mask(pink, SIDE, SIDE) == (np.arange(SIDE) < BORDER)).mean() > 0.85
    assert set(objects["layer"]) == {"pink", "violet"}
    assert objects.geometry.equals(cellstrata.load(lab[0] / "out" / "new").objects.geometry)


def test_the_lesson_is_scored_on_whole_images_and_lists_unmarked_objects(lab):
    folder, lesson, _ = lab
    cells, layers = lesson.scores
    assert (cells.held_out, layers.held_out) == ("images", "images")
    assert cells.confusions.to_numpy().sum() == cells.marks.sum() > 15
    assert layers.marks.to_dict() == {"pink": 2, "violet": 2}
    assert read_card(folder / "model").scores[0].value == cells.balanced_accuracy > 0.8
    listed = pd.read_csv(folder / "model" / "least-certain.csv")
    assert listed["doubt"].is_monotonic_decreasing
    assert 30 < len(listed) <= 72 - cells.marks.sum()


def test_a_lesson_shows_in_view_what_its_model_will_give(lab, segmented):
    with open_slide(lab[0] / "new.png", 0.5) as slide:
        shown = lab[1].classify(slide, segmented.objects)
        regions = lab[1].regions(slide, Box(0, 0, SIDE, SIDE))
        assert lab[1].classify(slide, object_table()).empty
    np.testing.assert_allclose(shown["p_blue"], segmented.objects["p_blue"], atol=0.02)
    for name in ("pink", "violet"):
        one, other = (
            each[each["class"] == name].union_all() for each in (regions, segmented.regions)
        )
        assert (one ^ other).area < 0.05 * one.area


def test_a_taught_model_depends_on_no_shipped_file(lab):
    folder = lab[0] / "model"
    assert part_folders(folder) == [folder]
    assert {path.parent for path in Base(folder).paths.values()} == {folder}
    assert {path.suffix for path in folder.iterdir()} == {".json", ".onnx", ".csv"}
    with pytest.raises(CellstrataError, match="no accurate mode"):
        OnnxModel(folder, accurate=True)


def test_the_features_of_taught_models_never_change():
    """A change here would change the results of the models that users have taught."""
    ramp = np.arange(32 * 32 * 3).reshape(32, 32, 3) // 13 % 200
    maps = {
        "colour": features.FeatureMap(ramp.astype(np.uint8), 2, (0, 0)),
        "tissue": features.FeatureMap(ramp.astype(np.float32)[:4, :4] / 20, 16, (0, 0)),
    } | features.nucleus_maps("network", [ramp.astype(np.uint8)] * 3, (-16, 0))
    outline = shapely.Polygon([(20, 20), (40, 26), (38, 36), (28, 30), (22, 32)])
    (row,) = features.object_features(features.fit_ellipses(np.array([outline])), maps, 0.5)
    np.testing.assert_allclose(row, list(bytes.fromhex(PINNED)), atol=1)
    places, sizes = features.place_features(maps)
    assert sizes == [6, 3, 3, 3, 3]
    np.testing.assert_allclose(places.values[1, 2, ::3], PINNED_PLACE, atol=0.1)


def test_classify_agrees_with_segment_and_leaves_the_outlines(lab, segmented, result):
    before = (result / "objects.parquet").read_bytes()
    cellstrata.measure(result)
    classified = cellstrata.classify(result, lab[0] / "model")
    assert (result / "objects.parquet").read_bytes() == before
    assert list(classified.objects.filter(like="p_")) == ["p_blue", "p_brown"]
    np.testing.assert_allclose(classified.objects["p_blue"], segmented.objects["p_blue"], atol=0.02)
    assert classified.saved_measures() is None
    (row,) = cellstrata.measure(result).to_dict("records")
    assert row["model"] == "nuclei, classified with model"
    assert row["count.nucleus.blue"] == (classified.objects["class"] == "blue").sum()
    assert "count.nucleus.epithelial" not in row


def test_classify_draws_the_overview_again_and_segment_says_what_stands(lab, result):
    def colours():
        pixels = np.array(Image.open(result / "overview.png"))
        return [(pixels == class_colour(name)).all(axis=2).any() for name in ("blue", "stromal")]

    assert colours() == [False, True]
    count = (cellstrata.classify(result, lab[0] / "model").objects["class"] == "blue").sum()
    assert colours() == [True, False]
    said = run_here("segment", lab[0] / "new.png", "-o", result.parent, "--mpp", 0.5).stdout
    assert f"{count} blue" in said
    assert "keeps the classes that `classify` gave it with model" in said

    Corrections(result).add(lambda _: {"classes": {1: Row(None, "mine")}})
    for name in ("classes.parquet", "overview.png"):
        (result / name).unlink()
    again = cellstrata.segment(lab[0] / "new.png", result.parent, mpp=0.5, note=print)
    assert (colours(), again.classes, again.objects["class"][0]) == ([False, True], None, "mine")


def test_classify_says_so_if_the_overview_cannot_be_drawn(lab, tmp_path):
    slide, notes = Path(shutil.copy(lab[0] / "new.png", tmp_path)), []
    folder = cellstrata.segment(slide, tmp_path / "out", mpp=0.5).folder
    cellstrata.classify(folder, lab[0] / "model")
    slide.unlink()
    cellstrata.classify(folder, lab[0] / "model", note=notes.append)
    assert "overview.png still shows the earlier classes" in notes[0]


def test_a_wide_view_is_made_ready_from_its_middle_outwards(lab, monkeypatch):
    monkeypatch.setattr("cellstrata.teaching.reader.TILE", 64)
    monkeypatch.setattr("cellstrata.teaching.reader.LARGEST_WHOLE", 64)
    monkeypatch.setattr("cellstrata.teaching.lesson.count_workers", lambda: 1)
    view, middle = Box(0, 70, SIDE, 120), shapely.box(64, 64, 128, 128)
    with open_slide(lab[0] / "new.png", 0.5) as slide:
        parts = [lab[1].ready_part(slide, view, hurried) for hurried in (True, True, False, False)]
        assert middle.covers(lab[1].regions(slide, view, parts[0]).union_all())
    assert middle.equals(parts[0]) and middle.equals(parts[1])
    assert (parts[2].area, parts[3]) == (2 * middle.area, None)


def test_kept_features_spare_the_networks_unless_they_are_damaged(lab, result, no_network):
    first = cellstrata.classify(result, lab[0] / "model").objects
    kept = result / "features.npy"
    kept.write_bytes(kept.read_bytes()[:-10])
    assert cellstrata.classify(result, lab[0] / "model").objects.equals(first)
    no_network()
    assert cellstrata.classify([result], lab[0] / "model")[0].objects.equals(first)


def test_classes_of_other_objects_are_never_used(lab, segmented, result):
    cellstrata.classify(result, lab[0] / "model")
    shutil.copy(segmented.folder / "objects.parquet", result)
    assert cellstrata.load(result).classes is None


def test_corrections_stand_and_edited_outlines_are_classified(lab, result):
    objects = cellstrata.load(result).objects.set_index("id")
    journal = Corrections(result)
    journal.add(lambda _: {"classes": {1: Row(None, "mine")}, "objects": {2: None}})
    reshaped = Row(objects.geometry[3].buffer(0.5), "stromal", "nucleus")
    journal.add(lambda _: {"objects": {3: None, 900: reshaped}, "inherited": {900: Row(None)}})
    journal.add(lambda _: {"checked": {1: Row(objects.geometry[4].envelope)}})
    classified = cellstrata.classify(result, lab[0] / "model")
    names = classified.objects.set_index("id")["class"]
    assert (names[1], names[4], 2 in names) == ("mine", objects["class"][4], False)
    expected = pd.Series(true_classes(classified, lab[2]), names.index)
    assert names[900] == expected[900]
    journal.add(lambda _: {"classes": {5: Row(None, "later")}})
    assert cellstrata.load(result).objects.set_index("id")["class"][5] == "later"


def test_corrected_results_teach_by_changed_classes_and_strokes_alone(lab, result, tmp_path):
    found = cellstrata.load(result)
    chosen = found.objects.assign(name=true_classes(found, lab[2])).groupby("name").head(4)
    edit = {
        "classes": {each.id: Row(None, each.name) for each in chosen.itertuples()},
        "strokes": {
            1: Row(STROKES[0][0].buffer(3), "pink"),
            2: Row(STROKES[1][0], "Background"),
        },
    }
    Corrections(result).add(lambda _: edit)
    lesson = cellstrata.teach(result.parent, tmp_path / "model")
    assert lesson.scores[0].marks.to_dict() == {"blue": 4, "brown": 4}
    assert (lesson.scores[0].held_out, lesson.layers) == ("marks", ["pink"])
    assert "have no score" in lesson.summary[-1]
    assert len(lesson.least_certain) == len(found.objects) - 8


def test_another_tools_outlines_become_a_classified_result(lab, segmented, tmp_path):
    detections = [
        {
            "type": "Feature",
            "geometry": each.__geo_interface__,
            "properties": {"objectType": "detection"},
        }
        for each in segmented.objects.geometry
    ]
    (path := tmp_path / "cells.geojson").write_text(json.dumps(detections))
    command = ["classify", path, "--model", lab[0] / "model", "--image", lab[0] / "new.png"]
    command = [*map(str, command), "--mpp", "0.5"]
    assert "with -o" in str(CliRunner().invoke(app, command).exception)
    assert CliRunner().invoke(app, [*command, "-o", str(tmp_path)]).exit_code == 0
    assert cellstrata.load(tmp_path / "new").objects["class"].equals(segmented.objects["class"])


def test_a_label_array_is_classified_in_memory(lab, segmented):
    pixels = np.array(Image.open(lab[0] / "new.png"))
    masks = label_image(segmented.objects.geometry.to_numpy(), SIDE, SIDE)
    classified = cellstrata.classify(
        cellstrata.load(masks, image=pixels, mpp=0.5), lab[0] / "model"
    )
    assert (classified.objects["class"] == true_classes(classified, lab[2])).mean() > 0.9


def test_teaching_again_runs_no_network_and_prints_the_report(examples, tmp_path, no_network):
    no_network()
    for _ in range(2):
        command = ["teach", str(examples), "-o", str(tmp_path / "model"), "--mpp", "0.5"]
        output = CliRunner().invoke(app, command, catch_exceptions=False).output
    assert all(part in output for part in ("held out", "as brown", "least certain", "violet"))


def test_teaching_imports_neither_pytorch_nor_onnx(examples, tmp_path):
    code = (
        "import sys, cellstrata; cellstrata.teach(*sys.argv[1:], mpp=0.5);"
        "assert not {'torch', 'onnx', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, examples, tmp_path / "model"], check=True)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ([(shapely.Point(20, 20), "a")] * 5, r"only one class is marked \(a\)"),
        ([(shapely.Point(20, 20), name) for name in "aaab"], r"too few examples \(b has 1\)"),
        ([(shapely.Point(20, 20), "a")] * 40 + [(shapely.Point(900, 5), "b")], "marks outside"),
        ([STROKES[0]], r"only one class is marked \(pink\)"),
        ([(shapely.Point(20, 20), None)], "no mark with a class"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_marks_that_cannot_teach_are_refused(examples, tmp_path, marks, message):
    (examples / "1.geojson").unlink()
    write_features(examples / "0.geojson", *marks)
    with pytest.raises(CellstrataError, match=message):
        cellstrata.teach(examples, tmp_path / "model", mpp=0.5)
    assert not (tmp_path / "model").exists()


def test_layers_and_classes_do_not_depend_on_the_blocks(lab):
    pixels = np.tile(np.array(Image.open(lab[0] / "new.png"))[:64], (1, 5, 1))
    options = {"mpp": 0.5, "model": lab[0] / "model", "keep_artefacts": True, "note": print}
    one, other = (cellstrata.segment(pixels, block_size=side, **options) for side in (1024, 480))
    assert one.regions.geom_equals(other.regions).all()
    assert len(one.regions) > 5
    chances = (np.sort(each.objects["p_blue"]) for each in (one, other))
    np.testing.assert_allclose(*chances, atol=0.02)


def test_wrong_folders_and_models_are_refused(lab, examples, result):
    with pytest.raises(CellstrataError, match="not a taught model"):
        cellstrata.teach(examples, examples, mpp=0.5)
    with pytest.raises(CellstrataError, match="cannot be taught"):
        cellstrata.teach(examples, examples / "model", start="click", mpp=0.5)
    with pytest.raises(CellstrataError, match="no taught cell classes"):
        cellstrata.classify(result, "nuclei")


def test_layers_are_taught_even_if_the_points_are_too_few(lab):
    points = object_table([shapely.Point(9, 9)], "blue")
    with open_slide(lab[0] / "examples" / "0.png", 0.5) as slide:
        marks = Examples(slide, points, region_table(*zip(*STROKES, strict=True)))
        lesson = Teacher(SHIPPED / "nuclei").teach([marks])
    assert (lesson.classes, lesson.layers) == ([], ["pink", "violet"])
    assert lesson.notes[0].startswith("No cell classes are taught")


TWO = Classifier(classes=["a", "b"], bias=[0, 0], weights=[[1, 0, 0, 0], [-1, 0, 0, 0]])


def test_what_is_taught_replaces_only_its_own_part_of_the_base(lab):
    base = Base(SHIPPED / "squamous")
    classes, layers = base.taught_card(TWO, None), base.taught_card(None, TWO)
    assert classes.class_names == layers.layer_names == ["a", "b"]
    assert classes.layer_names == read_card(SHIPPED / "squamous").layer_names
    assert layers.class_names == read_card(SHIPPED / "nuclei").class_names
    assert not classes.decoding["class_by_layer"]
    again = Base(lab[0] / "model").taught_card(TWO, None)
    assert (again.class_names, again.layer_names) == (["a", "b"], ["pink", "violet"])
    smear = Base(SHIPPED / "cytology").taught_card(TWO, None)
    assert smear.classes_by_role == {"nucleus": ["a", "b"], "cell": ["a", "b"]}


def test_a_point_in_the_cytoplasm_means_the_nucleus_of_its_cell(lab):
    nuclei = shapely.buffer(shapely.points([(30, 30), (70, 30), (150, 150)]), 4)
    cells = [shapely.box(5, 5, 65, 60), shapely.box(45, 5, 110, 60)]
    points = shapely.points([(10, 50), (60, 55), (157, 150), (20, 150)])
    objects = object_table(
        [*nuclei, *cells, *points],
        [None] * 5 + ["a", "b", "c", "d"],
        parent_ids=[4, 5] + [None] * 7,
    )
    reader = FeatureReader(Base(lab[0] / "model"))
    with open_slide(lab[0] / "new.png", 0.5) as slide:
        (patch,) = (job() for job in patch_jobs(reader, reader.sheet(slide), objects))
    assert (patch.names[patch.is_own].tolist(), patch.missed) == (["a", "b", "c"], 1)
