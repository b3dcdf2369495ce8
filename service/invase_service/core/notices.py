"""The warnings that come with answers."""

from collections.abc import Collection, Iterable
from typing import Any

from invase_service.core.batch import Batch
from invase_service.errors import printable

MAX_UNKNOWN_KEYS = 10


class Warnings(dict[int, list[dict[str, Any]]]):
    """Each instance's warnings as JSON, under its index. One that has none is absent."""

    def add(self, rows: Iterable[int], code: str, message: str, feature: str | None = None) -> None:
        notice = {"feature": feature, "code": code, "message": message}
        for row in rows:
            self.setdefault(row, []).append(notice)

    def by_row(self, rows: int) -> list[list[dict[str, Any]]]:
        return [self.get(row, []) for row in range(rows)]


def unknown_key_warnings(batch: Batch, known: Collection[str]) -> Warnings:
    warnings = Warnings()
    message = "The model has no such feature, so it was ignored."
    for rows, keys in batch.surplus:
        for key in sorted(str(key) for key in keys if key not in known)[:MAX_UNKNOWN_KEYS]:
            warnings.add(rows, "unknown_key", message, printable(key))
    return warnings
