"""A slide's finished blocks, in a hidden folder beside the results, until its result is whole."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cellstrata.files import replacing


class BusyError(Exception):
    """Another run is at work on this slide."""


class Scratch:
    def __init__(self, folder: Path, fingerprint: str) -> None:
        """Only blocks with this fingerprint are used. `draft` is for writing the result in."""
        self._folder = folder
        self._blocks, self.draft = folder / fingerprint[:32], folder / "result"

    def start(self) -> None:
        for entry in list(self._folder.glob("*")):
            if entry != self._blocks:
                shutil.rmtree(entry, ignore_errors=True)
        self.draft.mkdir(parents=True)

    def names(self) -> set[str]:
        return {path.name for path in self._blocks.glob("[!.]*")}

    def read(self, name: str) -> bytes:
        return (self._blocks / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        with replacing(self._blocks / name) as partial:
            partial.write_bytes(content)

    def remove_blocks(self) -> None:
        shutil.rmtree(self._blocks, ignore_errors=True)

    def tidy(self) -> None:
        """Only finished blocks stay."""
        shutil.rmtree(self.draft, ignore_errors=True)
        if not self.names():
            self.remove_blocks()
        with suppress(OSError):
            self._folder.rmdir()


@contextmanager
def locked_scratch(out: Path, source: str, fingerprint: str, wait: bool) -> Iterator[Scratch]:
    """One run at a time works on a slide in `out`. The system frees a killed run's lock."""
    folder = out / f".partial-{hashlib.sha256(ascii(source).encode()).hexdigest()[:16]}"
    lock_file = folder.with_name(f"{folder.name}.lock")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file).acquire(blocking=wait)
    except Timeout:
        raise BusyError from None
    scratch = Scratch(folder, fingerprint)
    with lock:
        try:
            yield scratch
        finally:
            scratch.tidy()
            with suppress(OSError):  # Windows keeps an open file, and filelock deletes it there
                lock_file.unlink()
