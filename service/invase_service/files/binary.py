"""Parquet files and Excel workbooks."""

import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from invase_service.core.batch import Values
from invase_service.errors import InvaseError, printable, quote
from invase_service.files import grid
from invase_service.files.source import Chunk, ReadOptions, Source, chunk_rows


def read_parquet(path: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    return Source(_parquet_chunks(path))


def read_workbook(path: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    """Reads the first sheet that has the wanted columns."""
    try:
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise InvaseError(
            f"{path} is not an xlsx workbook. Save it again as xlsx or CSV."
        ) from None
    readings = []
    for sheet in workbook.worksheets:
        # Some programs record a wrong size, and rows past it would be lost.
        sheet.reset_dimensions()
        rows = enumerate(sheet.iter_rows(values_only=True), 1)
        sample = [row for row in islice(rows, grid.SAMPLE_ROWS) if not grid.is_blank(row[1])]
        width = max((len(cells) for _, cells in sample), default=0)
        sample = list(_padded(iter(sample), width))
        header = grid.find_header(sample, wanted, options.header_row)
        readings.append((header, sheet.title, sample, _padded(rows, width)))
    header, title, sample, rest = max(readings, key=lambda reading: reading[0].fit[0])
    notes = [f"Read the sheet {quote(title)}, of {len(readings)}."]

    def chunks() -> Iterator[Chunk]:
        try:
            yield from grid.chunks_of(sample, rest, header, "row", notes)
        finally:
            workbook.close()

    return Source(chunks(), notes=notes)


def _padded(rows: Iterator[grid.Row], width: int) -> Iterator[grid.Row]:
    """A sheet does not store a row's last cells when they are empty."""
    for number, cells in rows:
        yield number, [*cells, *[None] * (width - len(cells))]


def _parquet_chunks(path: Path) -> Iterator[Chunk]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            names, start = file.schema_arrow.names, 1
            if twice := [name for name in set(names) if names.count(name) > 1]:
                raise InvaseError(f"Two columns are named {quote(twice[0])}. Rename one.")
            for part in file.iter_batches(chunk_rows(len(names)), use_threads=False):
                columns = dict(zip(names, map(_values, part.columns), strict=True))
                yield Chunk(columns, range(start, start + len(part)))
                start += len(part)
            if start == 1:
                yield Chunk(dict.fromkeys(names, ()), [])
    except (pa.ArrowException, OSError) as error:
        raise InvaseError(f"{path} is not whole Parquet: {printable(str(error), 200)}") from None


def _values(column: Any) -> Values:
    if pa.types.is_floating(column.type) or (
        pa.types.is_integer(column.type) and not column.null_count
    ):
        values: Values = column.to_numpy(zero_copy_only=False)
    elif pa.types.is_timestamp(column.type):
        values = column.cast(pa.timestamp("us", column.type.tz), safe=False).to_pylist()
    else:
        values = column.to_pylist()
    return values
