"""Overlapping cells: synthetic clumps, the shipped model, whole slides and exports."""

import json
import shutil

import numpy as np
import pytest
import shapely
from helpers import labelled_images, pixels_of
from pycocotools.coco import COCO

import cellstrata
from cellstrata.evaluation.matching import match
from cellstrata.formats.label_image import from_label_maps
from cellstrata.geometry import Box, covered_mask, shared_areas
from cellstrata.methods.decoder import Prediction, Setup, Windows
from cellstrata.methods.mask_rcnn import decode as mask_rcnn
from cellstrata.methods.prompts import SIDE, Prompter, squares
from cellstrata.methods.strata.cells import CellRules, with_cells
from cellstrata.models.card import Card, ModelClass
from cellstrata.pipeline.run import Job, Run
from cellstrata.pipeline.stopwatch import Stopwatch
from cellstrata.segmentation import object_table, stacked
from cellstrata.slides.slide import open_slide
from cellstrata.training.augment import clumps
from cellstrata.training.augment.debris import Litter
from cellstrata.training.data.examples import Example
from cellstrata.training.recipe import ClumpRecipe
from cellstrata.workers import start_workers


def disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius)


def smear(size, *parts):
    """Grey pixels, from shapes and their optical densities."""
    density = sum(covered_mask(shape, *size) * amount for shape, amount in parts)
    return np.repeat((235 * np.exp(-density)).astype(np.uint8)[..., None], 3, axis=2)


def cells_of(segmentation):
    return segmentation.objects[segmentation.objects["kind"] == "cell"]


@pytest.fixture(scope="module")
def frame(data):
    return pixels_of(data / "isbi2015/test/images/frame019.png")


@pytest.mark.parametrize("overlap", [0.1, 0.5])
def test_clumps_have_the_cells_and_overlap_asked_for_and_densities_add(overlap, monkeypatch):
    monkeypatch.setattr(clumps.stains, "spread", lambda random, factor: 1.0)
    shapes = np.array([disc(60, 60, 40), disc(60, 60, 6)])
    pixels = smear((200, 200), (shapes[0], 0.3), (shapes[1], 0.8))
    example = Example(
        "",
        pixels,
        0.5,
        shapely.box(0, 0, 200, 200),
        shapes,
        np.array([True, False]),
        np.array([0, 0]),
        np.array([-1, 0]),
        frozenset(),
    )
    recipe = ClumpRecipe(cells=(2, 2), overlap=(overlap, overlap), debris=0)
    maker = clumps.Clumps(
        clumps.lone_cells([example], grey=True), recipe, frozenset(), small_share=0
    )
    for seed in range(5):
        scene = maker.make(np.random.default_rng(seed))
        first, second = scene.shapes[scene.is_cell]
        assert shared_areas(np.array([first]), np.array([second])).of_smaller[0] == pytest.approx(
            overlap, abs=0.1
        )
        has_cell = scene.parents >= 0
        assert shapely.contains(scene.shapes[scene.parents[has_cell]], scene.shapes[has_cell]).all()
        glass, one, both = (
            np.log(np.median(scene.pixels[covered_mask(area.buffer(-3), *scene.size)]))
            for area in (scene.known - first - second, first - second, first & second)
        )
        assert glass - both == pytest.approx(2 * (glass - one), abs=0.03)


def test_small_cells_are_mostly_nucleus_and_litter_gives_its_leucocytes():
    shapes = np.array([disc(60, 60, 50), disc(60, 60, 9)])
    density = sum(covered_mask(s, 120, 120) * d for s, d in zip(shapes, (0.2, 1), strict=True))
    cutout = clumps.Cutout(np.float32(density)[..., None], shapes, np.zeros(2, int), 0.5)
    litter = Litter(np.zeros((9, 9, 1), np.float32), np.array([(4.5, 4.5)]))
    litter.density[3:6, 3:6] = 9
    recipe = ClumpRecipe(cells=(1, 1), debris=1)
    maker = clumps.Clumps([cutout], recipe, frozenset(), small_share=1, litter=[litter])
    black = 0
    for seed in range(8):
        scene = maker.make(np.random.default_rng(seed))
        cell, nucleus = scene.shapes[:2]
        assert cell.contains(nucleus)
        assert 0.1 < nucleus.area / cell.area < 0.75
        inner, rim, glass = (
            np.median(scene.pixels[covered_mask(area, *scene.size)])
            for area in (nucleus, cell - nucleus, scene.known - cell)
        )
        assert inner < rim < glass
        rows, columns = np.nonzero(scene.pixels[..., 0] == 0)
        assert shapely.dwithin(
            shapely.multipoints(scene.decoys), shapely.points(columns, rows), 5
        ).all()
        black += len(rows)
    assert black


