"""Progress messages and bars, on stderr."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(items: Iterable[Item], title: str, total: int | None = None) -> Iterable[Item]:
    """A bar on a terminal, and a line now and then in a log."""
    interval = 0.2 if sys.stderr.isatty() else 15
    layout = "{desc}: {percentage:3.0f}% {bar:24} {elapsed}"
    tracked: Iterable[Item] = tqdm(items, title, total, mininterval=interval, bar_format=layout)
    return tracked
