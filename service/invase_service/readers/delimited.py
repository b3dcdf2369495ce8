"""Read CSV and TSV files."""

import csv
from collections.abc import Iterator, Sequence

from invase_service.errors import InvaseError, quote
from invase_service.readers import grid
from invase_service.readers.compression import Opener
from invase_service.readers.decoding import encoding_of, open_text
from invase_service.readers.non_data_rows import Row
from invase_service.readers.source import ReadOptions, Source

SEPARATORS = [",", ";", "\t", "|"]


def read_delimited(file: Opener, wanted: Sequence[str], options: ReadOptions) -> Source:
    """Read a delimited file, using the separator that gives the most plausible header."""
    encoding = encoding_of(file, options)
    candidates = []
    for separator in [_separator(options.separator)] if options.separator else SEPARATORS:
        sample, _ = grid.take_sample(_rows(file, encoding, separator, strict=False))
        candidates.append((grid.find_header(sample, wanted, options.header_row), separator))
    header, separator = max(candidates, key=lambda candidate: candidate[0].score)

    notes = [f"Read as {encoding.removesuffix('-sig')}, with {separator!r} between fields."]
    rows = _rows(file, encoding, separator, strict=True)
    sample, had_blanks = grid.take_sample(rows)
    if had_blanks:
        notes.append("Skipped empty rows.")
    return Source(grid.chunks_of(sample, rows, header, "line", notes), "line", separator, notes)


def _separator(given: str) -> str:
    separator = "\t" if given in ("\\t", "tab") else given
    if len(separator) != 1 or separator in '"\r\n':
        raise InvaseError(f"--separator must be one character or 'tab', not {quote(given)}.")
    return separator


def _rows(file: Opener, encoding: str, separator: str, strict: bool) -> Iterator[Row]:
    line = 1
    try:
        with open_text(file, encoding) as text:
            reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InvaseError(f"Line {line} cannot be read ({error}). Check its quotes.") from None
