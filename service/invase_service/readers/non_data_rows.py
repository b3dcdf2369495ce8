"""Detect rows that are not data: totals, and a row of units under the header."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from invase_service.parsing import cells
from invase_service.parsing.workbook_cells import Uncalculated

Row = tuple[int, Sequence[Any]]
"""A line number and its cells."""

# How many rows are sampled to infer a column's content.
SAMPLE_ROWS = 50
# However wide a table is, a total is checked against at least this many rows.
MIN_SUMMED_ROWS = 1000
# How far a total may be from its column's sum, since the cells may have been rounded.
SUM_TOLERANCE = 1e-3
MAX_UNIT_LENGTH = 30
_MENTIONS_TOTAL = re.compile(r"\b(sub)?totals?\b|^sum:?$", re.IGNORECASE)
_TOTAL = re.compile(r"(sub[- ]?)?totals?|sum")
_UNAMBIGUOUS_TOTAL = re.compile(rf"grand totals?:?|({_TOTAL.pattern}):")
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
    """Removes the rows that can only be totals. A row that may be data is kept."""

    def __init__(self, sample: Sequence[Row], summed_rows: int) -> None:
        self._sample = [row for row in sample if not _total_label(row[1])]
        self._above: deque[Row] = deque(maxlen=max(summed_rows, MIN_SUMMED_ROWS))
        self._since_label = 0
        self.skipped: list[int] = []
        self.doubtful: list[int] = []

    def filter(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the data rows. Line numbers are recorded in `skipped` and `doubtful`."""
        categories: set[tuple[int, str]] = set()
        for row in rows:
            if label := _total_label(row[1]):
                is_total = label not in categories and self._is_total(row[1], *label)
                self._since_label = 0
                if is_total:
                    self.skipped.append(row[0])
                    continue
                categories.add(label)
                if _TOTAL.fullmatch(label[1]) or any(map(_is_missing, row[1])):
                    self.doubtful.append(row[0])
            else:
                self._since_label += 1
            self._above.append(row)
            yield row

    def _is_total(self, row: Sequence[Any], index: int, label: str) -> bool:
        if _UNAMBIGUOUS_TOTAL.fullmatch(label):
            return True
        others = {
            at: cell
            for at, cell in enumerate(row)
            if at != index and not _is_missing(cell) and not isinstance(cell, Uncalculated)
        }
        is_plain = bool(_TOTAL.fullmatch(label))
        is_alone = len(row) > 1 and not others
        if is_plain and (is_alone or _is_numeric_column(_column(self._sample, index))):
            return True
        numbers = {at: cell for at, cell in others.items() if _is_number_or_date(cell)}
        if len(numbers) < len(others) and not (is_plain and label.startswith("sub")):
            return False
        group = list(islice(reversed(self._above), self._since_label))
        if _adds_up(numbers, group):
            return True
        is_cut = len(self._above) == self._above.maxlen
        return is_plain and _adds_up(numbers, self._above or self._sample, is_cut)


def _adds_up(totals: dict[int, Any], rows: Sequence[Row], is_cut: bool = False) -> bool:
    """Whether half of `totals` or more are sums of their columns. The rest may be averages.

    If `rows` are only the last of a long table, a total must be at least their sum.
    """

    def is_sum(index: int, mark: cells.DecimalMark) -> bool:
        terms = [_number(cell, mark) for _, row in rows for cell in row[index : index + 1]]
        expected, total = sum(terms), _number(totals[index], mark)
        if sum(map(bool, terms)) < 2 or not expected:
            return False
        is_above = is_cut and min(terms) >= 0 and total > expected
        return is_above or math.isclose(total, expected, rel_tol=SUM_TOLERANCE)

    sums = sum(is_sum(index, ".") or is_sum(index, ",") for index in totals)
    return 2 * sums >= len(totals) > 0


def _number(cell: Any, mark: cells.DecimalMark) -> float:
    """A cell's number, or 0 if it has none."""
    with suppress(cells.ParseError):
        return cells.read_number(str(cell), mark if isinstance(cell, str) else ".")[0]
    return 0.0


def _total_label(row: Sequence[Any]) -> tuple[int, str] | None:
    """The index and text of a cell that mentions a total: the first filled one, or the next."""
    is_first = True
    for index, cell in enumerate(row):
        if cell is not None and not isinstance(cell, str):
            break
        if cell and not cell.isspace():
            # After a group's name, only a bare label counts, since prose mentions totals too.
            if is_first and _MENTIONS_TOTAL.search(cell.strip()):
                return index, cells.fold(cell)
            if not is_first:
                return (index, cells.fold(cell)) if _TOTAL.fullmatch(cell.lower()) else None
            is_first = False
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
