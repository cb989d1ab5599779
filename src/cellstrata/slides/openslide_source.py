"""The vendors' formats, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from cellstrata.geometry import Array, Box
from cellstrata.slides.colour import GLASS
from cellstrata.slides.source import UnusableSlideError, assembled, pyramid

# OpenSlide interpolates a level by where the request starts. Requests on a fixed grid give
# a pixel the same value in whichever block it is read.
GRID = 128


class OpenSlideSource:
    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        self.levels = pyramid(list(self._slide.level_dimensions))
        properties = self._slide.properties
        x_mpp, y_mpp = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        self.mpp = (x_mpp, y_mpp) if x_mpp and y_mpp else None
        whole = Box(0, 0, *self._slide.dimensions)
        x, y, width, height = (
            int(properties.get(f"openslide.bounds-{name}", default))
            for name, default in zip(("x", "y", "width", "height"), whole, strict=True)
        )
        self.scanned = Box(x, y, x + width, y + height)

    def read(self, level: int, box: Box) -> Array:
        step = GRID * self._slide.level_downsamples[level]

        def read_tile(column: int, row: int) -> Array:
            corner = round(column * step), round(row * step)
            tile = self._slide.read_region(corner, level, (GRID, GRID))
            glass = Image.new("RGB", tile.size, (GLASS,) * 3)
            glass.paste(tile, mask=tile)
            return np.asarray(glass)

        return assembled(box, (GRID, GRID), read_tile)

    def close(self) -> None:
        self._slide.close()


def open_dicom_folder(folder: Path) -> OpenSlideSource:
    """OpenSlide takes any one file of a series, and finds the others beside it."""
    file_of_series = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and openslide.OpenSlide.detect_format(path) == "dicom":
            with openslide.OpenSlide(path) as slide:
                file_of_series[slide.properties["dicom.SeriesInstanceUID"]] = path
    if len(file_of_series) != 1:
        raise UnusableSlideError(
            "is a folder, but not that of one DICOM slide; name the slide files in it instead."
        )
    return OpenSlideSource(*file_of_series.values())
