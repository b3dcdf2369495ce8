"""Reading an Excel workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell

from invase_service.errors import InvaseError, quote
from invase_service.readers import grid
from invase_service.readers.compression import check_unpacked, unpacking_limit
from invase_service.readers.non_data_rows import Row
from invase_service.readers.source import Chunk, ReadOptions, Source

_LAST_ROW = 1_048_576
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml"
_TO_BE_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')


class _Uncalculated(str):
    """The address of a formula with no result. It is a fault only in a row that is read."""


def read_workbook(
    file: Path | bytes, wanted: Sequence[str], options: ReadOptions, limit: int | None = None
) -> Source:
    """Reads the first sheet that has the wanted columns. `limit` is as in `unpacked`."""
    with ExitStack() as stack, _rejecting_damage(file):
        zeros_are_unsure = bool(_TO_BE_CALCULATED.search(_settings(file, limit)))
        workbook = stack.enter_context(_opened(file, results=True))
        readings = []
        for sheet in workbook.worksheets:
            rows = _rows(sheet, _formula_rows(file, sheet.title), zeros_are_unsure)
            sample, _ = grid.take_sample(stack.enter_context(closing(rows)))
            width = max((len(cells) for _, cells in sample), default=0)
            sample = list(_padded(iter(sample), width))
            header = grid.find_header(sample, wanted, options.header_row)
            readings.append((header, sheet.title, sample, _padded(rows, width)))
        header, title, sample, rest = max(readings, key=lambda reading: reading[0].fit[0])
        still_open = stack.pop_all()
    notes = [f"Read the sheet {quote(title)}, of {len(readings)}."]

    def chunks() -> Iterator[Chunk]:
        with still_open, _rejecting_damage(file):
            yield from map(_calculated, grid.chunks_of(sample, rest, header, "row", notes))

    return Source(chunks(), notes=notes)


def _readable(file: Path | bytes) -> Path | io.BytesIO:
    return io.BytesIO(file) if isinstance(file, bytes) else file


def _named(file: Path | bytes) -> str:
    return "This file" if isinstance(file, bytes) else str(file)


@contextmanager
def _rejecting_damage(file: Path | bytes) -> Iterator[None]:
    try:
        yield
    except (InvaseError, PermissionError, MemoryError):
        raise
    # The zip reader, the XML parser and openpyxl each raise many kinds of error on damaged files.
    except Exception:
        raise InvaseError(
            f"{_named(file)} is not an xlsx workbook, or is damaged or locked with a password. "
            "Save it again as xlsx or CSV."
        ) from None


def _settings(file: Path | bytes, limit: int | None) -> bytes:
    """The XML that describes the whole workbook. Rejects a file that openpyxl should not open."""
    with zipfile.ZipFile(_readable(file)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        packed = len(file) if isinstance(file, bytes) else file.stat().st_size
        check_unpacked(size, limit or unpacking_limit(packed))
        names = [name for name in archive.namelist() if re.search(r"workbook\d*\.xml$", name)]
        settings = b"".join(map(archive.read, names))
    if _STRICT_NAMESPACE in settings:
        raise InvaseError(
            f"{_named(file)} is a Strict Open XML spreadsheet, which is not read. "
            "Save it again as 'Excel Workbook (.xlsx)', or as CSV."
        )
    return settings


def _opened(file: Path | bytes, results: bool) -> closing[Any]:
    with warnings.catch_warnings():
        # They are about styles and extensions, which are not read.
        warnings.simplefilter("ignore", UserWarning)
        workbook = openpyxl.load_workbook(_readable(file), read_only=True, data_only=results)
    for sheet in workbook.worksheets:
        # Some programs record a wrong size, and rows past it would be lost.
        sheet.reset_dimensions()
    return closing(workbook)


def _formula_rows(file: Path | bytes, title: str) -> Iterator[Row]:
    """openpyxl gives results or formulas, so this second reading runs only as far as needed."""
    with _opened(file, results=False) as workbook:
        yield from enumerate(workbook[title].iter_rows(), 1)


def _rows(
    sheet: Any, formulas: Iterator[Row], zeros_are_unsure: bool
) -> Generator[Row, None, None]:
    """A program that cannot calculate saves no result, or else a zero and a request to do so."""
    for number, cells in enumerate(sheet.iter_rows(), 1):
        # openpyxl makes up an empty row for each number that a sheet skips.
        if number > _LAST_ROW:
            raise ValueError("more rows than a sheet can have")
        values = [cell.value for cell in cells]
        doubtful = [
            index
            for index, cell in enumerate(cells)
            if isinstance(cell, ReadOnlyCell)
            and cell.data_type == "n"
            and (cell.value is None or (zeros_are_unsure and cell.value == 0))
        ]
        if doubtful:
            written = next(row for at, row in formulas if at == number)
            for index in doubtful:
                if written[index].data_type == "f":
                    values[index] = _Uncalculated(written[index].coordinate)
        yield number, values


def _calculated(chunk: Chunk) -> Chunk:
    for row in zip(*chunk.columns.values(), strict=True):
        if _Uncalculated in map(type, row):
            cell = next(value for value in row if isinstance(value, _Uncalculated))
            raise InvaseError(
                f"Cell {cell} holds a formula with no saved result. Open the workbook in a "
                "spreadsheet program, and save it again."
            )
    return chunk


def _padded(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """A sheet does not store a row's last cells when they are empty."""
    for number, cells in rows:
        yield number, [*cells, *[None] * (width - len(cells))] if cells else []
