"""GeoJSON for QuPath. Regions become annotations, nuclei detections, and cells hold their nuclei.

A slide has tens of millions of numbers, so the text is put together by Arrow, a column at a time.
"""

import itertools
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyarrow import compute

from cellstrata.drawing.palette import class_colour
from cellstrata.formats.writers.job import Job
from cellstrata.geometry import DECIMALS, Array, Geometries, Point, moved, snapped
from cellstrata.segmentation import OUR_ID, TISSUE, coverage_table, measure_names
from cellstrata.workers import start_workers

TYPE_OF_KIND = {"region": "annotation", "nucleus": "detection", "cell": "cell"}
MEASURE_DECIMALS = 3


def write_qupath(job: Job) -> None:
    tables = itertools.chain(_regions(job), job.batches)
    with job.path.open("wb") as file, start_workers(None) as workers:
        file.write(b'{"type":"FeatureCollection","features":[')
        texts = workers.map(partial(_features, job.labels.scan_origin), tables)
        for number, text in enumerate(filter(len, texts)):
            file.write(text[0 if number else 1 :])  # each feature starts with a comma
        file.write(b"\n]}\n")


def _regions(job: Job) -> Iterator[geopandas.GeoDataFrame]:
    """Beside layers, a model's analysed area is written too."""
    labels = job.labels
    is_listed = (labels.regions["class"] == TISSUE).any() or labels.model is None
    for table in (
        [labels.regions] if is_listed else [coverage_table(labels.coverage), labels.regions]
    ):
        outlines = snapped(table.geometry.to_numpy())
        yield table.assign(geometry=outlines, kind="region", score=np.nan, parent_id=None)


def _features(origin: Point, table: geopandas.GeoDataFrame) -> Any:
    if any(origin):
        table = table.assign(
            geometry=snapped(moved(table.geometry.to_numpy(), 1, np.negative(origin)))
        )
    table = table[~table.is_empty]
    if not len(table):
        return b""
    is_in_cell = table["parent_id"].isin(table["id"]).to_numpy(bool)
    nuclei = {
        id_: _nucleus(own) for id_, own in table.geometry[is_in_cell].groupby(table["parent_id"])
    }
    table = table[~is_in_cell]
    numbers = {"Score": table["score"]} | {name: table[name] for name in measure_names(table)}
    parts = [
        ',\n{"type":"Feature","geometry":',
        _geometries(table.geometry.to_numpy()),
        _texts(table["id"].map(nuclei)) if nuclei else "",
        ',"properties":{"objectType":"',
        _texts(table["kind"].map(TYPE_OF_KIND)),
        '"',
        _texts(table["class"].astype("category").map(_classification, "ignore")),
        f',"measurements":{{"{OUR_ID}":',
        pa.array(table["id"]).cast(pa.string()),
    ]
    for name, column in numbers.items():
        if name not in ("x", "y"):
            text = _numbers(column.to_numpy(float, na_value=np.nan), MEASURE_DECIMALS)
            parts.append(compute.binary_join_element_wise(f",{json.dumps(name)}:", text, ""))
    features = compute.binary_join_element_wise(*parts, "}}}", "", null_handling="replace")
    return features.buffers()[2][: compute.sum(compute.binary_length(features)).as_py()]


def _texts(column: pd.Series) -> pa.Array:
    return pa.array(column.to_numpy(object), pa.string(), from_pandas=True)


def _numbers(values: Array, decimals: int) -> pa.Array:
    """Decimals become text six times as fast as floats do."""
    is_missing = ~np.isfinite(values)
    scaled = np.rint(np.where(is_missing, 0, values) * 10**decimals).astype(np.int64)
    return pa.array(scaled, mask=is_missing).view(pa.decimal64(18, decimals)).cast(pa.string())


def _geometries(outlines: Geometries) -> pa.Array:
    is_simple = shapely.get_type_id(outlines) == shapely.GeometryType.POLYGON
    is_simple &= shapely.get_num_interior_rings(outlines) == 0
    simple = np.where(is_simple, outlines, np.array(None))
    x, y = (_numbers(axis, DECIMALS) for axis in shapely.get_coordinates(simple).T)
    offsets = np.append(0, shapely.get_num_coordinates(simple).cumsum()).astype(np.int32)
    vertices = pa.ListArray.from_arrays(offsets, compute.binary_join_element_wise(x, y, ","))
    rings = compute.binary_join(vertices, "],[")
    texts = compute.binary_join_element_wise(
        '{"type":"Polygon","coordinates":[[[', rings, "]]]}", ""
    )
    others = pa.array(shapely.to_geojson(outlines[~is_simple]), pa.string())
    return compute.replace_with_mask(texts, pa.array(~is_simple), others)


def _nucleus(nuclei: geopandas.GeoSeries) -> str:
    """QuPath gives a cell one nucleus geometry, so two nuclei are its two parts."""
    whole = nuclei.iloc[0] if len(nuclei) == 1 else snapped(np.array([nuclei.union_all()]))[0]
    return f',"nucleusGeometry":{shapely.to_geojson(whole)}'


def _classification(name: str) -> str:
    fields = {"name": name, "color": class_colour(name)}
    return ',"classification":' + json.dumps(fields, separators=(",", ":"))
