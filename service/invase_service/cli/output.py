"""The commands' standard output."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from invase_service.errors import NO_SPACE, writing


@contextmanager
def standard_output() -> Iterator[None]:
    """Flushes it when the block ends, and names it in the error if it is on a full disk."""
    try:
        yield
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        discard_output()
        with writing("the standard output"):
            raise


def discard_output() -> None:
    """After a failed write, Python would try again on exit, and print a second error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
