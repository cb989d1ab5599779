"""Which pages of a TIFF are the slide, and their pixel size."""

import math
import re
from typing import Any, cast
from xml.etree.ElementTree import Element

from defusedxml import ElementTree
from tifffile import RESUNIT, TiffFile, TiffPageSeries

from cellstrata.geometry import Point
from cellstrata.slides.source import UnusableSlideError

MICRONS_PER_UNIT: dict[Any, float] = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", r"\u00B5m", RESUNIT.MICROMETER), 1),
    **dict.fromkeys(("mm", RESUNIT.MILLIMETER), 1e3),
    **dict.fromkeys(("cm", RESUNIT.CENTIMETER), 1e4),
    **dict.fromkeys(("inch", RESUNIT.INCH), 25_400),
    "nm": 1e-3,
    "m": 1e6,
}


def slide_levels(tiff: TiffFile) -> list[TiffPageSeries]:
    """The largest image and its reductions; labels and thumbnails are left out."""
    main = _main_series(tiff)
    _require_one_plane(main)
    for channel in _ome_pixels(tiff, main).iterfind("{*}Channel"):
        if channel.get("Fluor") or channel.get("ExcitationWavelength"):
            raise UnusableSlideError("is a fluorescence image; give a brightfield one.")
    mpp = _ome_pixel_size(tiff, main)
    others = [series for series in tiff.series if series is not main]
    if tiff.series[0].kind != "svs" and any(
        size_of(other) == size_of(main) or (mpp and _ome_pixel_size(tiff, other) == mpp)
        for other in others
    ):
        raise UnusableSlideError("holds several scans or planes; save each in a file of its own.")
    levels = list(main.levels)
    if len(levels) == 1 and not tiff.is_ome:
        levels += [other for other in others if _is_reduction(other, main)]
    return sorted(levels, key=size_of, reverse=True)


def size_of(series: TiffPageSeries) -> tuple[int, int]:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def pixel_size(tiff: TiffFile) -> Point | None:
    main = _main_series(tiff)
    page = main.keyframe
    if mpp := _ome_pixel_size(tiff, main):
        return mpp
    if page.description.startswith("Aperio"):
        found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description)
        if found:
            return (float(found[1].replace(",", ".")),) * 2
    unit = MICRONS_PER_UNIT.get((tiff.imagej_metadata or {}).get("unit", page.resolutionunit))
    x, y = page.resolution
    return (unit / x, unit / y) if unit and x and y and (x, y, unit) != (1, 1, 25_400) else None


def _main_series(tiff: TiffFile) -> TiffPageSeries:
    return max(tiff.series, key=lambda series: math.prod(size_of(series)))


def _require_one_plane(series: TiffPageSeries) -> None:
    page = series.keyframe
    extra = {axis: n for axis, n in zip(series.axes, series.shape, strict=True) if n > 1}
    if "Z" in extra:
        raise UnusableSlideError(
            f"is a z-stack of {extra['Z']} planes; save the sharpest plane on its own."
        )
    channels = extra.get("C", 1) * page.samplesperpixel
    has_alpha = any(page.extrasamples) or page.photometric > 1
    if channels not in ((1, 2, 3, 4) if has_alpha and "C" not in extra else (1, 3)):
        raise UnusableSlideError(
            f"has {channels} channels, as fluorescence images do; give a brightfield image."
        )
    if planes := [n for axis, n in extra.items() if axis not in "YXSC"]:
        raise UnusableSlideError(
            f"is a stack of {math.prod(planes)} images; save one of them on its own."
        )


def _is_reduction(other: TiffPageSeries, main: TiffPageSeries) -> bool:
    (width, height), (full_width, full_height) = size_of(other), size_of(main)
    return bool(
        other.keyframe.is_tiled
        and other.axes == main.axes
        and other.dtype == main.dtype
        and abs(width / full_width - height / full_height) < 1 / min(full_width, full_height)
    )


def _ome_pixels(tiff: TiffFile, series: TiffPageSeries) -> Element:
    """What the OME metadata says of a series; an empty element if it says nothing."""
    if tiff.is_ome:
        for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"):
            if (int(pixels.get("SizeX")), int(pixels.get("SizeY"))) == size_of(series):
                return cast(Element, pixels)
    return Element("Pixels")


def _ome_pixel_size(tiff: TiffFile, series: TiffPageSeries) -> Point | None:
    pixels = _ome_pixels(tiff, series)
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * MICRONS_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return (x, y or x) if x else None
