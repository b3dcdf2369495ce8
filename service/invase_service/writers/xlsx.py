"""Write an Excel workbook, a row at a time."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import IO, Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from invase_service.errors import InvaseError, quote
from invase_service.parsing.cells import is_null
from invase_service.parsing.workbook_cells import Percentage
from invase_service.writers.column_types import MAX_EXACT_INTEGER, ColumnType, spooled
from invase_service.writers.sheet import Columns
from invase_service.writers.values import as_text, is_numeric

# Excel's limits. The header is one of the rows.
MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
FIRST_YEAR = 1900
# Column widths are in characters, and are estimated from the first rows.
MIN_WIDTH, MAX_WIDTH, MEASURED_ROWS = 8, 60, 500
_ILLEGAL_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Excel reads _x0041_ as A, unless the first underscore is escaped in the same way.
_ESCAPE_PREFIX = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(
    tables: Iterable[Columns],
    types: Mapping[str, ColumnType],
    formats: Mapping[str, str],
    file: IO[bytes],
) -> None:
    """Write chunks as one sheet. `types` and `formats` may be filled while `tables` is consumed."""
    with spooled(_within_limits(tables)) as chunks:
        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet("Explained")
        sheet.freeze_panes = "A2"
        for index, table in enumerate(chunks):
            columns = [types[name].to_cells(values) for name, values in table.items()]
            if index == 0:
                _write_header(sheet, dict(zip(table, columns, strict=True)), formats)
            styles = [(formats.get(name), types[name].has_times) for name in table]
            for row in zip(*columns, strict=True):
                sheet.append([_cell(sheet, v, *s) for v, s in zip(row, styles, strict=True)])
        workbook.save(file)


def check_row_count(rows: int) -> None:
    """Raise `InvaseError` if this many rows and a header do not fit in a sheet."""
    if rows >= MAX_ROWS:
        raise _unwritable(f"more than {MAX_ROWS:,} rows", "Use --top")


def _within_limits(tables: Iterable[Columns]) -> Iterator[Columns]:
    rows = 0
    for table in tables:
        rows += len(next(iter(table.values())))
        check_row_count(rows)
        if len(table) > MAX_COLUMNS:
            raise _unwritable(f"more than {MAX_COLUMNS:,} columns", "Leave some out")
        for name, values in table.items():
            for text in map(as_text, [name] if is_numeric(values) else [name, *values]):
                # Excel counts in UTF-16, where an emoji is two characters.
                if len(text.encode("utf-16-le", "replace")) > 2 * MAX_CHARACTERS:
                    what = f"more than {MAX_CHARACTERS:,} characters in a cell"
                    raise _unwritable(what, f"Shorten {quote(text)} in column {quote(name)}")
                if found := _ILLEGAL_IN_XML.search(text):
                    what = f"the control character U+{ord(found[0]):04X}"
                    raise _unwritable(what, f"Take it out of {quote(text)} in column {quote(name)}")
        yield table


def _unwritable(what: str, remedy: str) -> InvaseError:
    return InvaseError(f"An xlsx sheet cannot hold {what}. {remedy}, or write .csv or .parquet.")


def _write_header(sheet: Any, columns: Mapping[str, list[Any]], formats: Mapping[str, str]) -> None:
    for index, (name, values) in enumerate(columns.items(), 1):
        shown = [
            f"{value:+,.3f}" if name in formats else as_text(value)
            for value in values[:MEASURED_ROWS]
            if not is_null(value)
        ]
        width = min(max(MIN_WIDTH, len(name) + 1, *map(len, shown)), MAX_WIDTH)
        sheet.column_dimensions[get_column_letter(index)].width = width + 2
    header = [_text_cell(sheet, name) for name in columns]
    for cell in header:
        cell.font = Font(name="Calibri", size=11, bold=True)
    sheet.append(header)


def _cell(sheet: Any, value: Any, number_format: str | None, has_times: bool) -> Any:
    if is_null(value) or value == "":
        return None
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, date) and value.year >= FIRST_YEAR:
        number_format = "yyyy-mm-dd hh:mm:ss" if has_times else "yyyy-mm-dd"
    elif isinstance(value, Percentage):
        number_format = "0.00%"
    elif isinstance(value, int) and abs(value) <= MAX_EXACT_INTEGER:
        # By default, Excel shows a twelve-digit integer as 1.23457E+11.
        number_format = "0" if abs(value) >= 10**11 else None
    elif not (isinstance(value, time | timedelta) or _is_finite_float(value)):
        return _text_cell(sheet, as_text(value))
    if number_format is None:
        return value
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = number_format
    return cell


def _is_finite_float(value: Any) -> bool:
    return isinstance(value, float | Decimal) and math.isfinite(value)


def _text_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, _ESCAPE_PREFIX.sub("_x005F_", text))
    # Otherwise =1+1 would be a formula, and #N/A an error.
    cell.data_type = "s"
    return cell
