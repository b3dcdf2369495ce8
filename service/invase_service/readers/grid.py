"""Turn rows of cells into a table: find the header and skip rows that are not data."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from invase_service.errors import InvaseError, quote
from invase_service.parsing.cells import fold
from invase_service.readers.non_data_rows import Row, TotalsFilter, is_units_row, text_of
from invase_service.readers.source import MAX_COLUMNS, Chunk, chunk_rows

SAMPLE_ROWS = 200
_MAX_HEADER_ROW = 40
_MAX_LISTED_TOTALS = 5


@dataclass(frozen=True)
class Header:
    index: int
    """The header's index in the sample, or -1 if `--header-row` is not in the sample."""
    score: tuple[float, ...]
    """Ranks candidate separators or sheets. Higher is more plausible."""


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(text_of(cell) for cell in cells)


def take_sample(rows: Iterator[Row]) -> tuple[list[Row], bool]:
    """Return the first non-empty rows, and whether any were empty. Stops at an over-wide row."""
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
    """Find the full-width row that names the most `wanted` columns, unless `line` is given."""
    if not sample:
        return Header(0, (-1,))
    widths = Counter(len(cells) for _, cells in sample)
    width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
    filled = max(sum(map(bool, map(text_of, cells))) for _, cells in sample)
    names = [fold(name) for name in wanted]

    def header_score(index: int) -> tuple[bool, int, float]:
        cells = [text_of(cell).casefold() for cell in sample[index][1] if text_of(cell)]
        found = len(set(names) & set(cells))
        # If no wanted name matches, a near match still gives the most useful error message.
        near = found or bool(names and difflib.get_close_matches(names[0], cells, 1, 0.7))
        return len(cells) > filled / 2, found, near

    if line is None:
        index = max(range(min(len(sample), _MAX_HEADER_ROW)), key=header_score)
    else:
        index = next((i for i, (number, _) in enumerate(sample) if number == line), -1)
        if index < 0:
            return Header(-1, (-1,))
    return Header(index, (header_score(index)[1], width > 1, count / len(sample), width))


def chunks_of(
    sample: Sequence[Row], rest: Iterable[Row], header: Header, place: str, notes: list[str]
) -> Iterator[Chunk]:
    """Yield the data rows in chunks.

    Empty rows, repeated headers, and rows of units or totals are skipped and reported in `notes`.
    `place` is the word for a row's position in messages: "line" or "row".
    """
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
    if body and is_units_row(body[0][1], body[1:]):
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
                    f"{place} {line} has {width}. Fix it, or check --separator and --header-row."
                )

    totals = TotalsFilter([row for row in body if row[1] not in headings], size)
    data_rows = totals.filter(full_rows())
    yield _chunk(names, list(islice(data_rows, size)))
    while rows := list(islice(data_rows, size)):
        yield _chunk(names, rows)
    if totals.skipped:
        notes.append(f"Skipped the totals on {_places(totals.skipped, place)}.")
    if totals.doubtful:
        notes.append(
            f"Warning: {_places(totals.doubtful, place)} may hold totals, but may be data and "
            "so stayed in. Remove any totals from the file."
        )
    notes += [f"Skipped {count:,} {kind} row(s)." for kind, count in skipped.items()]


def _places(numbers: list[int], place: str) -> str:
    listed = ", ".join(map(str, numbers[:_MAX_LISTED_TOTALS]))
    more = f" and {len(numbers) - _MAX_LISTED_TOTALS:,} more" * (len(numbers) > _MAX_LISTED_TOTALS)
    return f"{place}{'s' * (len(numbers) > 1)} {listed}{more}"


def _chunk(names: list[str], rows: list[Row]) -> Chunk:
    columns = zip(*(cells for _, cells in rows), strict=True) if rows else [()] * len(names)
    return Chunk(dict(zip(names, columns, strict=True)), [number for number, _ in rows])


def _names(cells: Sequence[Any], body: Sequence[Row], where: str, notes: list[str]) -> list[str]:
    """The column names in a header row. Blank ones are numbered, and duplicates are an error."""
    names = ["" if cell is None else str(cell).strip() for cell in cells]
    rows = [row for _, row in body if not is_blank(row)]
    # Trailing separators do not add columns.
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
