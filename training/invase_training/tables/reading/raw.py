"""A whole table in memory, as it was written, from a file or a frame."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from invase_service.bundle.manifest import Spelling
from invase_service.core.batch import Values, match_columns, series_values
from invase_service.core.networks import Indices
from invase_service.errors import InvalidInput, InvaseError, quote, suggest
from invase_service.files.reading import open_table
from invase_service.files.source import ReadOptions, chunk_rows, spellings_of


@dataclass
class RawTable:
    parts: dict[str, list[Values]]
    places: Values
    place: str
    spellings: dict[str, Spelling]
    notes: list[str]
    is_typed: bool = True
    """Whether text is known to be text. In a CSV, numbers are text too."""
    test_rows: int = 0
    """How many of the last rows came from --test."""
    test_place: str = "row"
    not_in_test: Sequence[str] = ()

    @classmethod
    def of(cls, columns: dict[str, Values], options: ReadOptions | None = None) -> Self:
        places = range(1, max(map(len, columns.values()), default=0) + 1)
        spellings = spellings_of(columns, None, options or ReadOptions())
        return cls(
            {name: [values] for name, values in columns.items()}, places, "row", spellings, []
        )

    def values(self, name: str) -> Values:
        parts = self.parts[name]
        if all(isinstance(part, np.ndarray) and part.dtype.kind in "iuf" for part in parts):
            return np.concatenate(parts)
        values: list[Any] = []
        for part in parts:
            values += part.tolist() if isinstance(part, np.ndarray) else part
        return values

    @property
    def own_rows(self) -> int:
        return len(self.places) - self.test_rows

    def where(self, row: int) -> str:
        if row >= self.own_rows:
            return f"{self.test_place} {self.places[row]} of the test table"
        return f"{self.place} {self.places[row]}"

    def column(self, name: str, option: str) -> str:
        """The column that an option names."""
        try:
            return match_columns([name], list(self.parts))[0]
        except InvalidInput:
            shown = ", ".join(map(quote, list(self.parts)[:8])) + ", …" * (len(self.parts) > 8)
            hint = suggest(name, self.parts) or f" The columns are {shown}."
            raise InvaseError(f"{option}: there is no column {quote(name)}.{hint}") from None


def take(values: Values, rows: Indices) -> Values:
    """`rows` are in rising order."""
    if len(rows) == len(values):
        return values
    return values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]


def load_table(data: Any, wanted: Sequence[str], options: ReadOptions) -> RawTable:
    if not isinstance(data, str | os.PathLike):
        return _from_frame(data, options)
    source = open_table(Path(data), wanted, options)
    parts: dict[str, list[Values]] = {}
    places: list[Values] = []
    spellings: dict[str, Spelling] = {}
    for chunk in source.chunks:
        if chunk.columns.keys() - spellings.keys():
            spellings = spellings_of(chunk.columns, source.separator, options) | spellings
        for name, values in chunk.columns.items():
            if name not in parts:
                parts[name] = [[None] * len(earlier) for earlier in places]
            parts[name].append(_compact(values))
        places.append(np.array(chunk.places, dtype=np.int64))
    return RawTable(
        parts, np.concatenate(places), source.place, spellings, source.notes, not source.separator
    )


def _from_frame(frame: Any, options: ReadOptions) -> RawTable:
    if not hasattr(frame, "columns"):
        raise InvaseError("The data must be a path, or a pandas or polars frame.")
    chunk_rows(len(frame.columns))
    for name, count in Counter(map(str, frame.columns)).items():
        if count > 1:
            raise InvaseError(f"{count} columns are named {quote(name)}. Rename all but one.")
    return RawTable.of(
        {str(label): series_values(frame[label]) for label in frame.columns}, options
    )


def _compact(values: Values) -> Values:
    """Text takes a quarter of the memory in an array."""
    if not isinstance(values, np.ndarray) and set(map(type, values)) == {str}:
        return np.array(values, dtype=np.dtypes.StringDType())
    return values
