"""The error that a user can act on."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cellstrata.wording import in_users_words

MAX_CAUSE = 300
MOST_LISTED = 12


class CellstrataError(Exception):
    """Bad input. The message is one sentence that names the file, the cause and the cure."""

    def __init__(self, message: str = "") -> None:
        super().__init__(in_users_words(message))


class NewerFormatError(CellstrataError):
    """The file is sound, and must be left alone."""


class ClusterError(CellstrataError):
    """No slide can go on."""


@contextmanager
def reading(
    path: Path,
    expected: str,
    cure: str,
    let_through: tuple[type[Exception], ...] = (CellstrataError,),
) -> Iterator[None]:
    """Turn a parser's failure into a CellstrataError that names the file.

    Parsers of damaged files raise nearly every type of exception, so all are caught.
    """
    if not path.exists():
        raise CellstrataError(f"{path} does not exist; check the path.")
    passed: tuple[type[Exception], ...] = (*let_through, MemoryError)
    try:
        yield
    except passed:
        raise
    except PermissionError as error:
        raise CellstrataError(
            f"{path} cannot be read, because access is denied; check its permissions."
        ) from error
    except Exception as error:
        raise CellstrataError(
            f"{path} cannot be read as {expected} ({cause_of(error)}); {cure}."
        ) from error


def cause_of(error: Exception) -> str:
    """A library's error in a few words."""
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, UnicodeDecodeError):
        return "its text is not UTF-8"
    if hasattr(error, "errors"):  # pydantic's, which is too slow to import for `--help`
        return "; ".join(map(_invalid_field, error.errors()))
    return " ".join(str(error).split()).rstrip(".")[:MAX_CAUSE] or type(error).__name__


def bug_message(path: object, error: Exception) -> str:
    cause = f"{type(error).__name__}: {cause_of(error)}"
    return f"{path} failed because of a bug in cellstrata ({cause}); please report it."


def listed(names: list[str]) -> str:
    more = len(names) - MOST_LISTED
    return ", ".join(names[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _invalid_field(detail: dict[str, Any]) -> str:
    key = ".".join(str(part) for part in detail["loc"] if not isinstance(part, int))
    if detail["type"] == "extra_forbidden":
        return f"{key} is an unknown key"
    return f"{key}: {detail['msg']}".removeprefix(": Value error, ")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write at or under `path` into a CellstrataError."""
    try:
        yield
    except OSError as error:
        cure = "choose another place with -o"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cure = "free some space, and run it again"
        elif isinstance(error, PermissionError):
            cure = f"close it in any program that has it open, or {cure}"
        raise CellstrataError(
            f"{path} cannot be written ({error.strerror or error}); {cure}."
        ) from error


def require_known_format(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise NewerFormatError(
            f"{path} is from a newer cellstrata than this one; upgrade cellstrata to open it."
        )
