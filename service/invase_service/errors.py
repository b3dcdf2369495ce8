"""Errors whose message is meant for the user, and the means to quote their text safely."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

MAX_ERRORS = 20
MAX_QUOTED = 60
# A full disk, a quota, or a limit on a file's size.
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InvaseError(Exception):
    """An error that the user can correct. The message names the cause and the remedy."""


class BundleError(InvaseError):
    """A model bundle is absent, damaged or too new."""


class WriteError(InvaseError, OSError):
    """An output could not be written. The system's own error is its `__cause__`."""


class ModelRejected(InvaseError):
    """Strict training had a serious finding, and published nothing.

    `details` is what `Explainer.inspect` would give, with no version and no digest.
    """

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}


class ErrorDetail(NamedTuple):
    """One thing wrong with an input, and the keys and indices that lead to it."""

    path: tuple[str | int, ...]
    detail: str

    @property
    def pointer(self) -> str:
        """The path as an RFC 6901 JSON Pointer."""
        return "".join("/" + str(p).replace("~", "~0").replace("/", "~1") for p in self.path)


class InvalidInput(InvaseError, ValueError):
    """Instances or options that a model cannot take. `faults` holds the first twenty causes."""

    def __init__(self, faults: Sequence[ErrorDetail]) -> None:
        self.faults = list(faults[:MAX_ERRORS])
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "; ".join(f"{printable(f.pointer, 200)}: {f.detail}" for f in self.faults[:3])


def printable(text: str, limit: int = MAX_QUOTED) -> str:
    """Text that is short and cannot steer a terminal or a log."""
    shown = "".join(char if char.isprintable() else "\ufffd" for char in text[:limit])
    return shown + "…" * (len(text) > limit)


def quote(value: object) -> str:
    """A user's value, for a message."""
    if isinstance(value, str):
        return f"'{printable(value)}'"
    if isinstance(value, list | tuple | dict | bytes):
        return {dict: "an object", bytes: "binary data"}.get(type(value), "a list")
    if isinstance(value, int) and value.bit_length() > 200:
        return "a very large number"
    return printable(str(value))


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that a mistyped name most likely means."""
    folded = {choice[:200].casefold(): choice for choice in choices}
    found = difflib.get_close_matches(name[:200].casefold(), folded, n=1)
    return folded[found[0]] if found else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence with the choice nearest to a mistyped name, or nothing."""
    found = nearest(name, choices)
    return f" Did you mean {quote(found)}?" if found else ""


@contextmanager
def writing(destination: object) -> Iterator[None]:
    """Names `destination` in system errors, which otherwise name no file or a temporary one."""
    try:
        yield
    except (WriteError, BrokenPipeError):
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise WriteError(f"Cannot write {destination}: {cause}.") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvaseError(
            f"This needs the '{extra}' extra ({error.name} is not installed). "
            f"In the project's folder, run: pip install '.[{extra}]'"
        ) from None


def plural(count: int, noun: str) -> str:
    """A count with its regular noun: "1 row", or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
