"""HoVer-Net's MATLAB files: `inst_map`, and perhaps `type_map`."""

from pathlib import Path

from scipy.io import loadmat

from cellstrata.errors import reading
from cellstrata.formats.label_image import from_label_maps
from cellstrata.segmentation import Segmentation


def read_hovernet_mat(path: Path) -> Segmentation:
    with reading(path, "a HoVer-Net label file", "it must hold an array named inst_map"):
        maps = loadmat(path)
        return from_label_maps(maps["inst_map"], maps.get("type_map"))
