"""DICOM bulk annotations, in the pixels of the image that they refer to."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import shapely

from cellstrata.errors import CellstrataError, reading
from cellstrata.formats.shapes import Context, Shapes, ellipse, ring_polygon
from cellstrata.geometry import Array
from cellstrata.segmentation import Segmentation

CODE_OF_KIND = {"nucleus": "84640000", "cell": "4421005", "region": "85756007"}


def require_highdicom(what: object) -> None:
    if not find_spec("highdicom"):
        raise CellstrataError(f"For {what}, install cellstrata with its `dicom` extra.")


def read_dicom(path: Path, context: Context) -> Segmentation:
    """An annotation's class is its group's label."""
    require_highdicom(path)
    from highdicom.ann import annread

    with reading(path, "DICOM bulk annotations", "save them in 2D image coordinates"):
        stored = annread(path)
        if stored.AnnotationCoordinateType != "2D" or stored.PixelOriginInterpretation != "VOLUME":
            raise ValueError("its coordinates are not those of the whole image's pixels")
        shapes = Shapes()
        for group in stored.get_annotation_groups():
            for points in group.get_graphic_data("2D"):
                shapes.add(_geometry(group.graphic_type.value, np.asarray(points)), group.label)
        return shapes.segmentation()


def _geometry(graphic_type: str, points: Array) -> shapely.Geometry:
    if graphic_type == "POINT":
        return shapely.Point(points[0])
    if graphic_type == "POLYLINE":
        return shapely.LineString(points)
    if graphic_type == "ELLIPSE":  # the two ends of each axis
        return ellipse(points.mean(axis=0), (points[[0, 2]] - points[[1, 3]]) / 2)
    return ring_polygon(points)
