"""Read an Excel workbook, a row at a time."""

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
from invase_service.readers.compression import check_decompressed_size, decompressed_limit
from invase_service.readers.non_data_rows import Row
from invase_service.readers.source import Chunk, ReadOptions, Source

_MAX_ROWS = 1_048_576
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml"
_FULL_CALC_ON_LOAD = re.compile(rb'fullCalcOnLoad="(1|true)"')


class _Uncalculated(str):
    """The address of a formula with no cached result. It is an error only in a data row."""


def read_workbook(
    file: Path | bytes, wanted: Sequence[str], options: ReadOptions, limit: int | None = None
) -> Source:
    """Read the sheet with the most `wanted` columns. `limit` caps the decompressed bytes."""
    with ExitStack() as stack, _reporting_corruption(file):
        recalculates_on_load = bool(_FULL_CALC_ON_LOAD.search(_workbook_xml(file, limit)))
        workbook = stack.enter_context(_open_workbook(file, results=True))
        candidates = []
        for sheet in workbook.worksheets:
            rows = _rows(sheet, _formula_rows(file, sheet.title), recalculates_on_load)
            sample, _ = grid.take_sample(stack.enter_context(closing(rows)))
            width = max((len(cells) for _, cells in sample), default=0)
            sample = list(_padded(iter(sample), width))
            header = grid.find_header(sample, wanted, options.header_row)
            candidates.append((header, sheet.title, sample, _padded(rows, width)))
        header, title, sample, rest = max(candidates, key=lambda candidate: candidate[0].score[0])
        still_open = stack.pop_all()
    notes = [f"Read the sheet {quote(title)}, of {len(candidates)}."]

    def chunks() -> Iterator[Chunk]:
        with still_open, _reporting_corruption(file):
            yield from map(_check_calculated, grid.chunks_of(sample, rest, header, "row", notes))

    return Source(chunks(), notes=notes)


def _path_or_stream(file: Path | bytes) -> Path | io.BytesIO:
    return io.BytesIO(file) if isinstance(file, bytes) else file


def _display_name(file: Path | bytes) -> str:
    return "This file" if isinstance(file, bytes) else str(file)


@contextmanager
def _reporting_corruption(file: Path | bytes) -> Iterator[None]:
    try:
        yield
    except (InvaseError, PermissionError, MemoryError):
        raise
    # zipfile, the XML parser and openpyxl each raise many kinds of error on damaged files.
    except Exception:
        raise InvaseError(
            f"{_display_name(file)} is not an xlsx workbook, or is damaged or locked with a "
            "password. Save it again as xlsx or CSV."
        ) from None


def _workbook_xml(file: Path | bytes, limit: int | None) -> bytes:
    """Return workbook.xml, after rejecting oversized and Strict Open XML files."""
    with zipfile.ZipFile(_path_or_stream(file)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        packed = len(file) if isinstance(file, bytes) else file.stat().st_size
        check_decompressed_size(size, limit or decompressed_limit(packed))
        names = [name for name in archive.namelist() if re.search(r"workbook\d*\.xml$", name)]
        settings = b"".join(map(archive.read, names))
    if _STRICT_NAMESPACE in settings:
        raise InvaseError(
            f"{_display_name(file)} is a Strict Open XML spreadsheet, which is not read. "
            "Save it again as 'Excel Workbook (.xlsx)', or as CSV."
        )
    return settings


def _open_workbook(file: Path | bytes, results: bool) -> closing[Any]:
    with warnings.catch_warnings():
        # openpyxl warns about styles and extensions, which are not used here.
        warnings.simplefilter("ignore", UserWarning)
        workbook = openpyxl.load_workbook(_path_or_stream(file), read_only=True, data_only=results)
    for sheet in workbook.worksheets:
        # Some programs record a wrong size, and rows past it would be lost.
        sheet.reset_dimensions()
    return closing(workbook)


def _formula_rows(file: Path | bytes, title: str) -> Iterator[Row]:
    """A lazy second pass over a sheet, because openpyxl reads either results or formulas."""
    with _open_workbook(file, results=False) as workbook:
        yield from enumerate(workbook[title].iter_rows(), 1)


def _rows(
    sheet: Any, formulas: Iterator[Row], recalculates_on_load: bool
) -> Generator[Row, None, None]:
    """Yield a sheet's rows, with `_Uncalculated` in place of formulas that have no result.

    Libraries that cannot evaluate formulas save either no result, or a zero together with the
    fullCalcOnLoad flag, which `recalculates_on_load` reports.
    """
    for number, cells in enumerate(sheet.iter_rows(), 1):
        # openpyxl yields an empty row for each skipped row number, however large.
        if number > _MAX_ROWS:
            raise ValueError("more rows than a sheet can have")
        values = [cell.value for cell in cells]
        maybe_formulas = [
            index
            for index, cell in enumerate(cells)
            if isinstance(cell, ReadOnlyCell)
            and cell.data_type == "n"
            and (cell.value is None or (recalculates_on_load and cell.value == 0))
        ]
        if maybe_formulas:
            formula_row = next(row for at, row in formulas if at == number)
            for index in maybe_formulas:
                if formula_row[index].data_type == "f":
                    values[index] = _Uncalculated(formula_row[index].coordinate)
        yield number, values


def _check_calculated(chunk: Chunk) -> Chunk:
    for row in zip(*chunk.columns.values(), strict=True):
        if _Uncalculated in map(type, row):
            cell = next(value for value in row if isinstance(value, _Uncalculated))
            raise InvaseError(
                f"Cell {cell} holds a formula with no saved result. Open the workbook in a "
                "spreadsheet program, and save it again."
            )
    return chunk


def _padded(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Pad rows to `width`, because a sheet does not store trailing empty cells."""
    for number, cells in rows:
        yield number, [*cells, *[None] * (width - len(cells))] if cells else []
