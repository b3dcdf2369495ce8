"""Read CSV and TSV files."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice

from invase_service.errors import InvaseError, quote
from invase_service.readers import grid
from invase_service.readers.compression import Opener
from invase_service.readers.decoding import encoding_of, open_text
from invase_service.readers.non_data_rows import Row
from invase_service.readers.source import ReadOptions, Source

SEPARATORS = [",", ";", "\t", "|"]
# Text seldom holds these, so files that use them are often written with no quoting at all.
_OFTEN_UNQUOTED = ("\t", "|")


def read_delimited(file: Opener, wanted: Sequence[str], options: ReadOptions) -> Source:
    """Read a delimited file, using the separator that gives the most plausible header."""
    encoding = encoding_of(file, options)
    candidates = []
    for separator in [_separator(options.separator)] if options.separator else SEPARATORS:
        sample, _ = grid.take_sample(_rows(file, encoding, separator))
        header = grid.find_header(sample, wanted, options.header_row)
        candidates.append((header, separator, sample[header.index][0] if sample else 1))
    header, separator, line = max(candidates, key=lambda candidate: candidate[0].score)

    notes = [f"Read as {encoding.removesuffix('-sig')}, with {separator!r} between fields."]
    unquoted = separator in _OFTEN_UNQUOTED and _is_unquoted(file, encoding, separator, line)
    if unquoted:
        notes.append("Each line is one row, and quotes are read as part of the text.")
    rows = _rows(file, encoding, separator, notes, unquoted)
    sample, had_blanks = grid.take_sample(rows)
    if had_blanks:
        notes.append("Skipped empty rows.")
    return Source(grid.chunks_of(sample, rows, header, "line", notes), "line", separator, notes)


def _separator(given: str) -> str:
    separator = "\t" if given in ("\\t", "tab") else given
    if len(separator) != 1 or separator in '"\r\n':
        raise InvaseError(f"--separator must be one character or 'tab', not {quote(given)}.")
    return separator


def _is_unquoted(file: Opener, encoding: str, separator: str, header_line: int) -> bool:
    """Whether every line is a whole row as it stands, and would not be if quotes were syntax."""
    counts: set[int] = set()
    has_quotes = False
    with open_text(file, encoding) as text:
        for line in filter(str.strip, islice(text, header_line - 1, None)):
            if not counts and line.startswith('"'):
                return False  # A quoted header shows that the file uses quoting.
            counts.add(line.count(separator))
            has_quotes |= '"' in line
            if len(counts) > 1:
                return False
    if not has_quotes or not any(counts):
        return False
    with open_text(file, encoding) as text:
        lines = islice(text, header_line - 1, None)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            return any(separator in "".join(cells) for cells in rows)
        except csv.Error:
            return True


def _rows(
    file: Opener,
    encoding: str,
    separator: str,
    notes: list[str] | None = None,
    unquoted: bool = False,
) -> Iterator[Row]:
    """Yield a file's rows. With no `notes`, this is a trial, which tolerates bad quoting."""
    line, warned = 1, False
    with open_text(file, encoding) as text:
        reader = csv.reader(
            text,
            delimiter=separator,
            skipinitialspace=True,
            strict=notes is not None,
            quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        )
        try:
            for cells in reader:
                hidden = (reader.line_num - line) * (len(cells) - 1)
                if hidden and notes and not warned and "".join(cells).count(separator) == hidden:
                    warned = True
                    notes.append(
                        f"Warning: quotes join lines {line} to {reader.line_num} into one row, "
                        "though each looks like a row. Check for a stray quote."
                    )
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if notes is not None:
                raise _unreadable(error, line, reader.line_num) from None


def _unreadable(error: csv.Error, line: int, last_line: int) -> InvaseError:
    if "field limit" not in str(error):
        return InvaseError(f"Line {line} cannot be read ({error}). Check its quotes.")
    remedy = "Shorten it, or use Parquet or JSON Lines."
    if last_line > line:
        remedy = f"It runs on to line {last_line}, so check for an unclosed quote."
    limit = csv.field_size_limit()
    return InvaseError(f"Line {line} has a cell over the limit of {limit:,} characters. {remedy}")
