"""Rows that people add to a table, and that are not cases: totals, and units under the header."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from invase_service.parsing import cells

Row = tuple[int, Sequence[Any]]
"""A line number and its cells."""

# What a column usually holds is judged from this many rows. Fewer than the second cannot show
# that it is an id.
JUDGED_ROWS, ROWS_FOR_AN_ID = 50, 10
LONGEST_UNIT = 30
_MENTIONS_TOTAL = re.compile(r"\b(sub)?totals?\b|^sum:?$", re.IGNORECASE)
_TOTAL = re.compile(r"totals?:?|sum:?")
_SURELY_TOTAL = re.compile(r"(grand |sub[- ]?)totals?:?")
_BRACKETED = re.compile(r"\(\D.*\)|\[\D.*\]")


def text_of(cell: Any) -> str:
    return "" if cell is None else cells.tidy(str(cell))


def is_units(row: Sequence[Any], below: Sequence[Row]) -> bool:
    """Whether a first row has words where numbers belong, and nothing that a case would have."""
    filled = {index: text_of(cell) for index, cell in enumerate(row) if not _is_gap(cell)}
    if not filled:
        # A dash stands for no unit. As a case, the row would hold nothing at all.
        return bool(below) and {*map(text_of, row)} <= {"", "-", "\u2013", "\u2014"}
    if any(_is_figure(row[i]) or len(t) > LONGEST_UNIT for i, t in filled.items()):
        return False
    columns = {index: _column(below, index) for index in filled}
    if not below or any(text in map(text_of, columns[index]) for index, text in filled.items()):
        return False
    over_figures = sum(map(_holds_figures, columns.values()))
    bracketed = all(map(_BRACKETED.fullmatch, filled.values()))
    # One word over numbers, beside an id, is more likely a case with a mistake in it.
    return bracketed or over_figures >= min(2, len(filled))


class Totals:
    """Tells rows of totals from cases whose category happens to be `Total`."""

    def __init__(self, sample: Sequence[Row]) -> None:
        self._cases = [row for row in sample if not _label(row[1])][:JUDGED_ROWS]
        self.skipped: list[int] = []

    def without(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A label that a case has had is a category. A bare `Total` that ends the table is not."""
        categories: set[tuple[int, str]] = set()
        held: list[Row] = []
        for row in rows:
            label = _label(row[1])
            is_new = label is not None and label not in categories
            if label and is_new and self._cases and self._stands_out(row[1], *label):
                self.skipped.append(row[0])
                continue
            if held:
                yield held.pop()
            if label and is_new and self._cases and _TOTAL.fullmatch(label[1]):
                held.append(row)
            else:
                yield row
            if label:
                categories.add(label)
        self.skipped += [number for number, _ in held]

    def _stands_out(self, row: Sequence[Any], index: int, label: str) -> bool:
        if _SURELY_TOTAL.fullmatch(label):
            return True
        others = self._always_words - {index}
        if others and not any(text_of(row[other]) for other in others):
            return True
        column = _column(self._cases, index)
        is_id = len(set(column)) == len(column) >= ROWS_FOR_AN_ID
        return bool(_TOTAL.fullmatch(label)) and (is_id or _holds_figures(column))

    @cached_property
    def _always_words(self) -> set[int]:
        """The columns that cannot be added up, and that cases do not leave empty."""
        columns = enumerate(zip(*(row for _, row in self._cases), strict=False))
        return {
            index
            for index, column in columns
            if not any(_is_gap(cell) or _is_figure(cell) for cell in column)
        }


def _label(row: Sequence[Any]) -> tuple[int, str] | None:
    """The place and text of a row's first filled cell, if it speaks of a total."""
    for index, cell in enumerate(row):
        if cell is not None and not isinstance(cell, str):
            break
        if cell and not cell.isspace():
            return (index, cells.fold(cell)) if _MENTIONS_TOTAL.search(cell.strip()) else None
    return None


def _column(rows: Sequence[Row], index: int) -> list[Any]:
    found = chain.from_iterable(row[index : index + 1] for _, row in rows[:JUDGED_ROWS])
    return [cell for cell in found if not _is_gap(cell)]


def _holds_figures(column: list[Any]) -> bool:
    return bool(column) and all(map(_is_figure, column))


def _is_gap(cell: Any) -> bool:
    return text_of(cell).casefold() in cells.MISSING_NUMBER_WORDS


def _is_figure(cell: Any) -> bool:
    """A number or a date, or else a workbook's cell that is not text."""
    if not isinstance(cell, str):
        return True
    for read in (cells.read_number, cells.read_date):
        try:
            read(cell, None)
        except cells.Unreadable as error:
            if not isinstance(error, cells.Ambiguous):
                continue
        return True
    return False
