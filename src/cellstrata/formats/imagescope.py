"""Aperio ImageScope XML. A region's class is its layer's name, or else its own text."""

from xml.etree.ElementTree import Element

import numpy as np
import shapely

from cellstrata.formats.shapes import (
    Shapes,
    ellipse,
    number,
    repaired_in_limits,
    ring_polygon,
    without_holes,
)
from cellstrata.segmentation import Segmentation

# Types 3 and 4 are the arrow and the ruler. Some writers name the shape in GeoShape instead.
SHAPE_OF_TYPE = {"1": "Rectangle", "2": "Ellipse", "3": "Line", "4": "Line", "5": "Points"}


def from_imagescope(root: Element) -> Segmentation:
    """A negative region is cut out of the regions of its layer."""
    shapes = Shapes()
    for layer in root.iter("Annotation"):
        regions = list(layer.iter("Region"))
        drawn = repaired_in_limits(np.array([_geometry(region) for region in regions], object))
        is_negative = np.array([region.get("NegativeROA") == "1" for region in regions], bool)
        holes = list(drawn[is_negative])
        for region, geometry, negative in zip(regions, drawn, is_negative, strict=True):
            if not negative:
                geometry = without_holes(geometry, holes) if holes and geometry.area else geometry
                shapes.add(geometry, layer.get("Name") or region.get("Text"))
    result = shapes.segmentation()
    result.mpp = number(root.get("MicronsPerPixel") or "0") or None
    return result


def _geometry(region: Element) -> shapely.Geometry:
    vertices = (each for each in region.iter() if each.tag in ("Vertex", "V"))
    points = np.reshape([(number(v.attrib["X"]), number(v.attrib["Y"])) for v in vertices], (-1, 2))
    shape = region.get("GeoShape") or SHAPE_OF_TYPE.get(region.get("Type", ""))
    if shape == "Points":
        return shapely.MultiPoint(points)
    if shape == "Line" and len(points) == 2:
        return shapely.LineString(points)
    if shape == "Rectangle" and len(points) == 2:
        return shapely.box(*points.ravel())
    if shape == "Ellipse" and len(points) in (2, 4):
        return ellipse(points.mean(axis=0), np.diag(np.ptp(points, axis=0) / 2))
    return ring_polygon(points)
