"""Read an Excel workbook, a row at a time."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from invase_service.errors import InvaseError, quote
from invase_service.parsing.workbook_cells import Percentage, Uncalculated, Unescaped
from invase_service.readers import grid
from invase_service.readers.compression import check_decompressed_size, decompressed_limit
from invase_service.readers.merged_cells import MergedCells
from invase_service.readers.non_data_rows import Row
from invase_service.readers.source import Chunk, ReadOptions, Source

_MAX_ROWS = 1_048_576
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml"
_FULL_CALC_ON_LOAD = re.compile(rb'fullCalcOnLoad="(1|true)"')
# In a number format: quoted or escaped text, padding, and a colour or locale.
_FORMAT_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


class _WorkbookReader(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        """Keep text as saved. openpyxl makes a literal `_x000D_` look like the escape."""
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            with self.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()


def read_workbook(
    file: Path | bytes, wanted: Sequence[str], options: ReadOptions, limit: int | None = None
) -> Source:
    """Read the visible sheet with the most `wanted` columns. `limit` caps the unpacked bytes."""
    with ExitStack() as stack, _reporting_corruption(file):
        recalculates_on_load = bool(_FULL_CALC_ON_LOAD.search(_workbook_xml(file, limit)))
        workbook = stack.enter_context(_open_workbook(file, results=True))
        candidates = []
        visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible or workbook.worksheets:
            rows = _rows(sheet, _formula_rows(file, sheet.title), recalculates_on_load, wanted)
            sample, _ = grid.take_sample(stack.enter_context(closing(rows)))
            width = max((len(cells) for _, cells in sample), default=0)
            sample = list(_padded(iter(sample), width))
            header = grid.find_header(sample, wanted, options.header_row)
            candidates.append((header, sheet, sample, _padded(rows, width)))
        header, sheet, sample, rest = max(candidates, key=lambda candidate: candidate[0].score[0])
        with sheet._get_source() as xml:
            merged = MergedCells(xml, sample[header.index][0] if sample else 0)
        rest = merged.fill(chain(sample, rest))
        sample = list(islice(rest, len(sample)))
        still_open = stack.pop_all()
    notes = [f"Read the sheet {quote(sheet.title)}, of {len(candidates)}."]
    if hidden := len(workbook.worksheets) - len(candidates):
        notes.append(f"Skipped {hidden} hidden sheet(s).")
    if merged.any_across:
        notes.append("A cell that is merged across columns counts only in the first of them.")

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
        reader = _WorkbookReader(_path_or_stream(file), read_only=True, data_only=results)
        reader.read()
    workbook = reader.wb
    for sheet in workbook.worksheets:
        # Some programs record a wrong size, and rows past it would be lost.
        sheet.reset_dimensions()
    return closing(workbook)


def _formula_rows(file: Path | bytes, title: str) -> Iterator[Row]:
    """A lazy second pass over a sheet, because openpyxl reads either results or formulas."""
    with _open_workbook(file, results=False) as workbook:
        yield from enumerate(workbook[title].iter_rows(), 1)


def _rows(
    sheet: Any, formulas: Iterator[Row], recalculates_on_load: bool, wanted: Collection[str]
) -> Generator[Row, None, None]:
    """Yield a sheet's rows, with `Uncalculated` in place of formulas that have no result.

    Libraries that cannot evaluate formulas save either no result, or a zero together with the
    fullCalcOnLoad flag, which `recalculates_on_load` reports.
    """
    for number, cells in enumerate(sheet.iter_rows(), 1):
        # openpyxl yields an empty row for each skipped row number, however large.
        if number > _MAX_ROWS:
            raise ValueError("more rows than a sheet can have")
        values = [_value(cell, wanted) for cell in cells]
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
                    values[index] = Uncalculated(formula_row[index].coordinate)
        yield number, values


def _value(cell: Any, wanted: Collection[str]) -> Any:
    value = cell.value
    # An older bundle may have a column name with its escapes undecoded.
    if type(value) is str and "_x" in value and value.strip() not in wanted:
        # An emoji is escaped as two UTF-16 halves.
        halves = unescape(value).encode("utf-16-le", "surrogatepass")
        text = Unescaped(halves.decode("utf-16-le", "replace"))
        text.saved = value
        return value if text == value else text
    if type(value) in (int, float) and cell.has_style and _is_percentage(cell.number_format):
        return Percentage(value)
    return value


@lru_cache(maxsize=256)
def _is_percentage(number_format: str) -> bool:
    return "%" in _FORMAT_LITERALS.sub("", number_format)


def _check_calculated(chunk: Chunk) -> Chunk:
    for row in zip(*chunk.columns.values(), strict=True):
        if Uncalculated in map(type, row):
            cell = next(value for value in row if isinstance(value, Uncalculated))
            raise InvaseError(
                f"Cell {cell} holds a formula with no saved result. Open the workbook in a "
                "spreadsheet program, and save it again."
            )
    return chunk


def _padded(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Pad rows to `width`, because a sheet does not store trailing empty cells."""
    for number, cells in rows:
        yield number, [*cells, *[None] * (width - len(cells))] if cells else []
