"""CSV, TSV and JSON Lines."""

import codecs
import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
from pydantic_core import from_json

from invase_service.errors import InvaseError, quote
from invase_service.files import grid
from invase_service.files.source import CHUNK_CELLS, Chunk, ReadOptions, Source, chunk_rows

File = Path | bytes
"""A file on disk, or its content."""

SEPARATORS = [",", ";", "\t", "|"]
_SAMPLE_BYTES = 8 << 20


def read_delimited(path: File, wanted: Sequence[str], options: ReadOptions) -> Source:
    encoding = _encoding(path, options)
    readings = []
    for separator in [_separator(options.separator)] if options.separator else SEPARATORS:
        rows = _rows(path, encoding, separator, strict=False)
        sample = [row for row in islice(rows, grid.SAMPLE_ROWS) if not grid.is_blank(row[1])]
        readings.append((grid.find_header(sample, wanted, options.header_row), separator))
    header, separator = max(readings, key=lambda reading: reading[0].fit)

    notes = [f"Read as {encoding.removesuffix('-sig')}, with {separator!r} between fields."]
    rows = _rows(path, encoding, separator, strict=True)
    first = list(islice(rows, grid.SAMPLE_ROWS))
    sample = [row for row in first if not grid.is_blank(row[1])]
    if len(sample) < len(first):
        notes.append("Skipped empty rows.")
    return Source(grid.chunks_of(sample, rows, header, "line", notes), "line", separator, notes)


def read_json_lines(path: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    notes: list[str] = []
    return Source(_json_chunks(path, _encoding(path, options), notes), "line", notes=notes)


def _open(path: File) -> IO[bytes]:
    return io.BytesIO(path) if isinstance(path, bytes) else path.open("rb")


def _separator(given: str) -> str:
    separator = "\t" if given in ("\\t", "tab") else given
    if len(separator) != 1 or separator in '"\r\n':
        raise InvaseError(f"--separator must be one character or 'tab', not {quote(given)}.")
    return separator


def _encoding(path: File, options: ReadOptions) -> str:
    name = options.encoding
    if name is None:
        with _open(path) as file:
            sample = file.read(_SAMPLE_BYTES)
        if len(sample) == _SAMPLE_BYTES:
            # An even offset beside a line end splits no character in any of these encodings.
            sample = sample[: (sample.rfind(b"\n") + 1) & ~1]
        best = charset_normalizer.from_bytes(
            sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
        ).best()
        if best is None:
            raise InvaseError("The file is not UTF-8, UTF-16 or Windows-1252. Give its --encoding.")
        name = best.encoding
    try:
        "".encode(name)
    except LookupError:
        raise InvaseError(f"--encoding {quote(name)} is not known. Try utf-8 or cp1252.") from None
    name = codecs.lookup(name).name
    return "utf-8-sig" if name == "utf-8" else name


def _lines(path: File, encoding: str) -> Iterator[str]:
    try:
        with io.TextIOWrapper(_open(path), encoding, newline="") as file:
            yield from file
    except UnicodeError:
        name = encoding.removesuffix("-sig")
        raise InvaseError(f"The file is not {name} throughout. Give its --encoding.") from None


def _rows(path: File, encoding: str, separator: str, strict: bool) -> Iterator[grid.Row]:
    lines = _lines(path, encoding)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InvaseError(f"Line {line} cannot be read ({error}). Check its quotes.") from None


def _json_chunks(path: Path, encoding: str, notes: list[str]) -> Iterator[Chunk]:
    names: dict[str, None] = {}
    rows: list[dict[str, Any]] = []
    places: list[int] = []
    sparse = False

    def chunk() -> Chunk:
        nonlocal sparse
        sparse = sparse or any(len(row) < len(names) for row in rows)
        return Chunk({name: [row.get(name) for row in rows] for name in names}, places)

    for number, line in enumerate(_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            row = from_json(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise InvaseError(f"Line {number} is not a JSON object. JSON Lines has one a line.")
        if len(rows) * len(names) >= CHUNK_CELLS:
            yield chunk()
            rows, places = [], []
        if not row.keys() <= names.keys():
            names |= dict.fromkeys(row)
            chunk_rows(len(names))
        rows.append(row)
        places.append(number)
    if not names:
        raise InvaseError("The file is empty.")
    yield chunk()
    if sparse:
        notes.append("Keys that some lines lack were read as missing there.")