def test_a_sure_mask_gets_no_further_view():
    seen = []

    def network(crops):
        seen.append(len(crops))
        return [(crops[:, None, ..., 0] / np.float32(20) - 6)]

    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[60:100, 70:140], pixels[60:100, 270:340] = 240, 130
    points = np.array([(100.0, 80), (300, 80)])
    prompter, boxes = Prompter(network, pixels, points), squares(points, np.full(2, SIDE))
    chances = prompter.chances(np.arange(2), boxes, 4, sure=0.95)
    assert seen == [2, 1, 1, 1]
    assert chances == pytest.approx(prompter.chances(np.arange(2), boxes, 1), abs=1e-6)


def test_a_cell_may_have_two_nuclei_and_a_nucleus_no_cell():
    def dark_pixels(crops):
        return [np.where(crops[:, None, ..., 0] < 200, 9, -9).astype(np.float32)]

    # Far larger than the first crop, which must grow until it holds the cell.
    cell = disc(400, 400, 230)
    nuclei = object_table([disc(390, 400, 6), disc(420, 400, 6), disc(900, 900, 6)], ["n"] * 3)
    objects = with_cells(
        nuclei,
        smear((1000, 1000), (cell, 0.5)),
        Box(0, 0, 1000, 1000),
        dark_pixels,
        0.7,
        CellRules(0.6, 100, 0.85, 4),
    )
    assert objects["kind"].tolist() == ["nucleus"] * 3 + ["cell"]
    assert objects["parent_id"].fillna(0).tolist() == [4, 4, 0, 0]
    assert (objects.geometry[3] ^ cell).area < 3 / SIDE * cell.area
    # The block that holds only the second nucleus must see that the cell is the first one's.
    objects = with_cells(
        nuclei,
        smear((1000, 1000), (cell, 0.5)),
        Box(400, 0, 800, 1000),
        dark_pixels,
        0.7,
        CellRules(0.6, 100, 0.85, 1),
    )
    assert objects["parent_id"].fillna(0).tolist() == [3, 3, 0]


class Shades:
    """Each bit of the red channel is a cell, cut at the window's edge. Green marks nuclei."""

    sha256, windows = "", Windows(16, 32)

    def __init__(self, roles):
        self.card = Card(
            name="", mpp=0.5, classes=[ModelClass(name=role, role=role) for role in roles]
        )

    def predict(self, pixels, wanted, mpp, source=None):
        tables = []
        for bit in (1, 2, 4):
            cell, nucleus = (
                from_label_maps((pixels[..., n] & bit > 0).view("u1")).objects for n in (0, 1)
            )
            if len(self.card.classes) == 1:
                tables.append(cell.assign(kind="cell"))
            elif len(nucleus):
                tables.append(
                    object_table(
                        [*cell.geometry, *nucleus.geometry],
                        None,
                        None,
                        ["cell", "nucleus"],
                        [None, 1],
                    )
                )
        return Prediction(stacked(tables))


@pytest.mark.parametrize("roles", [["nucleus", "cell"], ["cell"]])
def test_cells_larger_than_the_margin_are_neither_cut_nor_doubled(roles):
    # The second lies almost wholly within the first, and both are centred on a block's border.
    cells = [disc(256, 250, 100), disc(256, 290, 65), disc(125, 131, 90)]
    pixels = np.zeros((520, 520, 3), np.uint8)
    for bit, cell in zip((1, 2, 4), cells, strict=True):
        pixels[covered_mask(cell, 520, 520), 0] |= bit
        pixels[covered_mask(cell.centroid.buffer(5), 520, 520), 1] |= bit
    with open_slide(pixels, 0.5) as slide, start_workers(2) as workers:
        tables = list(
            Run(
                Job(slide, Shades(roles), shapely.box(0, 0, 520, 520), 128, Stopwatch()), workers
            ).objects()
        )
    objects = stacked(tables).set_index("id")
    assert (
        match(
            np.array(cells), objects.geometry[objects["kind"] == "cell"].to_numpy(), 520, 520
        ).panoptic_quality
        == 1
    )
    nuclei = objects[objects["kind"] == "nucleus"]
    assert len(nuclei) == 3 * (len(roles) - 1)
    assert (objects.centroid[nuclei["parent_id"]].distance(nuclei.centroid, align=False) < 1).all()


def test_the_detector_drops_small_finds_and_splits_a_crowded_window(monkeypatch):
    def network(batch):
        found = from_label_maps(batch[0, ..., 0]).objects
        kept = found.bounds.to_numpy()[:4]
        return (
            kept,
            np.ones(len(kept)),
            np.ones(len(kept), int),
            np.ones((len(kept), 1, 28, 28), np.float32),
            len(found),
        )

    monkeypatch.setattr(mask_rcnn, "MAX_CANDIDATES", 4)
    pixels = np.zeros((1024, 1024, 3), np.uint8)
    for number, (y, x) in enumerate(np.mgrid[100:1000:390, 100:1000:390].reshape(2, -1).T, start=1):
        pixels[y : y + (40 if number > 1 else 5), x : x + 40] = number
    setup = Setup(
        {"network": network}, {"cell": ["cell"]}, 1.0, mask_rcnn.MaskRcnnSettings(min_area_um2=300)
    )
    objects = mask_rcnn.decode(pixels, Box(0, 0, 1024, 1024), setup).objects
    assert objects.area.tolist() == pytest.approx([1600] * 8, rel=0.01)


