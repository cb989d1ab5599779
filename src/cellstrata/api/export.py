"""Open a result, and write it in another tool's format."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from cellstrata.errors import CellstrataError, writing
from cellstrata.files import replacing
from cellstrata.formats.qupath import write_qupath
from cellstrata.results.folder import Result
from cellstrata.results.run_record import RUN_FILE
from cellstrata.segmentation import Segmentation

WRITERS: dict[str, Callable[[Segmentation, TextIO], None]] = {"qupath": write_qupath}
FORMAT_OF_SUFFIX = {".geojson": "qupath", ".json": "qupath"}


def load(folder: str | os.PathLike[str]) -> Result:
    """Open a result folder."""
    return Result(Path(folder))


def export(
    result: Segmentation | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
) -> Path:
    """Write a segmentation or a result folder to a file. Its suffix chooses the format."""
    path = Path(path)
    writer = WRITERS.get(format or FORMAT_OF_SUFFIX.get(path.suffix.lower(), ""))
    if writer is None:
        cause = f"{format} is not a format" if format else f"{path} has no known suffix"
        raise CellstrataError(
            f"{cause}; end the file's name in .geojson, or give --format {' or '.join(WRITERS)}."
        )
    if path.name == RUN_FILE:
        raise CellstrataError(f"{path} is the name of a result's own record; choose another.")
    segmentation = result if isinstance(result, Segmentation) else load(result)
    with writing(path), replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        writer(segmentation, file)
    return path
