"""The stage that grades cells, the order of suspicion, and the shipped `pap`."""

import re

import numpy as np
import pandas as pd
import pytest
import shapely
from graded import graded_result

import cellstrata
from cellstrata.geometry import Box, covered_mask
from cellstrata.methods.decoder import Setup, WindowSource
from cellstrata.methods.strata.stages import grades
from cellstrata.methods.strata.staging import Findings
from cellstrata.results.corrections import Corrections, Row
from cellstrata.results.suspicion import by_suspicion
from cellstrata.segmentation import object_table

GRADES = ["normal", "low grade", "high grade", "other"]
CHANCES = [f"p_{name}" for name in GRADES]


def by_shade(crops):
    """The red at a crop's middle, in steps of 50, is the grade."""
    middle = crops[:, grades.SIDE // 2, grades.SIDE // 2, :1]
    return [-np.abs(middle / 50 - np.arange(1, 5)).astype(np.float32) * 4]


def graded(objects, pixels, glass=(242, 242, 242), **settings):
    found = Findings(pixels, WindowSource(None, glass), Box(0, 0, 300, 300), objects)
    classes = {"grades": {"nucleus": GRADES}}
    setup = Setup(
        {"grades": by_shade}, {}, 0.5, grades.GradeSettings(**settings), stage_classes=classes
    )
    grades.run(found, setup)
    return found.objects


@pytest.mark.parametrize("glass", [242, 180])
def test_a_cell_and_its_nuclei_share_the_worst_grade_and_a_bare_nucleus_has_its_own(glass):
    nuclei = shapely.buffer(shapely.points([(80, 80), (110, 80), (220, 220), (3, 290)]), 8)
    cells = shapely.buffer(shapely.points([(95, 80), (220, 220)]), 50)
    pixels = np.full((300, 300, 3), glass, np.uint8)
    for nucleus, shade in zip(nuclei, (50, 150, 50, 200), strict=True):
        pixels[covered_mask(nucleus, 300, 300)] = shade * glass // 242
    kinds, parents = ["nucleus"] * 4 + ["cell"] * 2, [5, 5, 6, None, None, None]
    table = object_table([*nuclei, *cells], kinds, None, kinds, parents)
    objects = graded(table, pixels, (glass,) * 3)
    high, normal = "high grade", "normal"
    assert objects["class"].tolist() == [high, high, normal, "other", high, normal]
    assert objects[CHANCES].sum(axis=1).tolist() == pytest.approx([1] * 6)
    assert len(objects.loc[[0, 1, 4], CHANCES].drop_duplicates()) == 1
    biased = graded(table, pixels, (glass,) * 3, grade_bias={"low grade": 20})
    assert set(biased["class"]) == {"low grade"}


def test_a_table_without_rows_has_the_same_columns():
    glass = np.full((300, 300, 3), 242, np.uint8)
    one = object_table([shapely.box(10, 10, 20, 20)], ["nucleus"])
    assert graded(object_table(), glass).dtypes.equals(graded(one, glass).dtypes)


def test_leucocytes_are_not_suspicious_and_a_cell_stands_for_its_nucleus():
    objects = pd.DataFrame(
        [
            (1, 2, 0.4, 0.5, 0.1, 0),
            (2, None, 0.4, 0.5, 0.1, 0),
            (3, None, 0, 0, 0.05, 0.95),
            (4, None, 0.1, 0, 0.9, 0),
            (5, None, None, None, None, None),
        ],
        columns=["id", "parent_id", *CHANCES],
    )
    assert objects["id"][by_suspicion(objects)].tolist() == [4, 2, 3]
    assert not len(by_suspicion(objects[["id", "parent_id"]]))


def test_measure_counts_the_grades_and_the_report_opens_with_the_most_suspicious(tmp_path):
    first, _ = (graded_result(tmp_path, name) for name in ("a", "b&c"))
    cleared = dict.fromkeys([3, 4], Row(None, "normal"))
    Corrections(first).add(lambda state: {"classes": cleared})
    table = cellstrata.measure(tmp_path / "out", report=tmp_path / "report.html")
    assert table["count.cell.high grade"].tolist() == [0, 1]
    assert table["share.cell.normal"].tolist() == [1, 0.5]
    opening = (tmp_path / "report.html").read_text("utf-8").split("<section")[1]
    assert "The most suspicious cells" in opening
    assert "not for diagnosis" in opening
    assert re.findall(r'slide-\d">(.*?)<', opening) == ["b&amp;c", "a"]
    assert re.findall(r"id (\d)</figcaption>", opening) == [*"4526", *"526"]


def test_the_shipped_model_finds_and_ranks_high_grade_cells_in_colour(data):
    """On one smear with high-grade cells and one with normal cells, both of the test split."""
    suspicions = {}
    for name, marked in (("093", "HSIL|ASC-H|SCC"), ("014", "NILM")):
        image = data / f"cric/test/images/{name}.jpg"
        objects = cellstrata.segment(image, model="pap", mpp=0.35).objects
        assert objects[CHANCES].sum(axis=1).tolist() == pytest.approx([1] * len(objects), abs=1e-4)
        nuclei = objects[objects["kind"] == "nucleus"]
        marks = pd.read_csv(data / f"cric/test/labels/{name}.csv")
        points = shapely.points(marks[marks["class"].str.fullmatch(marked)][["x", "y"]])
        _, rows = shapely.STRtree(nuclei.geometry).query_nearest(
            points, 2 / 0.35, all_matches=False
        )
        assert len(rows) >= 0.85 * len(points)
        suspicions[name] = 1 - nuclei["p_normal"].iloc[rows]
    assert suspicions["093"].median() > suspicions["014"].quantile(0.9)
