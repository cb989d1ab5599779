"""Label images: a value per pixel, and 0 for background."""

from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage
from skimage.measure import label as connected_labels

from cellstrata.errors import CellstrataError, reading
from cellstrata.geometry import Array, mask_outline
from cellstrata.segmentation import Segmentation, object_table

LabelValues = Literal["ids", "binary", "classes"]


def read_label_image(path: Path, values: LabelValues) -> Segmentation:
    """Without ids, each 4-connected patch of one value is an object."""
    with reading(path, "a label image", "save it as a PNG"), Image.open(path) as image:
        pixels = np.asarray(image)
    if pixels.ndim != 2:
        raise CellstrataError(f"{path} has colours; save the labels with one value per pixel.")
    if values == "ids":
        return from_label_maps(pixels)
    if values == "binary":
        return from_label_maps(connected_labels(pixels > 0, connectivity=1))
    return from_label_maps(connected_labels(pixels, connectivity=1), pixels)


def from_label_maps(ids: Array, classes: Array | None = None) -> Segmentation:
    """An object per id, whose class is the commonest value of `classes` under it."""
    ids = ids.astype(np.int64)
    outlines, names = [], []
    for number, window in enumerate(ndimage.find_objects(ids), start=1):
        if window is None:
            continue
        mask = ids[window] == number
        outlines.append(mask_outline(mask, (window[1].start, window[0].start)))
        value = 0 if classes is None else np.bincount(classes[window][mask].astype(int)).argmax()
        names.append(str(value) if value else None)
    coverage = shapely.box(0, 0, *ids.shape[::-1])
    return Segmentation(object_table(outlines, names), coverage=coverage)
