"""Read a file of which every drawn polygon is a region."""

from pathlib import Path

import geopandas
import numpy as np
import shapely

from cellstrata.datasets.roles import choose_roles
from cellstrata.datasets.settling import settled
from cellstrata.errors import CellstrataError
from cellstrata.formats.labels import read_labels
from cellstrata.formats.shapes import Context
from cellstrata.segmentation import Segmentation, only_layers


def read_regions(path: Path, on: Segmentation) -> geopandas.GeoDataFrame:
    """Holes are cut out. Points, lines and detections are passed over."""
    labels = read_labels(path, Context(on.image_name, on.mpp, on.scan_origin, "classes"))
    if labels.size and on.size and labels.size != on.size:
        raise CellstrataError(f"{path} has another size than the slide; save both at one size.")
    labels.mpp, objects = on.mpp, labels.objects
    (roles,) = choose_roles([labels], {})
    is_detection = objects["kind"].isin(["nucleus", "cell"]) | (
        objects["kind"].isin(["object"]) & (roles != "region")
    )
    is_drawn = (objects.area > 0) & ~is_detection & ~np.isin(roles, ("hole", "ignore"))
    roles = np.where(is_drawn, "region", np.where(roles == "hole", "hole", "background"))
    regions = settled(labels, roles, {}).regions
    regions = only_layers(regions)
    if not len(regions):
        raise CellstrataError(f"{path} holds no polygon; draw the regions as closed shapes.")
    if on.size and not regions.intersects(shapely.box(0, 0, *on.size)).any():
        raise CellstrataError(
            f"{path} lies outside the slide; draw it on that slide, in full-resolution pixels."
        )
    return regions
