"""Points in a table with a header: x, y and perhaps a class."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from cellstrata.errors import CellstrataError, reading
from cellstrata.formats.names import same_image
from cellstrata.formats.shapes import Context, Shapes, number
from cellstrata.formats.tables import unguarded
from cellstrata.segmentation import Segmentation

# Headers are compared in lower case, without spaces or marks, and with µ as u.
PIXEL_COLUMNS = ("{}", "{}px", "centroid{}", "centroid{}px")
MICRON_COLUMNS = ("{}um", "centroid{}um")
CLASS_COLUMNS = ("class", "classification", "label", "type")


def read_points_csv(path: Path, context: Context) -> Segmentation:
    cure = "save it as CSV in UTF-8, with a header that names the columns x and y"
    with (
        reading(path, "a table of points", cure),
        path.open(encoding="utf-8-sig", newline="") as file,
    ):
        first_line = file.readline()
        delimiter = max(",;\t", key=first_line.count)
        header = [_plain(name) for name in next(csv.reader([first_line], delimiter=delimiter), [])]
        pattern = _coordinate_columns(header)
        scale = 1.0 if pattern in PIXEL_COLUMNS else _pixels_per_micron(path, context)
        axes = [pattern.format(axis) for axis in "xy"]
        rows = list(_rows(header, axes, csv.reader(file, delimiter=delimiter)))
        class_column = next((name for name in CLASS_COLUMNS if name in header), "")
        shapes = Shapes()
        rows = _of_one_image(rows, context.image_name)
        if "wkt" in header:
            return _outlined(rows)
        places = [[number(row[axis]) for axis in axes] for row in rows]
        points = shapely.points(np.reshape(places, (-1, 2)) * scale)
        for point, row in zip(points, rows, strict=True):
            shapes.add(point, row.get(class_column), "nucleus")
        # Only QuPath names the columns so, and it counts from the scanned area's corner.
        is_qupath = pattern in ("centroid{}um", "centroid{}px")
        return shapes.segmentation(context.scan_origin if is_qupath else (0, 0))


def _outlined(rows: list[dict[str, str]]) -> Segmentation:
    """As `export` writes them."""
    shapes, position = Shapes(), {row.get("id"): number for number, row in enumerate(rows, start=1)}
    for outline, row in zip(shapely.from_wkt([row["wkt"] for row in rows]), rows, strict=True):
        score = number(row["score"]) if row.get("score") else None
        parent = position.get(row["parentid"]) if row.get("parentid") else None
        shapes.add(outline, unguarded(row.get("class", "")), row.get("kind"), score, parent)
    return shapes.segmentation()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold().replace("\N{GREEK SMALL LETTER MU}", "u"))


def _coordinate_columns(header: list[str]) -> str:
    for pattern in (*PIXEL_COLUMNS, *MICRON_COLUMNS):
        if all(pattern.format(axis) in header for axis in "xy"):
            return pattern
    raise ValueError("its first line names no x and y columns")


def _pixels_per_micron(path: Path, context: Context) -> float:
    if context.mpp is None:
        raise CellstrataError(f"{path} has its points in µm; give the pixel size with --mpp.")
    return 1 / context.mpp


def _rows(
    header: list[str], axes: list[str], lines: Iterator[list[str]]
) -> Iterator[dict[str, str]]:
    for line_number, fields in enumerate(lines, start=2):
        if any(field.strip() for field in fields[len(header) :]):
            raise ValueError(
                f"line {line_number} has more fields than the header, as when commas both part "
                "the columns and mark decimals"
            )
        row = dict(zip(header, fields, strict=False))
        # QuPath lists the annotations that hold the cells among them.
        if any(field.strip() for field in fields) and row.get("objecttype") != "Annotation":
            if not all(row.get(axis, "").strip() for axis in axes):
                raise ValueError(f"line {line_number} has no number for x or y")
            yield row


def _of_one_image(rows: list[dict[str, str]], image_name: str | None) -> list[dict[str, str]]:
    names = {row.get("image", "") for row in rows}
    if len(names) <= 1:
        return rows
    ours = {name for name in names if image_name and same_image(name, image_name)}
    if not ours:
        raise ValueError(f"it lists the points of {len(names)} images, and none is this one")
    return [row for row in rows if row.get("image") in ours]
