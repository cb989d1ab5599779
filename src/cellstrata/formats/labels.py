"""Choose the reader of a label file."""

from collections.abc import Callable
from pathlib import Path

from cellstrata.formats.hovernet_mat import read_hovernet_mat
from cellstrata.formats.imagescope import read_imagescope
from cellstrata.formats.label_image import LabelValues, read_label_image
from cellstrata.formats.points_csv import read_points_csv
from cellstrata.segmentation import Segmentation

READERS: dict[str, Callable[[Path], Segmentation]] = {
    ".mat": read_hovernet_mat,
    ".csv": read_points_csv,
    ".xml": read_imagescope,
}


def read_labels(path: Path, values: LabelValues = "ids") -> Segmentation:
    """`values` says what the pixels mean, if the file is a label image."""
    reader = READERS.get(path.suffix.lower())
    return reader(path) if reader else read_label_image(path, values)
