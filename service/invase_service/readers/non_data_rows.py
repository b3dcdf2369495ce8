"""Detect rows that are not data: totals, and a row of units under the header."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from invase_service.parsing import cells

Row = tuple[int, Sequence[Any]]
"""A line number and its cells."""

# How many rows are sampled to infer a column's content, and how many it takes to identify an id.
SAMPLE_ROWS, MIN_ID_ROWS = 50, 10
MAX_UNIT_LENGTH = 30
_MENTIONS_TOTAL = re.compile(r"\b(sub)?totals?\b|^sum:?$", re.IGNORECASE)
_TOTAL = re.compile(r"totals?:?|sum:?")
_UNAMBIGUOUS_TOTAL = re.compile(r"(grand |sub[- ]?)totals?:?")
_BRACKETED = re.compile(r"\(\D.*\)|\[\D.*\]")


def text_of(cell: Any) -> str:
    return "" if cell is None else cells.tidy(str(cell))


def is_units_row(row: Sequence[Any], below: Sequence[Row]) -> bool:
    """Whether the first row holds units: short text above numeric columns, and no data values."""
    filled = {index: text_of(cell) for index, cell in enumerate(row) if not _is_missing(cell)}
    if not filled:
        # A dash means "no unit". As data, this row would be entirely missing.
        return bool(below) and {*map(text_of, row)} <= {"", "-", "\u2013", "\u2014"}
    if any(_is_number_or_date(row[i]) or len(t) > MAX_UNIT_LENGTH for i, t in filled.items()):
        return False
    columns = {index: _column(below, index) for index in filled}
    if not below or any(text in map(text_of, columns[index]) for index, text in filled.items()):
        return False
    numeric_columns = sum(map(_is_numeric_column, columns.values()))
    bracketed = all(map(_BRACKETED.fullmatch, filled.values()))
    # A single word above numbers, next to an id, is more likely a data row with a typo.
    return bracketed or numeric_columns >= min(2, len(filled))


class TotalsFilter:
    """Removes rows of totals, but keeps data rows whose category happens to be `Total`."""

    def __init__(self, sample: Sequence[Row]) -> None:
        self._data_rows = [row for row in sample if not _total_label(row[1])][:SAMPLE_ROWS]
        self.skipped: list[int] = []

    def filter(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the data rows, and record the line numbers of the others in `skipped`.

        A label already seen in a data row is a category. A plain `Total` is otherwise held back
        for one row, and skipped if it ends the table.
        """
        categories: set[tuple[int, str]] = set()
        held: list[Row] = []
        for row in rows:
            label = _total_label(row[1])
            is_new = label is not None and label not in categories
            if label and is_new and self._data_rows and self._is_total(row[1], *label):
                self.skipped.append(row[0])
                continue
            if held:
                yield held.pop()
            if label and is_new and self._data_rows and _TOTAL.fullmatch(label[1]):
                held.append(row)
            else:
                yield row
            if label:
                categories.add(label)
        self.skipped += [number for number, _ in held]

    def _is_total(self, row: Sequence[Any], index: int, label: str) -> bool:
        if _UNAMBIGUOUS_TOTAL.fullmatch(label):
            return True
        others = self._text_columns - {index}
        if others and not any(text_of(row[other]) for other in others):
            return True
        column = _column(self._data_rows, index)
        is_id = len(set(column)) == len(column) >= MIN_ID_ROWS
        return bool(_TOTAL.fullmatch(label)) and (is_id or _is_numeric_column(column))

    @cached_property
    def _text_columns(self) -> set[int]:
        """The columns with text in every sampled data row. A row of totals leaves them empty."""
        columns = enumerate(zip(*(row for _, row in self._data_rows), strict=False))
        return {
            index
            for index, column in columns
            if not any(_is_missing(cell) or _is_number_or_date(cell) for cell in column)
        }


def _total_label(row: Sequence[Any]) -> tuple[int, str] | None:
    """The index and text of a row's first non-empty cell, if it mentions a total."""
    for index, cell in enumerate(row):
        if cell is not None and not isinstance(cell, str):
            break
        if cell and not cell.isspace():
            return (index, cells.fold(cell)) if _MENTIONS_TOTAL.search(cell.strip()) else None
    return None


def _column(rows: Sequence[Row], index: int) -> list[Any]:
    found = chain.from_iterable(row[index : index + 1] for _, row in rows[:SAMPLE_ROWS])
    return [cell for cell in found if not _is_missing(cell)]


def _is_numeric_column(column: list[Any]) -> bool:
    return bool(column) and all(map(_is_number_or_date, column))


def _is_missing(cell: Any) -> bool:
    return text_of(cell).casefold() in cells.MISSING_NUMBER_WORDS


def _is_number_or_date(cell: Any) -> bool:
    """Whether a cell is a number or a date. Any workbook cell that is not text counts."""
    if not isinstance(cell, str):
        return True
    for read in (cells.read_number, cells.read_date):
        try:
            read(cell, None)
        except cells.ParseError as error:
            if not isinstance(error, cells.Ambiguous):
                continue
        return True
    return False
