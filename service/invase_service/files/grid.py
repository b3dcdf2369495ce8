"""From rows of cells to a table: where the header is, and which rows are not data."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from invase_service.core.cells import fold, tidy
from invase_service.errors import InvaseError, quote
from invase_service.files.source import Chunk, chunk_rows

Row = tuple[int, Sequence[Any]]
"""A line number and its cells."""

SAMPLE_ROWS = 200
_HEADER_WITHIN = 40
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?")


@dataclass(frozen=True)
class Header:
    index: int
    """Its place among the sampled rows."""
    fit: tuple[float, ...]
    """Greater for the likelier of two ways to read a file."""


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(_text(cell) for cell in cells)


def find_header(sample: Sequence[Row], wanted: Sequence[str], line: int | None) -> Header:
    """The first full-width row that names the wanted columns, unless `line` says which it is."""
    if not sample:
        return Header(0, (-1,))
    widths = Counter(len(cells) for _, cells in sample)
    width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
    filled = max(sum(bool(_text(cell)) for cell in cells) for _, cells in sample)
    names = [fold(name) for name in wanted]

    def likeness(index: int) -> tuple[bool, int, float]:
        cells = [_text(cell).casefold() for cell in sample[index][1] if _text(cell)]
        found = len(set(names) & set(cells))
        # With no wanted name in sight, the nearest still leads to the best error message.
        near = found or bool(names and difflib.get_close_matches(names[0], cells, 1, 0.7))
        return len(cells) > filled / 2, found, near

    if line is None:
        index = max(range(min(len(sample), _HEADER_WITHIN)), key=likeness)
    else:
        index = next((i for i, (number, _) in enumerate(sample) if number == line), -1)
        if index < 0:
            return Header(-1, (-1,))
    return Header(index, (likeness(index)[1], width > 1, count / len(sample), width))


def chunks_of(
    sample: Sequence[Row], rest: Iterable[Row], header: Header, place: str, notes: list[str]
) -> Iterator[Chunk]:
    """Empty rows, repeats of the header and a last row of totals are skipped, with a note."""
    if not sample:
        raise InvaseError("The file is empty.")
    if header.index < 0:
        raise InvaseError("--header-row names an empty row, or one too far down the file.")
    line, header_cells = sample[header.index]
    body = sample[header.index + 1 :]
    if header.index:
        notes.append(f"The header is on {place} {line}; what is above it was skipped.")
    names = _names(header_cells, body, f"{place} {line}", notes)
    size, width = chunk_rows(len(names)), len(names)
    rows: list[Sequence[Any]] = []
    places: list[int] = []
    skipped: Counter[str] = Counter()
    for number, cells in chain(body, rest):
        if not (cells and _text(cells[0])) and is_blank(cells):
            skipped["empty"] += 1
            continue
        if cells == header_cells:
            skipped["repeated header"] += 1
            continue
        if len(cells) != width:
            if len(cells) < width or not is_blank(cells[width:]):
                raise InvaseError(
                    f"{place.capitalize()} {number} has {len(cells)} fields, but the header on "
                    f"{place} {line} has {width}. Mend it, or check --separator and --header-row."
                )
            cells = cells[:width]
        if len(rows) == size:
            yield _chunk(names, rows, places)
            rows, places = [], []
        rows.append(cells)
        places.append(number)
    if rows and _is_total(rows):
        notes.append(f"Skipped the totals on {place} {places.pop()}.")
        rows.pop()
    notes += [f"Skipped {count:,} {kind} row(s)." for kind, count in skipped.items()]
    yield _chunk(names, rows, places)


def _text(cell: Any) -> str:
    return "" if cell is None else tidy(str(cell))


def _chunk(names: list[str], rows: list[Sequence[Any]], places: list[int]) -> Chunk:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return Chunk(dict(zip(names, columns, strict=True)), places)


def _names(cells: Sequence[Any], body: Sequence[Row], where: str, notes: list[str]) -> list[str]:
    names = ["" if cell is None else str(cell).strip() for cell in cells]
    rows = [row for _, row in body if not is_blank(row)]
    # Separators at the end of a row name no column.
    while len(names) > 1 and not names[-1] and all(is_blank(r[len(names) - 1 :]) for r in rows):
        names.pop()
    one_longer = rows and all(len(row) == len(names) + 1 for row in rows)
    if one_longer and len(names) == len(cells) and not all(is_blank(row[-1:]) for row in rows):
        row_names = {row[0] for row in rows}
        if len(row_names) == len(rows) and not re.search(r"(?i)(\b|_)id$", names[0]):
            notes.append("The header is one field short, as R writes it: column 1 names the rows.")
            names.insert(0, "")
    names = [name or f"column {index}" for index, name in enumerate(names, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InvaseError(
                f"The header on {where} names {quote(name)} {count} times. "
                "Rename one, or say where the header is with --header-row."
            )
    return names


def _is_total(rows: list[Sequence[Any]]) -> bool:
    column, label = next((i, _text(cell)) for i, cell in enumerate(rows[-1]) if _text(cell))
    is_unique = sum(_text(row[column]) == label for row in rows) == 1
    return is_unique and len(rows) > 1 and bool(_TOTAL.fullmatch(label.casefold()))
