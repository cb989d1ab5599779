"""Aperio ImageScope XML: each Region is the outline of one object."""

from pathlib import Path

import numpy as np
import shapely
from defusedxml import ElementTree

from cellstrata.errors import reading
from cellstrata.geometry import repaired
from cellstrata.segmentation import Segmentation, object_table


def read_imagescope(path: Path) -> Segmentation:
    with reading(path, "ImageScope XML", "save the annotations from ImageScope again"):
        rings = [
            [(float(v.attrib["X"]), float(v.attrib["Y"])) for v in region.iter("Vertex")]
            for region in ElementTree.parse(path).iter("Region")
        ]
    outlines = repaired(np.array([shapely.Polygon(r) for r in rings if len(r) >= 3], object))
    return Segmentation(object_table(outlines[~shapely.is_empty(outlines)]))
