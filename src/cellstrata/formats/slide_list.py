"""The slides that a user means by files, folders and CSV lists."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cellstrata.errors import CellstrataError, reading
from cellstrata.formats.names import IMAGE_SUFFIXES
from cellstrata.formats.shapes import number
from cellstrata.formats.tables import opened_csv
from cellstrata.results.folder import is_result
from cellstrata.slides.openslide_source import dicom_series

LIST_SUFFIXES = (".csv", ".tsv")
ONE_FILE_SUFFIXES = set(IMAGE_SUFFIXES) - {".dcm"}
PATH_COLUMNS = ("slide", "path", "file", "image")


class Listed(NamedTuple):
    path: Path
    mpp: float | None = None
    roi: Path | None = None
    error: str | None = None


def listed_slides(inputs: Iterable[Path], mpp: float | None, roi: Path | None) -> list[Listed]:
    """Each slide once. `mpp` and `roi` are for those that have none of their own."""
    slides: dict[str, Listed] = {}
    for each in (each for path in inputs for each in _of_input(path)):
        each = each._replace(mpp=mpp if each.mpp is None else each.mpp, roi=each.roi or roi)
        place = os.path.realpath(each.path)
        first = slides.setdefault(place, each)
        if first[1:3] != each[1:3]:  # the second result would replace the first
            slides[place] = first._replace(
                error=f"{each.path} is listed twice with different settings; "
                "list it once, with all its regions in one file."
            )
    return list(slides.values())


def _of_input(path: Path) -> list[Listed]:
    try:
        if path.is_dir():
            slides = list(_in_folder(path, set()))
        else:
            slides = list(_in_list(path)) if _suffix(path) in LIST_SUFFIXES else [Listed(path)]
    except CellstrataError as error:
        return [Listed(path, error=str(error))]
    return slides or [Listed(path, error=f"{path} holds no slide; check the path.")]


def _in_folder(folder: Path, seen: set[Path]) -> Iterator[Listed]:
    """Subfolders too, but for hidden ones and results."""
    if folder.resolve() in seen:  # a link may lead back up
        return
    seen.add(folder.resolve())
    try:
        with reading(folder, "a folder", "check it"):
            if is_result(folder):
                return
            entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
            files = [each for each in entries if not each.is_dir()]
            series = dicom_series(each for each in files if _suffix(each) not in ONE_FILE_SUFFIXES)
    except CellstrataError as error:
        yield Listed(folder, error=str(error))
        return
    slides = [each for each in files if _suffix(each) in ONE_FILE_SUFFIXES]
    has_dicom = any(_suffix(each) == ".dcm" for each in files)
    # A folder of one DICOM slide gives it its name. One of none that opens gets the error.
    is_slide = len(series) == 1 or (has_dicom and not series)
    yield from map(Listed, [*([folder] if is_slide else series), *slides])
    for each in entries:
        if each.is_dir():
            yield from _in_folder(each, seen)


def _suffix(path: Path) -> str:
    return path.suffix.lower()


def _in_list(path: Path) -> Iterator[Listed]:
    """Paths count from the list's folder."""
    cure = "save it as CSV in UTF-8, with the columns slide and, if wanted, mpp and roi"
    with reading(path, "a list of slides", cure), opened_csv(path) as (header, rows):
        column = next((name for name in PATH_COLUMNS if name in header), None)
        if column is None:
            raise ValueError("its first line names no column slide")
        for line, row in rows:
            slide, mpp, roi = (row.get(name, "").strip() for name in (column, "mpp", "roi"))
            if not slide or "\0" in slide:
                raise ValueError(f"line {line} names no slide")
            listed = Listed(path.parent / slide, None, path.parent / roi if roi else None)
            try:
                yield listed._replace(mpp=number(mpp) if mpp else None)
            except ValueError:
                yield listed._replace(
                    error=f"{path} has {mpp!r} as the mpp in line {line}; give a number only."
                )
