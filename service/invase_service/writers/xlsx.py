"""Write an Excel sheet's XML directly, because a library's object for each cell is slow."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import IO, Any
from xml.sax.saxutils import escape

from openpyxl.utils.datetime import to_excel

from invase_service.errors import InvaseError, quote
from invase_service.parsing.cells import is_null
from invase_service.parsing.workbook_cells import Percentage
from invase_service.runtime.cancellation import checkpoint
from invase_service.writers.column_types import MAX_EXACT_INTEGER, ColumnType, spooled
from invase_service.writers.sheet import Columns
from invase_service.writers.values import as_text, is_numeric
from invase_service.writers.xlsx_package import HEADER_STYLE, Styles, write_package

# Excel's limits. The header is one of the rows.
MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
FIRST_YEAR = 1900
# Column widths are in characters, and are estimated from the first rows.
MIN_WIDTH, MAX_WIDTH, MEASURED_ROWS = 8, 60, 500
# Cells are converted this many at a time, between checks for cancellation.
BLOCK_CELLS = 10_000
_ILLEGAL_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Excel reads _x0041_ as A, unless the first underscore is escaped in the same way.
_ESCAPE_PREFIX = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_FROZEN_HEADER = (
    '<sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    '<selection pane="bottomLeft"/></sheetView></sheetViews>'
)


def write_workbook(
    tables: Iterable[Columns],
    types: Mapping[str, ColumnType],
    formats: Mapping[str, str],
    file: IO[bytes],
) -> None:
    """Write chunks as one sheet. `types` and `formats` may be filled while `tables` is consumed."""
    with spooled(_within_limits(tables)) as chunks:
        styles = Styles()
        write_package(_worksheet(chunks, types, formats, styles), styles, file)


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
            checkpoint()
            texts = (
                [] if is_numeric(values) else [v if type(v) is str else as_text(v) for v in values]
            )
            for text in dict.fromkeys([name, *texts]):
                # Excel counts in UTF-16, where an emoji is two characters.
                is_long = 2 * len(text) > MAX_CHARACTERS
                if is_long and len(text.encode("utf-16-le", "replace")) > 2 * MAX_CHARACTERS:
                    what = f"more than {MAX_CHARACTERS:,} characters in a cell"
                    raise _unwritable(what, f"Shorten {quote(text)} in column {quote(name)}")
                if found := _ILLEGAL_IN_XML.search(text):
                    what = f"the control character U+{ord(found[0]):04X}"
                    raise _unwritable(what, f"Take it out of {quote(text)} in column {quote(name)}")
        yield table


def _unwritable(what: str, remedy: str) -> InvaseError:
    return InvaseError(f"An xlsx sheet cannot hold {what}. {remedy}, or write .csv or .parquet.")


def _worksheet(
    chunks: Iterable[Columns],
    types: Mapping[str, ColumnType],
    formats: Mapping[str, str],
    styles: Styles,
) -> Iterator[str]:
    """Cells have no references, so that equal values share their XML. Empty ones are written."""
    yield _FROZEN_HEADER
    written = 0
    for table in chunks:
        columns = {name: types[name].to_cells(values) for name, values in table.items()}
        if not written:
            header = "".join(_text_cell(name, f' s="{HEADER_STYLE}"') for name in columns)
            yield f'<cols>{_widths(columns, formats)}</cols><sheetData><row r="1">{header}</row>'
            written = 1
        step = max(1, BLOCK_CELLS // len(columns))
        for start in range(0, len(next(iter(columns.values()))), step):
            checkpoint()
            cells = [
                _cells(values[start : start + step], styles, formats.get(name), types[name])
                for name, values in columns.items()
            ]
            rows = enumerate(map("".join, zip(*cells, strict=True)), written + 1)
            yield "".join([f'<row r="{number}">{row}</row>' for number, row in rows])
            written += len(cells[0])
    yield "</sheetData>" if written else "<sheetData/>"


def _widths(columns: Mapping[str, list[Any]], formats: Mapping[str, str]) -> str:
    widths = []
    for index, (name, values) in enumerate(columns.items(), 1):
        checkpoint()
        shown = [
            f"{value:+,.3f}" if name in formats else as_text(value)
            for value in values[:MEASURED_ROWS]
            if not is_null(value)
        ]
        width = min(max(MIN_WIDTH, len(name) + 1, *map(len, shown)), MAX_WIDTH) + 2
        widths.append(f'<col min="{index}" max="{index}" width="{width}" customWidth="1"/>')
    return "".join(widths)


def _cells(
    values: list[Any], styles: Styles, number_format: str | None, kind: ColumnType
) -> list[str]:
    style = styles[number_format] if number_format else ""
    cell = partial(_cell, styles, style, kind.has_times)
    # These repeat, and unlike 1, 1.0 and True, they are equal only if their cells are.
    if set(map(type, values)) <= {str, int, type(None)}:
        return list(map({value: cell(value) for value in set(values)}.__getitem__, values))
    return list(map(cell, values))


def _cell(styles: Styles, style: str, has_times: bool, value: Any) -> str:
    if isinstance(value, float | Decimal) and math.isfinite(value):
        style = styles["0.00%"] if isinstance(value, Percentage) else style
        return f"<c{style}><v>{float(value)}</v></c>"
    if isinstance(value, bool):
        return f'<c t="b"><v>{value:d}</v></c>'
    if isinstance(value, int) and abs(value) <= MAX_EXACT_INTEGER:
        # By default, Excel shows a twelve-digit integer as 1.23457E+11.
        return f"<c{styles['0'] if abs(value) >= 10**11 else ''}><v>{value}</v></c>"
    if is_null(value) or value == "":
        return "<c/>"
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, date) and value.year >= FIRST_YEAR:
        number_format = "yyyy-mm-dd hh:mm:ss" if has_times else "yyyy-mm-dd"
    elif isinstance(value, time | timedelta):
        number_format = "h:mm:ss" if isinstance(value, time) else "[hh]:mm:ss"
    else:
        return _text_cell(as_text(value))
    return f"<c{styles[number_format]}><v>{to_excel(value)}</v></c>"


def _text_cell(text: str, style: str = "") -> str:
    """An inline string is never read as a formula or an error, even if it is =1+1 or #N/A."""
    # An XML parser would turn a bare carriage return into a line feed.
    text = escape(_ESCAPE_PREFIX.sub("_x005F_", text)).replace("\r", "&#13;")
    return f'<c{style} t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'
