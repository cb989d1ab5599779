"""From the network's maps to nuclei.

Each foreground pixel is carried along the flow. Neighbours that stay together are one nucleus,
and where they drift apart two nuclei touch. Every threshold is fixed by the model's card:
nothing is scaled by the block's contents.
"""

from collections.abc import Sequence
from typing import Literal

import cv2
import geopandas
import numpy as np
from pydantic import Field

from cellstrata.geometry import Array, Box, moved
from cellstrata.methods.decoder import (
    MAIN_NETWORK,
    Network,
    Prediction,
    Setup,
    Windows,
    padded_batch,
)
from cellstrata.methods.layers import LayerSettings, layer_map
from cellstrata.methods.outlines import smooth_outlines
from cellstrata.methods.strata.cells import CellRules, with_cells
from cellstrata.methods.strata.linking import linked_groups
from cellstrata.methods.strata.targets import TYPE_STRIDE
from cellstrata.segmentation import object_table

CELL_NETWORK, LAYER_NETWORK = "cells", "layers"
STRIDE = 16
# Nearly the network's whole reach. With less, 8-bit rounding spreads a window's edge inward.
MARGIN = 144
LAYER_MARGIN = 256
LARGEST_RADIUS = 56
FLOW_STEPS, STEP_LENGTH = 6, 2.5
REMAP_ROW = 1024  # cv2.remap takes no side over 32,767, so lists of points are folded


class Decoding(LayerSettings):
    separation: Literal["flow", "distance", "borders"] = "flow"
    """What parts touching nuclei. The last two make baselines, in the manner of DIST and U-Net."""
    foreground: float = Field(default=0.5, gt=0, lt=1)
    parting_px: float = Field(default=2.0, gt=0)
    """Neighbouring pixels that end this far apart belong to different nuclei."""
    min_score: float = Field(default=0.35, ge=0, le=1)
    min_area_um2: float = Field(default=3.0, ge=0)
    min_cell_score: float = Field(default=0.6, ge=0, le=1)
    min_cell_area_um2: float = Field(default=100.0, ge=0)
    same_cell_iou: float = Field(default=0.85, gt=0, le=1)
    """Two nuclei whose cells agree more than this are the nuclei of one cell."""
    cell_mask: float = Field(default=0.5, gt=0, lt=1)
    cell_views: int = Field(default=2, ge=1, le=4)


def windows(setup: Setup[Decoding]) -> Windows:
    if "region" not in setup.classes:
        return Windows(STRIDE, MARGIN)
    zoom = setup.architecture.layer_zoom
    return Windows(STRIDE * zoom, LAYER_MARGIN, zoom)


def decode(pixels: Array, wanted: Box, setup: Setup[Decoding]) -> Prediction:
    """The objects of an RGB image, in its pixels. Those centred outside `wanted` may be cut."""
    if "region" not in setup.classes:
        return Prediction(_objects(pixels, wanted, setup))
    objects = object_table()
    if "nucleus" in setup.classes:  # they need less of the margin than layers do
        frame = Box(0, 0, pixels.shape[1], pixels.shape[0])
        part = Box.around(*wanted.grown(MARGIN - STRIDE), multiple=STRIDE).within(frame)
        part = frame if "cell" in setup.classes else part
        objects = _objects(pixels[part.slices()], wanted.seen_from(part[:2]), setup)
        objects = objects.set_geometry(moved(objects.geometry.to_numpy(), offset=part[:2]))
    return Prediction(objects, _layers(pixels, setup))


def _layers(pixels: Array, setup: Setup[Decoding]) -> Array:
    zoom = setup.architecture.layer_zoom
    padded = padded_batch(pixels, STRIDE * zoom)[0]
    reduced = cv2.resize(padded, None, None, 1 / zoom, 1 / zoom, cv2.INTER_AREA)
    (logits,) = setup.networks[LAYER_NETWORK](reduced[None])
    return layer_map(logits[0], setup.classes["region"], zoom * setup.mpp, setup.settings)


