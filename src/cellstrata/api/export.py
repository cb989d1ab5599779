"""Write a result in another tool's format."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from cellstrata.api.load import load
from cellstrata.errors import CellstrataError, writing
from cellstrata.files import replacing
from cellstrata.formats.coco_writer import write_coco
from cellstrata.formats.qupath import write_qupath
from cellstrata.results.run_record import RUN_FILE
from cellstrata.segmentation import Segmentation

WRITERS: dict[str, Callable[[Segmentation, TextIO], None]] = {
    "qupath": write_qupath,
    "coco": write_coco,
}
FORMAT_OF_SUFFIX = {".geojson": "qupath", ".json": "qupath"}


def export(
    result: Segmentation | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
) -> Path:
    """Write a segmentation, or whatever `load` opens, to a file. Its suffix chooses the format."""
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
