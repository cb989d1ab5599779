"""`epithelium` and `squamous`: their rules with known answers, and the shipped models."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from skimage.color import hed2rgb, rgb2hed

import cellstrata
from cellstrata.geometry import Box
from cellstrata.methods.decoder import Setup, WindowSource, classified_table
from cellstrata.methods.strata.layer_network import TissueNetwork
from cellstrata.methods.strata.stages import basal, layers, types_by_layer
from cellstrata.methods.strata.staging import Findings
from cellstrata.models.card import SHIPPED, read_card
from cellstrata.pipeline.regions import block_pieces, joined_regions

EPITHELIUM, KERATIN, STROMA = 1, 2, 3
FRAME = Box(0, 0, 400, 500)


def setup_of(name):
    """For a map whose squares are 2 µm wide, and pixels of 1 µm."""
    card = read_card(SHIPPED / name)
    stages = {stage: card.classes_of(stage) for stage in card.stages}
    return Setup({}, card.classes_of(None), 1.0, card.settings, stage_classes=stages)


def mucosa(places, odds):
    """Epithelium from 40 to 400 µm under the image's top, and stroma below it."""
    rows = np.repeat([0, EPITHELIUM, STROMA], [20, 180, 50])
    layer_map = np.tile(rows[:, None], (1, 200)).astype(np.uint8)
    logits = 8.0 * (layer_map == np.arange(4)[:, None, None])
    outlines = shapely.buffer(shapely.points(np.reshape(places, (-1, 2))), 3.5)
    types = setup_of("epithelium").classes["nucleus"]
    shares = np.array([[each.get(name, 0.001) for each in odds] for name in types])
    objects = classified_table(outlines, types, shares, np.ones(len(outlines)))
    pixels = np.zeros((FRAME.height, FRAME.width, 3), np.uint8)
    return Findings(pixels, WindowSource(None), FRAME, objects, logits, layer_map, 2)


@pytest.mark.parametrize(
    ("depth", "odds", "expected"),
    [
        (200, {"stromal": 0.75, "epithelial": 0.25}, "epithelial"),
        (200, {"stromal": 1}, "stromal"),
        (200, {"inflammatory": 0.55, "epithelial": 0.45}, "epithelial"),
        (200, {"inflammatory": 0.9, "epithelial": 0.1}, "inflammatory"),
        (450, {"epithelial": 0.75, "stromal": 0.25}, "stromal"),
        (450, {"epithelial": 1}, "epithelial"),
        (10, {"stromal": 0.55, "epithelial": 0.45}, "stromal"),
    ],
)
def test_a_type_that_is_foreign_to_its_layer_needs_strong_evidence(depth, odds, expected):
    found = mucosa([(100, depth)], [odds])
    types_by_layer.run(found, setup_of("epithelium"))
    shares = found.objects.filter(like="p_").iloc[0]
    assert (found.objects["class"][0], shares.idxmax()) == (expected, f"p_{expected}")
    assert shares.sum() == pytest.approx(1)


def test_a_slight_chance_of_stroma_makes_no_lymphocyte_of_a_basal_cell():
    found = mucosa([(100, 395)], [{"inflammatory": 0.48, "epithelial": 0.52}])
    found.layer_logits[:] = np.log([1e-6, 0.6, 1e-6, 0.4])[:, None, None]
    types_by_layer.run(found, setup_of("epithelium"))
    assert found.objects["class"][0] == "epithelial"


def packed(top, bottom, spacing):
    return [(x, y) for x in range(4, 400, spacing) for y in range(bottom - 5, top, -spacing)]


def regions_of(places, kind="epithelial"):
    found, setup = mucosa(places, [{kind: 1}] * len(places)), setup_of("squamous")
    basal.run(found, setup)
    blocks = [
        block_pieces(found.layers, 2, FRAME, core, shapely.box(*FRAME)) for core in FRAME.tiles(128)
    ]
    regions = joined_regions(blocks, setup.layer_names, setup.settings, 2, ((2, 2), FRAME[2:]))
    return regions.dissolve("class").geometry


