"""Read JSON Lines, or a JSON array of records."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json

from invase_service.errors import InvaseError
from invase_service.readers.compression import Opener
from invase_service.readers.decoding import encoding_of, open_text
from invase_service.readers.source import CHUNK_CELLS, Chunk, ReadOptions, Source, chunk_rows

# An array is parsed whole, which takes several times its size in memory.
MAX_ARRAY_CHARACTERS = 100_000_000
_BLOCK = 1 << 20
_FORMAT_HINT = "JSON must be an array of records, or have one record on each line."

NumberedRecords = Iterator[tuple[int, Any]]


def read_json(file: Opener, options: ReadOptions) -> Source:
    """Read either form. Both are often named `.json`, so the first character decides."""
    encoding = encoding_of(file, options)
    with open_text(file, encoding) as text:
        is_array = text.read(_BLOCK).lstrip().startswith("[")
    place, read = ("record", _array_records) if is_array else ("line", _line_records)
    notes: list[str] = []
    return Source(_chunks(read(file, encoding), place, notes), place, notes=notes)


def _array_records(file: Opener, encoding: str) -> NumberedRecords:
    with open_text(file, encoding) as text:
        whole = text.read(MAX_ARRAY_CHARACTERS + 1)
    if len(whole) > MAX_ARRAY_CHARACTERS:
        raise InvaseError(
            f"A JSON array may have up to {MAX_ARRAY_CHARACTERS:,} characters. "
            "Save it as JSON Lines, which has no limit."
        )
    try:
        return enumerate(from_json(whole), 1)
    except ValueError as error:
        raise InvaseError(f"The file is not valid JSON ({error}). {_FORMAT_HINT}") from None


def _line_records(file: Opener, encoding: str) -> NumberedRecords:
    with open_text(file, encoding) as text:
        for number, line in enumerate(text, 1):
            try:
                if line.strip():
                    yield number, from_json(line)
            except ValueError:
                yield number, None


def _chunks(records: Iterable[tuple[int, Any]], place: str, notes: list[str]) -> Iterator[Chunk]:
    names: dict[str, None] = {}
    rows: list[dict[str, Any]] = []
    numbers: list[int] = []
    sparse = False

    def chunk() -> Chunk:
        nonlocal sparse
        sparse = sparse or any(len(row) < len(names) for row in rows)
        return Chunk({name: [row.get(name) for row in rows] for name in names}, numbers)

    for number, row in records:
        if not isinstance(row, dict):
            raise InvaseError(f"{place.capitalize()} {number} is not a JSON object. {_FORMAT_HINT}")
        if row and not names and all(isinstance(value, dict | list) for value in row.values()):
            raise InvaseError(
                f"{place.capitalize()} {number} holds only lists and objects. {_FORMAT_HINT} "
                "In pandas, save it with orient='records'."
            )
        if len(rows) * len(names) >= CHUNK_CELLS:
            yield chunk()
            rows, numbers = [], []
        if not row.keys() <= names.keys():
            names |= dict.fromkeys(row)
            chunk_rows(len(names))
        rows.append(row)
        numbers.append(number)
    if not names:
        raise InvaseError("The file is empty.")
    yield chunk()
    if sparse:
        notes.append(f"Keys that some {place}s lack were read as missing there.")
