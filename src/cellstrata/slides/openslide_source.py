"""The vendors' formats, through OpenSlide."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from cellstrata.geometry import Array, Box
from cellstrata.slides.colour import GLASS
from cellstrata.slides.source import (
    OnDamage,
    UnusableSlideError,
    assembled,
    pyramid,
    require_size_in_limit,
)

# OpenSlide interpolates a level by where the request starts. Requests on a fixed grid give
# a pixel the same value in whichever block it is read.
GRID = 128


class OpenSlideSource:
    def __init__(self, path: Path) -> None:
        self._path, self._slide = path, openslide.OpenSlide(path)
        require_size_in_limit(*self._slide.dimensions)
        self._downsamples = self._slide.level_downsamples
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

    def read(self, level: int, box: Box, on_damage: OnDamage) -> Array:
        step = GRID * self._downsamples[level]

        def read_tile(column: int, row: int) -> Array:
            corner = round(column * step), round(row * step)
            tile = self._region(corner, level)
            glass = Image.new("RGB", tile.size, (GLASS,) * 3)
            glass.paste(tile, mask=tile)
            return np.asarray(glass)

        return assembled(box, (GRID, GRID), read_tile, on_damage)

    def _region(self, corner: tuple[int, int], level: int) -> Image.Image:
        """One bad tile spoils a handle for all threads, so only a failure on a new one counts."""
        try:
            return self._slide.read_region(corner, level, (GRID, GRID))
        except openslide.OpenSlideError:
            try:
                fresh = openslide.OpenSlide(self._path)
            except openslide.OpenSlideError as error:
                raise OSError(f"it no longer opens: {error}") from error
        tile = fresh.read_region(corner, level, (GRID, GRID))
        self._slide = fresh
        return tile

    def close(self) -> None:
        self._slide.close()


def dicom_series(files: Iterable[Path]) -> list[Path]:
    """A file of each slide. OpenSlide takes any one of a series, and finds the others beside it."""
    file_of_series = {}
    for path in files:
        if path.is_file() and openslide.OpenSlide.detect_format(path) == "dicom":
            with openslide.OpenSlide(path) as slide:
                file_of_series[slide.properties["dicom.SeriesInstanceUID"]] = path
    return list(file_of_series.values())


def open_dicom_folder(folder: Path) -> OpenSlideSource:
    series = dicom_series(sorted(folder.iterdir()))
    if len(series) != 1:
        raise UnusableSlideError(
            "is a folder, but not that of one DICOM slide; name the slide files in it instead."
        )
    return OpenSlideSource(series[0])
