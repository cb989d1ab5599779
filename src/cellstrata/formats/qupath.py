"""GeoJSON as QuPath reads and writes it. Its coordinates count from the scanned area's corner."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, TextIO

import geopandas
import numpy as np
import pandas as pd
import shapely
from shapely.geometry import shape

from cellstrata.drawing.palette import class_colour
from cellstrata.errors import CellstrataError, reading
from cellstrata.geometry import Point, moved, repaired, snapped
from cellstrata.segmentation import Segmentation


def write_qupath(segmentation: Segmentation, file: TextIO) -> None:
    """Regions become annotations and objects detections, a feature to a line."""
    file.write('{"type":"FeatureCollection","features":[')
    for number, feature in enumerate(_all_features(segmentation)):
        file.write(f"{',' if number else ''}\n{feature}")
    file.write("\n]}\n")


def _all_features(segmentation: Segmentation) -> Iterator[str]:
    yield from _features(segmentation.regions, "annotation", segmentation.scan_origin)
    for objects in segmentation.object_batches():
        yield from _features(objects, "detection", segmentation.scan_origin)


def _features(table: geopandas.GeoDataFrame, object_type: str, origin: Point) -> Iterator[str]:
    outlines = snapped(moved(table.geometry.to_numpy(), offset=np.negative(origin)))
    table = table.assign(geometry=outlines)[~shapely.is_empty(outlines)]
    scores = table["score"] if "score" in table else np.full(len(table), np.nan)
    geometries = shapely.to_geojson(table.geometry.to_numpy())
    for geometry, number, name, score in zip(
        geometries, table["id"], table["class"], scores, strict=True
    ):
        classification = "" if pd.isna(name) else _classification(name)
        measured = "" if pd.isna(score) else f',"Score":{score:.3f}'
        yield (
            f'{{"type":"Feature","geometry":{geometry},"properties":{{"objectType":"{object_type}"'
            f'{classification},"measurements":{{"cellstrata id":{number:d}{measured}}}}}}}'
        )


@cache
def _classification(name: str) -> str:
    fields = {"name": name, "color": class_colour(name)}
    return ',"classification":' + json.dumps(fields, separators=(",", ":"))


def read_area(path: Path, origin: Point) -> shapely.Geometry:
    """The union of a file's polygons, in the slide's pixels. Points and lines are passed over."""
    with reading(path, "GeoJSON", "export the annotations from QuPath as GeoJSON"):
        polygons = np.array(list(_polygons(json.loads(path.read_bytes()))), object)
        area = shapely.union_all(repaired(polygons))
    if not area.area:
        raise CellstrataError(f"{path} holds no polygon; draw the area as a closed shape.")
    return moved(shapely.force_2d(area), offset=origin)


def _polygons(node: Any) -> Iterator[shapely.Geometry]:
    if isinstance(node, list):
        for item in node:
            yield from _polygons(item)
    elif isinstance(node, dict):
        if node.get("type") in ("Polygon", "MultiPolygon"):
            yield shape(node)
        yield from _polygons([node.get(key) for key in ("features", "geometry", "geometries")])
