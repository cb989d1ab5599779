"""GeoJSON as QuPath reads and writes it. Its coordinates count from the scanned area's corner."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, TextIO

import geopandas
import numpy as np
import pandas as pd
import shapely
from shapely.geometry import shape

from cellstrata.drawing.palette import class_colour
from cellstrata.formats.shapes import Context, Shapes, built
from cellstrata.geometry import Array, Point, moved, repaired, snapped
from cellstrata.segmentation import Segmentation

OUR_ID = "cellstrata id"
TYPE_OF_KIND = {"region": "annotation", "nucleus": "detection", "cell": "cell"}
KIND_OF_TYPE = {"detection": "object", "cell": "cell", "tile": "tile"}


def write_qupath(segmentation: Segmentation, file: TextIO) -> None:
    """Regions become annotations, nuclei detections, and cells hold their nuclei."""
    file.write('{"type":"FeatureCollection","features":[')
    for number, feature in enumerate(_all_features(segmentation)):
        file.write(f"{',' if number else ''}\n{feature}")
    file.write("\n]}\n")


def _all_features(segmentation: Segmentation) -> Iterator[str]:
    regions = segmentation.regions.assign(kind="region", score=np.nan, parent_id=None)
    for table in itertools.chain([regions], segmentation.object_batches()):
        yield from _features(table, segmentation.scan_origin)


def _features(table: geopandas.GeoDataFrame, origin: Point) -> Iterator[str]:
    outlines = snapped(moved(table.geometry.to_numpy(), offset=np.negative(origin)))
    table = table.assign(geometry=outlines)[~shapely.is_empty(outlines)]
    is_in_cell = table["parent_id"].isin(table["id"]).to_numpy(bool)
    nuclei: dict[int, list[shapely.Geometry]] = defaultdict(list)
    for parent, outline in zip(
        table["parent_id"][is_in_cell], table.geometry[is_in_cell], strict=True
    ):
        nuclei[parent].append(outline)
    table = table[~is_in_cell]
    columns = (table[name].tolist() for name in ("id", "kind", "class", "score"))
    for geometry, number, kind, name, score in zip(
        shapely.to_geojson(table.geometry.to_numpy()), *columns, strict=True
    ):
        classification = "" if pd.isna(name) else _classification(name)
        measured = "" if pd.isna(score) else f',"Score":{score:.3f}'
        nucleus = f',"nucleusGeometry":{_joined(nuclei[number])}' if number in nuclei else ""
        yield (
            f'{{"type":"Feature","geometry":{geometry}{nucleus},"properties":{{"objectType":"{TYPE_OF_KIND[kind]}"'
            f'{classification},"measurements":{{"{OUR_ID}":{number:d}{measured}}}}}}}'
        )


def _joined(nuclei: list[shapely.Geometry]) -> str:
    """QuPath gives a cell one nucleus geometry, so two nuclei are its two parts."""
    whole = nuclei[0] if len(nuclei) == 1 else snapped(np.array([shapely.union_all(nuclei)]))[0]
    return str(shapely.to_geojson(whole))


@cache
def _classification(name: str) -> str:
    fields = {"name": name, "color": class_colour(name)}
    return ',"classification":' + json.dumps(fields, separators=(",", ":"))


def from_geojson(document: Any, context: Context) -> Segmentation:
    """Features, bare geometries, or a list of either. A cell gives two objects."""
    shapes, analysed = Shapes(), []
    for feature in _features_of(document):
        properties = feature.get("properties") or {}
        kind = KIND_OF_TYPE.get(_object_type(feature, properties))
        name, measurements = _class_of(properties), properties.get("measurements")
        ours = measurements if isinstance(measurements, dict) and OUR_ID in measurements else {}
        geometry = _geometry(feature.get("geometry"))
        if geometry is None or kind == "tile":
            continue
        if ours and kind is None:
            analysed.append(geometry)
            continue
        added = shapes.add(geometry, name, kind, ours.get("Score"))
        if (nucleus := _geometry(feature.get("nucleusGeometry"))) is not None:
            shapes.kinds[added - 1] = "cell"
            for part in shapely.get_parts(built([nucleus])):
                shapes.add(part, name, "nucleus", parent_id=added)
    result = shapes.segmentation(context.scan_origin)
    if analysed:
        area = shapely.union_all(repaired(built(analysed)))
        result.coverage = moved(area, offset=context.scan_origin)
    return result


def _features_of(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _features_of(item)
    elif node["type"] == "FeatureCollection":
        yield from _features_of(node["features"])
    elif node["type"] == "Feature":
        yield node
        yield from _features_of((node.get("properties") or {}).get("childObjects", []))
    else:
        yield {"geometry": node}


def _object_type(feature: dict[str, Any], properties: dict[str, Any]) -> str:
    stated = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return str(stated).lower().removeprefix("path").removesuffix("object")


def _class_of(properties: dict[str, Any]) -> Any:
    stated = properties.get("classification", properties.get("class"))
    if isinstance(stated, dict):
        return stated.get("name") or ": ".join(stated.get("names", ()))
    return stated


def compacted(node: dict[str, Any]) -> dict[str, Any]:
    """For the JSON parser. As lists, the vertices of a large file would take gigabytes."""
    if node.get("type") == "Polygon":
        rings = (np.array(ring, float)[:, :2] for ring in node["coordinates"] if len(ring) >= 3)
        node["coordinates"] = list(rings)
    return node


def _geometry(node: dict[str, Any] | None) -> shapely.Geometry | Array | None:
    if node is None or node["type"] != "Polygon":
        return node and shape(node)
    shell, *holes = node["coordinates"] or [None]
    return shapely.polygons(shell, [*map(shapely.linearrings, holes)]) if holes else shell