@pytest.mark.parametrize(
    ("name", "every", "dsc", "fnro"), [("isbi2014", 3, 0.93, 0.08), ("isbi2015", 3, 0.89, 0.15)]
)
def test_the_shipped_model_on_a_part_of_the_test_splits(name, every, dsc, fnro, data, tmp_path):
    split, out = tmp_path / "split", tmp_path / "out"
    for image, labels in labelled_images(data / name / "test")[::every]:
        shutil.copytree(labels, split / "labels" / image.stem)
        (split / "images").mkdir(exist_ok=True)
        cellstrata.segment(shutil.copy(image, split / "images"), out, model="cytology", mpp=0.5)
    summary = cellstrata.evaluate(split, out, protocol="cytology").summary
    assert summary["dsc"] >= dsc
    assert summary["fnro"] <= fnro
    assert summary["fdro"] <= 0.25


def test_blocks_and_colour_do_not_change_the_cells(frame):
    whole = cells_of(cellstrata.segment(frame, model="cytology", mpp=0.5)).geometry.to_numpy()
    tinted = (235 * (frame / 235) ** np.array([1.3, 0.9, 0.7])).clip(0, 255).astype(np.uint8)
    for pixels, block_size, floor in ((frame, 200, 0.97), (tinted, 1536, 0.88)):
        found = cells_of(
            cellstrata.segment(pixels, model="cytology", mpp=0.5, block_size=block_size)
        )
        assert match(whole, found.geometry.to_numpy(), 1024, 1024).panoptic_quality > floor


def test_a_lone_pale_cell_on_a_wide_slide_is_found(data):
    name = "isbi2014/train/{}/train003"
    pixels = pixels_of(data / f"{name.format('images')}.png")
    truth = cellstrata.load(data / name.format("labels")).objects
    slide = np.full((4000, 4000, 3), np.median(pixels), np.uint8)
    slide[2000:2500, 1500:2000] = slide[0, 0] + 0.5 * (pixels[6:506, 6:506] - np.median(pixels))
    result = cellstrata.segment(slide, model="cytology", mpp=0.5)
    assert result.coverage.area < 0.05 * 4000**2
    pairs = match(
        truth.translate(1494, 1994).to_numpy(), cells_of(result).geometry.to_numpy(), 4000, 4000
    )
    assert len(pairs.iou) == pairs.true_count == pairs.predicted_count


def test_overlaps_and_links_survive_every_export(frame, tmp_path):
    result = cellstrata.segment(frame, tmp_path, model="cytology", mpp=0.5)
    cells = cells_of(result)
    assert cells.area.sum() > 1.1 * cells.union_all().area
    features = json.loads(cellstrata.export(result, tmp_path / "a.geojson").read_text())["features"]
    assert sum(
        "nucleusGeometry" in each and each["properties"]["objectType"] == "cell"
        for each in features
    ) == len(cells)
    coco = COCO(cellstrata.export(result, tmp_path / "a.json", format="coco"))
    areas = [coco.annToMask(each).sum() for each in coco.loadAnns(cells["id"].tolist())]
    assert areas == pytest.approx(cells.area.tolist(), rel=0.02)

    def links(objects):
        nuclei = objects.dropna(subset="parent_id")
        return sorted(
            zip(
                nuclei.area.round(1),
                objects.set_index("id").area[nuclei["parent_id"]].round(1),
                strict=True,
            )
        )

    for name in ("a.geojson", "a.json"):
        assert links(cellstrata.load(tmp_path / name).objects) == links(result.objects)


def test_coco_keeps_a_hole(tmp_path):
    ring = shapely.box(2, 1, 9, 8) - shapely.box(4, 3, 6, 6)
    cellstrata.export(
        cellstrata.Segmentation(object_table([ring]), size=(12, 9)),
        tmp_path / "a.json",
        format="coco",
    )
    assert cellstrata.load(tmp_path / "a.json").objects.geometry[0].equals(ring)


def test_a_lone_cell_with_a_large_nucleus_is_no_bare_nucleus(data):
    objects = cellstrata.segment(
        data / "cric/train/images/300.jpg", model="cytology", mpp=0.35
    ).objects
    assert sorted(objects["kind"][objects.intersects(shapely.Point(140, 462))]) == [
        "cell",
        "nucleus",
    ]
