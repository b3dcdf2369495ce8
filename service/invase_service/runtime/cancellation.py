"""Stopping work that nobody waits for any longer."""

from collections.abc import Callable
from contextvars import ContextVar

# Whoever starts long work may set this, in the thread that does the work.
is_abandoned: ContextVar[Callable[[], bool] | None] = ContextVar("is_abandoned", default=None)


class Abandoned(BaseException):
    """Like a cancellation, it must pass every handler of ordinary errors."""


def stop_if_abandoned() -> None:
    if (check := is_abandoned.get()) and check():
        raise Abandoned
