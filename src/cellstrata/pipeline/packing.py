"""A block's outcome as bytes, for the scratch folder and for the way back from a worker.

Outlines lie on a grid, so the steps between their vertices are small whole numbers. Those take
under half the room that the result does.
"""

import io
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import geopandas
import imagecodecs
import numpy as np
import pandas as pd
import shapely

from cellstrata.geometry import DECIMALS, Array, Box, Geometries, rings_of
from cellstrata.pipeline.regions import Pieces
from cellstrata.segmentation import object_table

GRID = 10**DECIMALS


class Found(NamedTuple):
    objects: geopandas.GeoDataFrame
    """In the slide's pixels."""
    pieces: Pieces
    unreadable: list[Box]
    seconds: dict[str, float]


def packed(found: Found) -> bytes:
    objects, (pieces, layers) = found.objects, found.pieces
    (kinds, kind_names), (classes, names) = (pd.factorize(objects[c]) for c in ("kind", "class"))
    facts = [list(kind_names), list(names), found.unreadable, found.seconds]
    arrays: dict[str, Any] = {
        "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        "numbers": [objects["id"], objects["parent_id"].to_numpy(int, na_value=-1), kinds, classes],
        "scores": objects["score"].to_numpy(np.float32),
        "layers": layers,
        **_packed_shapes(np.append(objects.geometry.to_numpy(), pieces)),
    }
    file = io.BytesIO()
    np.savez(file, **arrays)
    return bytes(imagecodecs.zstd_encode(file.getvalue(), level=1))


def unpacked(stored: bytes) -> Found:
    with np.load(io.BytesIO(imagecodecs.zstd_decode(stored))) as file:
        arrays = dict(file)
    kind_names, names, unreadable, seconds = json.loads(arrays["facts"].tobytes())
    (ids, parents, kinds, classes), shapes = arrays["numbers"], _unpacked_shapes(arrays)
    objects = object_table(
        shapes[: len(ids)],
        np.array([*names, None], object)[classes],
        arrays["scores"],
        np.array([*kind_names, None], object)[kinds],
        pd.arrays.IntegerArray(parents, parents < 0),
    )
    # The pieces are kept to the end, and a view would keep the objects too.
    pieces = shapes[len(ids) :].copy(), arrays["layers"]
    return Found(objects.assign(id=ids), pieces, [Box(*box) for box in unreadable], seconds)


def _packed_shapes(shapes: Geometries) -> dict[str, Array]:
    rings = rings_of(shapes)
    steps = np.diff(np.rint(rings.vertices.T * GRID).astype("<i4"), prepend=np.int32(0))
    # With the sign in the lowest bit, the higher bytes are nearly all zero.
    folded = (steps << 1 ^ steps >> 31).ravel()
    shells = np.flatnonzero(~rings.is_hole)
    return {
        "steps": np.ascontiguousarray(folded.view(np.uint8).reshape(-1, 4).T),
        "is_single": shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON,
        "vertices": rings.lengths,
        "rings": np.diff(shells, append=len(rings.lengths)),
        "parts": np.bincount(rings.owner[shells], minlength=len(shapes)),
    }


def _unpacked_shapes(arrays: Mapping[str, Array]) -> Geometries:
    folded = np.ascontiguousarray(arrays["steps"].T).view("<i4").reshape(2, -1)
    points = np.ascontiguousarray((folded >> 1 ^ -(folded & 1)).cumsum(axis=1).T / GRID)
    offsets = [np.append(0, arrays[name].cumsum()) for name in ("vertices", "rings")]
    parts = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)
    owner = np.arange(len(arrays["parts"])).repeat(arrays["parts"])
    shapes, is_single = np.full(len(arrays["parts"]), shapely.Polygon()), arrays["is_single"][owner]
    shapes[owner[is_single]] = parts[is_single]
    shapely.multipolygons(parts[~is_single], indices=owner[~is_single], out=shapes)
    return shapes