@pytest.mark.parametrize("height", [30, 90, 270])
def test_the_basal_layer_is_as_high_as_the_nuclei_stay_crowded(height):
    regions = regions_of(packed(400 - height, 400, 9) + packed(40, 395 - height, 22))
    assert regions["basal"].area / FRAME.width == pytest.approx(height, abs=8)
    assert regions["basal"].bounds[3] == 400
    assert regions["basal"].area + regions["epithelium"].area == pytest.approx(360 * 400)


def test_crowding_away_from_the_stroma_is_not_basal_but_a_sparse_first_row_is():
    regions = regions_of(packed(100, 200, 9) + packed(200, 400, 22))
    assert regions["basal"].bounds[1] > 380
    assert regions["basal"].area / FRAME.width > 6


def test_neither_leucocytes_nor_bare_epithelium_make_a_basal_layer():
    assert "basal" not in regions_of(packed(300, 400, 9), "inflammatory")
    assert "basal" not in regions_of([])


def test_the_margin_holds_all_that_the_tissue_network_sees():
    torch.manual_seed(0)
    pixels = torch.rand(1, 16, 512, 3).mul(255).requires_grad_()
    TissueNetwork(4, pretrained=False).eval()(pixels)[..., 256 // 4 : 272 // 4].sum().backward()
    seen = pixels.grad.abs().sum((0, 1, 3)).nonzero()
    assert 256 - layers.TISSUE_MARGIN <= seen.min() < 256 - 100
    assert seen.max() < 272 + layers.TISSUE_MARGIN


@pytest.fixture(scope="module")
def glands(micrograph):
    """The sample's DAB is dyed as H&E, which these models are for."""
    blue, _, brown = np.moveaxis(rgb2hed(np.tile(micrograph, (2, 3, 1))), 2, 0)
    dyes = np.dstack([1.5 * blue + 0.3 * brown, 0.3 * brown, 0 * brown])
    return (255 * hed2rgb(dyes)).astype(np.uint8)


@pytest.fixture(scope="module")
def found(glands):
    return cellstrata.segment(glands, mpp=0.5, model="squamous")


def test_borders_and_types_do_not_depend_on_the_blocks(glands, found):
    other = cellstrata.segment(glands, mpp=0.5, model="squamous", block_size=448)
    one, two = (each.regions.dissolve("class").geometry for each in (found, other))
    assert {"basal", "epithelium", "other tissue"} <= {*one.index} == {*two.index}
    assert one.symmetric_difference(two).area.sum() < 0.001 * one.area.sum()
    counts = [each.objects["class"].value_counts() for each in (found, other)]
    assert counts[0].sub(counts[1], fill_value=0).abs().sum() <= 0.005 * len(found.objects)


def test_epithelial_nuclei_are_named_after_their_layer(found):
    named = found.objects[found.objects["class"].isin(["basal", "epithelium", "keratin"])]
    assert len(named) > 20
    assert (named["class"].astype(str) == named["layer"].astype(str)).all()
    unnamed = found.objects["layer"][found.objects["class"] == "epithelial"]
    assert not unnamed.isin(["basal", "epithelium", "keratin"]).any()


@pytest.mark.parametrize("colour", [(255, 255, 255), (238, 236, 240), (250, 228, 240)])
def test_glass_gets_no_region(colour):
    glass = np.full((256, 256, 3), colour, np.uint8)
    assert cellstrata.segment(glass, mpp=0.5, model="squamous").regions.empty


def test_the_card_has_the_scores_of_the_shipped_network(data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    benchmark = import_module("epithelium")
    images = benchmark.labelled(data, "squamous", benchmark.read_squamous, is_validation=False)
    stated = read_card(SHIPPED / "squamous").scores[0].value
    assert benchmark.layer_scores(images, "squamous")["mean F1"] == pytest.approx(stated, abs=0.01)


def test_the_table_pairs_a_layers_class_with_no_other_layer(glands, tmp_path):
    result = cellstrata.segment(glands[:256, :256], tmp_path, mpp=0.5, model="squamous")
    table = cellstrata.measure(result, stain=False)
    assert {"count.nucleus.basal.in_basal", "count.nucleus.other.in_keratin"} <= set(table)
    never = r"\.(basal\.in_(keratin|other tissue)|epithelial\.in_basal)"
    assert not list(table.filter(regex=never))
