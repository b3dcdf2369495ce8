"""From rows of cells to a table: where the header is, and which rows are not data."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from invase_service.errors import InvaseError, quote
from invase_service.parsing.cells import fold
from invase_service.readers.non_data_rows import Row, Totals, is_units, text_of
from invase_service.readers.source import MAX_COLUMNS, Chunk, chunk_rows

SAMPLE_ROWS = 200
_HEADER_WITHIN = 40
_LISTED_TOTALS = 5


@dataclass(frozen=True)
class Header:
    index: int
    """Its place among the sampled rows."""
    fit: tuple[float, ...]
    """Greater for the likelier of two ways to read a file."""


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(text_of(cell) for cell in cells)


def take_sample(rows: Iterator[Row]) -> tuple[list[Row], bool]:
    """The first filled rows, and whether any were empty. One that is too wide ends the sample."""
    sample, had_blanks = [], False
    for number, cells in islice(rows, SAMPLE_ROWS):
        if is_blank(cells):
            had_blanks = True
            continue
        sample.append((number, cells))
        if not is_blank(cells[MAX_COLUMNS:]):
            break
    return sample, had_blanks


def find_header(sample: Sequence[Row], wanted: Sequence[str], line: int | None) -> Header:
    """The first full-width row that names the wanted columns, unless `line` says which it is."""
    if not sample:
        return Header(0, (-1,))
    widths = Counter(len(cells) for _, cells in sample)
    width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
    filled = max(sum(map(bool, map(text_of, cells))) for _, cells in sample)
    names = [fold(name) for name in wanted]

    def likeness(index: int) -> tuple[bool, int, float]:
        cells = [text_of(cell).casefold() for cell in sample[index][1] if text_of(cell)]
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
    """Empty rows, repeats of the header, and rows of units or totals are skipped, with a note."""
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
    skipped: Counter[str] = Counter()
    headings = [header_cells]
    if body and is_units(body[0][1], body[1:]):
        notes.append(f"Skipped the units on {place} {body[0][0]}.")
        headings.append(body[0][1])
        body = body[1:]

    def full_rows() -> Iterator[Row]:
        for number, cells in chain(body, rest):
            if not (cells and text_of(cells[0])) and is_blank(cells):
                skipped["empty"] += 1
            elif cells in headings:
                skipped["repeated header"] += 1
            elif len(cells) == width:
                yield number, cells
            elif len(cells) > width and is_blank(cells[width:]):
                yield number, cells[:width]
            else:
                raise InvaseError(
                    f"{place.capitalize()} {number} has {len(cells)} fields, but the header on "
                    f"{place} {line} has {width}. Mend it, or check --separator and --header-row."
                )

    totals = Totals([row for row in body if row[1] not in headings])
    cases = totals.without(full_rows())
    yield _chunk(names, list(islice(cases, size)))
    while rows := list(islice(cases, size)):
        yield _chunk(names, rows)
    if lines := sorted(totals.skipped):
        listed = ", ".join(map(str, lines[:_LISTED_TOTALS]))
        more = f" and {len(lines) - _LISTED_TOTALS:,} more" * (len(lines) > _LISTED_TOTALS)
        notes.append(f"Skipped the totals on {place}{'s' * (len(lines) > 1)} {listed}{more}.")
    notes += [f"Skipped {count:,} {kind} row(s)." for kind, count in skipped.items()]


def _chunk(names: list[str], rows: list[Row]) -> Chunk:
    columns = zip(*(cells for _, cells in rows), strict=True) if rows else [()] * len(names)
    return Chunk(dict(zip(names, columns, strict=True)), [number for number, _ in rows])


def _names(cells: Sequence[Any], body: Sequence[Row], where: str, notes: list[str]) -> list[str]:
    names = ["" if cell is None else str(cell).strip() for cell in cells]
    rows = [row for _, row in body if not is_blank(row)]
    # Separators at the end of a row name no column.
    names = names[: max(1, *map(_filled_width, [names, *rows]))]
    chunk_rows(len(names))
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


def _filled_width(cells: Sequence[Any]) -> int:
    return next((width for width in range(len(cells), 0, -1) if text_of(cells[width - 1])), 0)
