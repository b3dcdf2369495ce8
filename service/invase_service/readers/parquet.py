"""Read a Parquet file or a folder of Parquet parts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from invase_service.data.batch import Values
from invase_service.data.dtypes import column_values
from invase_service.errors import InvaseError, printable, quote
from invase_service.parsing.cells import EARLIEST, LATEST
from invase_service.readers.parquet_parts import list_parts
from invase_service.readers.parquet_types import categorical_columns, load_extensions
from invase_service.readers.source import Chunk, Source, chunk_rows

_DAY = 86_400
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6}


def read_parquet(path: Path) -> Source:
    notes: list[str] = []
    parts = list_parts(path, notes) if path.is_dir() else {path: {}}
    return Source(_chunks(parts, notes), notes=notes)


def _chunks(parts: Mapping[Path, Mapping[str, Any]], notes: list[str]) -> Iterator[Chunk]:
    """Yield the rows of every part, after checking that all parts have the same columns."""
    first = next(iter(parts))
    names, start = _column_names(first, parts[first]), 1
    for path, keys in parts.items():
        if extra := set(names) ^ set(_column_names(path, keys)):
            raise InvaseError(f"Only one of {first} and {path} has the column {quote(min(extra))}.")
    for path, keys in parts.items():
        with _open_part(path) as file:
            categorical = categorical_columns(file)
            for part in file.iter_batches(chunk_rows(len(names)), use_threads=False):
                columns: dict[str, Values] = {k: [value] * len(part) for k, value in keys.items()}
                for name, column in zip(part.schema.names, part.columns, strict=True):
                    columns[name] = column_values(_clamp_dates(column, name, notes))
                yield Chunk(
                    {n: columns[n] for n in names}, range(start, start + len(part)), categorical
                )
                start += len(part)
    if start == 1:
        yield Chunk(dict.fromkeys(names, ()), [])


@contextmanager
def _open_part(path: Path) -> Iterator[Any]:
    try:
        # In nanoseconds, Spark's INT96 timestamps would overflow outside the years 1677 to 2262.
        with pq.ParquetFile(
            path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvaseError(f"{path} is not valid Parquet: {printable(str(error), 200)}") from None


def _column_names(path: Path, keys: Mapping[str, Any]) -> list[str]:
    with _open_part(path) as file:
        names = file.schema_arrow.names
        load_extensions(file)
    chunk_rows(len(names))
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InvaseError(f"Two columns are named {quote(duplicates[0])}. Rename one.")
    return list(dict.fromkeys([*names, *keys]))


def _clamp_dates(column: Any, name: str, notes: list[str]) -> Any:
    """Clamp dates to Python's years 1 to 9999. Databases store `infinity` as a date far outside."""
    kind = column.type
    if pa.types.is_date32(kind):
        integer_type, per_day = pa.int32(), 1
    elif pa.types.is_timestamp(kind) and kind.unit in _PER_SECOND:
        integer_type, per_day = pa.int64(), _DAY * _PER_SECOND[kind.unit]
    else:
        return column
    low, high = EARLIEST // _DAY * per_day, (LATEST + 1) // _DAY * per_day - 1
    ticks = column.view(integer_type)
    least, most = (end.as_py() or 0 for end in pc.min_max(ticks).values())
    note = f"In {quote(name)}, dates outside the years 1 to 9999 were read as the nearest inside."
    if not low <= least <= most <= high:
        notes += [note] * (note not in notes)
        ticks = pc.max_element_wise(ticks, pa.scalar(low, integer_type), skip_nulls=False)
        ticks = pc.min_element_wise(ticks, pa.scalar(high, integer_type), skip_nulls=False)
    if getattr(kind, "tz", None) and not low + per_day < least <= most < high - per_day:
        # Converting to local time could move a date outside that range again.
        kind = pa.timestamp(kind.unit, "UTC")
    return ticks.view(kind)
