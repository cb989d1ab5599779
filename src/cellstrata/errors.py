"""The error that a user can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CellstrataError(Exception):
    """Bad input. The message is one sentence that names the file, the cause and the cure."""


@contextmanager
def reading(path: Path, expected: str, cure: str) -> Iterator[None]:
    """Turn a parser's failure into a CellstrataError that names the file.

    Parsers of damaged files raise nearly every type of exception, so all are caught.
    """
    if not path.exists():
        raise CellstrataError(f"{path} does not exist; check the path.")
    try:
        yield
    except (CellstrataError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise CellstrataError(f"{path} cannot be read as {expected} ({cause}); {cure}.") from error