def _objects(pixels: Array, wanted: Box, setup: Setup[Decoding]) -> geopandas.GeoDataFrame:
    settings, mpp, cell_classes = setup.settings, setup.mpp, setup.classes.get("cell")
    # A cell is told from its neighbours by their nuclei, so all in the window are needed.
    area = Box(0, 0, pixels.shape[1], pixels.shape[0]) if cell_classes else wanted
    objects = find_nuclei(
        setup.networks[MAIN_NETWORK], pixels, area, setup.classes["nucleus"], mpp, settings
    )
    if cell_classes:
        rules = CellRules(
            settings.min_cell_score,
            settings.min_cell_area_um2 / mpp**2,
            settings.same_cell_iou,
            settings.cell_views,
            settings.cell_mask,
        )
        objects = with_cells(objects, pixels, wanted, setup.networks[CELL_NETWORK], mpp, rules)
        is_unnamed = (objects["kind"] == "cell") & ~objects["class"].isin(cell_classes)
        objects.loc[is_unnamed, "class"] = cell_classes[0]
    return objects


def find_nuclei(
    network: Network,
    pixels: Array,
    wanted: Box,
    classes: Sequence[str],
    mpp: float,
    settings: Decoding,
) -> geopandas.GeoDataFrame:
    height, width = pixels.shape[:2]
    *maps, type_logits = (output[0] for output in network(padded_batch(pixels, STRIDE)))
    box = wanted.grown(LARGEST_RADIUS).within(Box(0, 0, width, height))
    (foreground_logit,), flow, (depth_logit,) = (each[:, *box.slices()] for each in maps)

    level = _sigmoid(foreground_logit) - np.float32(settings.foreground)
    foreground = np.flatnonzero(level > 0)
    if not len(foreground):
        return object_table()
    rows, columns = np.divmod(foreground.astype(np.int32), np.int32(box.width))
    if settings.separation == "borders":
        ends, depth_logit = np.zeros(len(rows), np.complex64), foreground_logit
    else:
        ends = _carried(
            flow if settings.separation == "flow" else _uphill(depth_logit), columns, rows
        )
    nucleus, first = linked_groups(foreground, level.shape, ends, settings.parting_px)
    area = np.bincount(nucleus)

    def mean(values: Array) -> Array:
        return np.asarray(np.bincount(nucleus, values) / area)

    # A true nucleus is surely foreground, and has a middle. A scrap of its neighbour has none.
    deepest = np.full(len(area), -np.inf, np.float32)
    np.maximum.at(deepest, nucleus, depth_logit.take(foreground))
    scores = (mean(level.take(foreground)) + settings.foreground) * _sigmoid(deepest)
    kept = (scores >= settings.min_score) & (area * mpp**2 >= settings.min_area_um2)

    cell = (rows + box.top) // TYPE_STRIDE * type_logits.shape[2]
    cell += (columns + box.left) // TYPE_STRIDE
    votes = [mean(logit.take(cell)) for logit in type_logits]
    names = np.array(list(classes), object)[np.argmax(votes, axis=0)]

    labels = np.zeros(level.shape, np.int32)
    labels.ravel()[foreground] = nucleus + 1
    outlines = smooth_outlines(labels, foreground[first[kept]], level, box[:2])
    return object_table(outlines, names[kept], scores[kept])


def _sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


def _uphill(depth_logit: Array) -> Array:
    """Following it floods the distance map, as a watershed does."""
    depth = cv2.GaussianBlur(_sigmoid(depth_logit), (0, 0), 1)
    slope = np.stack(np.gradient(depth)[::-1])
    return np.asarray(slope / np.sqrt((slope**2).sum(axis=0) + 0.1**2), np.float32)


def _carried(flow: Array, columns: Array, rows: Array) -> Array:
    """Where the flow takes each pixel, as x + iy."""
    field = cv2.merge(list(flow))
    points = np.zeros((-(-len(rows) // REMAP_ROW), REMAP_ROW, 2), np.float32)
    listed = points.view(np.complex64).ravel()[: len(rows)]
    listed.real, listed.imag = columns, rows
    for _ in range(FLOW_STEPS):
        step = cv2.remap(field, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        cv2.scaleAdd(step, STEP_LENGTH, points, points)
    return listed
