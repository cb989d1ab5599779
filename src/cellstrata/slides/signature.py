"""Notice that a slide's files have changed, without reading gigabytes."""

import hashlib
from pathlib import Path

from cellstrata.errors import reading
from cellstrata.slides.slide import Slide

SAMPLES, SAMPLE_BYTES = 64, 16_384


def signature(slide: Slide) -> str:
    """Of each file's size and time of writing, and of samples of its bytes."""
    digest = hashlib.sha256(ascii((slide.identity, slide.size)).encode())
    for path in _files(slide.path) if slide.path else ():
        with reading(path, "a part of a slide", "copy it again"), path.open("rb") as file:
            status = path.stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
            for start in range(0, status.st_size, max(SAMPLE_BYTES, status.st_size // SAMPLES)):
                file.seek(start)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()


def _files(path: Path) -> list[Path]:
    """A DICOM slide is a folder, and a MIRAX slide has one beside it."""
    folder = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    return [each for each in (path, *sorted(folder.glob("[!.]*"))) if each.is_file()]
