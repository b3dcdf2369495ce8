"""What every reader takes and gives."""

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
    """What the user said about a file. None leaves it to be worked out."""

    encoding: str | None = None
    separator: str | None = None
    decimal: cells.DecimalMark | None = None
    header_row: int | None = None
    date_order: Literal["day-first", "month-first"] | None = None


@dataclass
class Chunk:
    columns: dict[str, Values]
    places: Sequence[int]
    """The line or row number of each row."""
    categorical: Collection[str] = ()
    """The columns whose type says that they hold categories."""


@dataclass
class Source:
    """A table that is read a chunk at a time."""

    chunks: Iterator[Chunk]
    place: str = "row"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    """What was assumed or skipped. It is complete once the chunks are used up."""


def counted(source: Source, check: Callable[[int], None]) -> Iterator[Chunk]:
    """The source's chunks. `check` is given the number of rows so far, and may reject it."""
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
    """Each column's decimal mark and date order. None has an ambiguous cell rejected.

    An option comes first, then what the column's own first rows show, then what all the other
    columns agree on, then how the `trained` model's file was spelt.
    """
    rows = _SAMPLED_CELLS // max(len(columns), 1)
    texts = {n: [v for v in values[:rows] if isinstance(v, str)] for n, values in columns.items()}
    marks = {name: cells.decimal_mark(column) for name, column in texts.items()}
    orders = {name: cells.day_comes_first(column) for name, column in texts.items()}
    all_marks, all_orders = set(marks.values()) - {None}, set(orders.values()) - {None}
    spellings = {}
    for name, column in texts.items():
        before = trained.get(name) if trained else None
        decimal = (
            options.decimal or marks[name] or _likely_mark(column, all_marks, separator, before)
        )
        choices = [options.date_order == "day-first" if options.date_order else None, orders[name]]
        choices += [*all_orders] if len(all_orders) == 1 else []
        choices += [before.day_first] if before and not all_orders else []
        day_first = next((choice for choice in choices if choice is not None), None)
        spellings[name] = Spelling(decimal=decimal, day_first=day_first)
    return spellings


def _likely_mark(
    texts: list[str],
    others: set[cells.DecimalMark | None],
    separator: str | None,
    before: Spelling | None,
) -> cells.DecimalMark | None:
    """For a column that does not say. Semicolons hint at a decimal comma, and commas at a point."""
    if len(others) > 1:
        return None
    if others:
        # Outside a semicolon file, a column of 1,2 and 2,3 may be lists, and prove nothing.
        return "." if "." in others else "," if separator == ";" else None
    only_points = separator != ";" and not any("," in text for text in texts)
    if before and before.decimal == "," and not before.thousands and only_points:
        # The training file had no points between thousands or, if it is older, does not say.
        return None if before.thousands is None else "."
    if before:
        return (
            None if separator == {".": ";", ",": ","}.get(before.decimal or "") else before.decimal
        )
    return None if separator == ";" or any(map(_has_comma_number, texts)) else "."


def _has_comma_number(text: str) -> bool:
    before, comma, after = text.partition(",")
    return bool(comma) and before[-1:].isdigit() and after[:3].isdigit()
