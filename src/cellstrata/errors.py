"""The error that a user can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CellstrataError(Exception):
    """Bad input. The message is one sentence that names the file, the cause and the cure."""


@contextmanager
def reading(
    path: Path, expected: str, cure: str, let_through: type[Exception] = CellstrataError
) -> Iterator[None]:
    """Turn a parser's failure into a CellstrataError that names the file.

    Parsers of damaged files raise nearly every type of exception, so all are caught.
    """
    if not path.exists():
        raise CellstrataError(f"{path} does not exist; check the path.")
    try:
        yield
    except (let_through, MemoryError):
        raise
    except PermissionError as error:
        raise CellstrataError(f"{path} may not be read; check its permissions.") from error
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise CellstrataError(f"{path} cannot be read as {expected} ({cause}); {cure}.") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write at or under `path` into a CellstrataError."""
    try:
        yield
    except OSError as error:
        raise CellstrataError(
            f"{path} cannot be written ({error.strerror or error}); choose another place with -o."
        ) from error
