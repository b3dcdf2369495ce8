"""The options and result types that all readers share, and inference of a file's formats."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from invase_service.bundle.manifest import Spelling
from invase_service.data.batch import Values
from invase_service.errors import InvaseError
from invase_service.parsing import cells

MAX_COLUMNS = 5000
CHUNK_CELLS = 200_000
_SAMPLED_CELLS = 200_000


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading a file. None means that the setting is detected."""

    encoding: str | None = None
    separator: str | None = None
    decimal: cells.DecimalMark | None = None
    header_row: int | None = None
    date_order: Literal["day-first", "month-first"] | None = None


@dataclass
class Chunk:
    """Consecutive rows of a table, as columns."""

    columns: dict[str, Values]
    places: Sequence[int]
    """The line or row number of each row."""
    categorical: Collection[str] = ()
    """The columns that the file declares as categorical."""


@dataclass
class Source:
    """A table that is read a chunk at a time."""

    chunks: Iterator[Chunk]
    place: str = "row"
    """What messages call a position in this file: "row", "line" or "record"."""
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    """What was assumed or skipped. Complete only after the last chunk has been read."""


def counted(source: Source, check: Callable[[int], None]) -> Iterator[Chunk]:
    """Yield the source's chunks, calling `check` with the running row count. It may raise."""
    rows = 0
    for chunk in source.chunks:
        rows += len(chunk.places)
        check(rows)
        yield chunk


def chunk_rows(columns: int) -> int:
    """How many rows to read at a time. Rejects a table that is too wide."""
    if columns > MAX_COLUMNS:
        raise InvaseError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return CHUNK_CELLS // max(columns, 1)


def spellings_of(
    columns: Mapping[str, Values],
    separator: str | None,
    options: ReadOptions,
    trained: Mapping[str, Spelling] | None = None,
) -> dict[str, Spelling]:
    """Infer each column's decimal mark and date order. Where None, ambiguous cells are rejected.

    The order of precedence is: `options`, the column's first rows, what all other columns agree
    on, and the training file's formats in `trained`.
    """
    rows = _SAMPLED_CELLS // max(len(columns), 1)
    texts = {n: [v for v in values[:rows] if isinstance(v, str)] for n, values in columns.items()}
    marks = {name: cells.decimal_mark(column) for name, column in texts.items()}
    orders = {name: cells.day_comes_first(column) for name, column in texts.items()}
    all_marks, all_orders = set(marks.values()) - {None}, set(orders.values()) - {None}
    spellings = {}
    for name, column in texts.items():
        in_training = trained.get(name) if trained else None
        decimal = (
            options.decimal
            or marks[name]
            or _likely_mark(column, all_marks, separator, in_training)
        )
        choices = [options.date_order == "day-first" if options.date_order else None, orders[name]]
        choices += [*all_orders] if len(all_orders) == 1 else []
        choices += [in_training.day_first] if in_training and not all_orders else []
        day_first = next((choice for choice in choices if choice is not None), None)
        spellings[name] = Spelling(decimal=decimal, day_first=day_first)
    return spellings


def _likely_mark(
    texts: list[str],
    others: set[cells.DecimalMark | None],
    separator: str | None,
    in_training: Spelling | None,
) -> cells.DecimalMark | None:
    """The decimal mark of an ambiguous column. Semicolon files suggest ",", and comma files "."."""
    if len(others) > 1:
        return None
    if others:
        # Unless the separator is a semicolon, values such as 1,2 may be lists and not decimals.
        return "." if "." in others else "," if separator == ";" else None
    only_points = separator != ";" and not any("," in text for text in texts)
    if in_training and in_training.decimal == "," and not in_training.thousands and only_points:
        # The training file had no points as thousands separators. Older bundles do not record it.
        return None if in_training.thousands is None else "."
    if in_training:
        return (
            None
            if separator == {".": ";", ",": ","}.get(in_training.decimal or "")
            else in_training.decimal
        )
    return None if separator == ";" or any(map(_has_comma_number, texts)) else "."


def _has_comma_number(text: str) -> bool:
    left, comma, right = text.partition(",")
    return bool(comma) and left[-1:].isdigit() and right[:3].isdigit()
