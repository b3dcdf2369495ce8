"""What every reader takes and gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from invase_service.batch import Values
from invase_service.errors import InvaseError
from invase_service.manifest import Spelling
from invase_service.tables import spelling as cells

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


@dataclass
class Source:
    """A table that is read a chunk at a time."""

    chunks: Iterator[Chunk]
    place: str = "row"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    """What was assumed or skipped. It is complete once the chunks are used up."""


def chunk_rows(columns: int) -> int:
    """How many rows to read at a time. Refuses a table that is too wide."""
    if columns > MAX_COLUMNS:
        raise InvaseError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return CHUNK_CELLS // max(columns, 1)


def spelling_of(chunk: Chunk, separator: str | None, options: ReadOptions) -> Spelling:
    """A table's decimal mark and date order, from the options or else from its first rows."""
    rows = max(1, _SAMPLED_CELLS // max(len(chunk.columns), 1))
    texts = [v for column in chunk.columns.values() for v in column[:rows] if isinstance(v, str)]
    decimal = options.decimal or cells.decimal_mark(texts)
    if not decimal and separator != ";" and not any(map(_has_comma_number, texts)):
        decimal = "."
    day_first = options.date_order == "day-first" if options.date_order else None
    if day_first is None:
        day_first = cells.day_comes_first(texts)
    return Spelling(decimal=decimal, day_first=day_first)


def _has_comma_number(text: str) -> bool:
    before, comma, after = text.partition(",")
    return bool(comma) and before[-1:].isdigit() and after[:3].isdigit()
