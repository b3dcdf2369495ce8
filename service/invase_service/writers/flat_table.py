"""The input and its answers side by side, and that table as CSV. None of it needs an extra."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from invase_service.data.batch import Values, listed
from invase_service.engine.streaming import Part, Rows
from invase_service.parsing.cells import is_null
from invase_service.writers.sheet import Columns, Sheet, free_names
from invase_service.writers.top_rows import Scored, top_rows
from invase_service.writers.values import as_text, is_numeric

# What a spreadsheet would run as a formula. A plain signed number is safe, and is left alone.
_FORMULA = re.compile(r"\s*(?![+-]?[0-9.,]+([eE][+-]?[0-9]+)?\Z)[=+\-@]|[\t\r]")


def side_by_side(part: Part, sheet: Sheet) -> tuple[Columns, dict[str, str]]:
    """The table and, for each of its columns that came from the input, the name that it had."""
    rows, explanations = part
    own = rows.columns if sheet.reasons else not_features(rows)
    added = sheet.columns(explanations)
    added |= {name: [text] * len(explanations.full) for name, text in sheet.trail.items()}
    names = dict(zip(free_names(list(own), added), own, strict=True))
    return {new: own[old] for new, old in names.items()} | added, names


def not_features(rows: Rows) -> Columns:
    return {name: values for name, values in rows.columns.items() if name not in rows.kinds}


def chosen(tables: Iterable[Scored], sheet: Sheet) -> Iterator[Columns]:
    return top_rows(tables, sheet.top) if sheet.top else (table for table, _ in tables)


def write_csv(parts: Iterable[Part], sheet: Sheet, file: IO[bytes]) -> None:
    tables = ((side_by_side(part, sheet)[0], sheet.scores(part[1])) for part in parts)
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text)
    try:
        for index, columns in enumerate(chosen(tables, sheet)):
            if index == 0:
                writer.writerow(map(_cell, columns))
            writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    finally:
        text.detach()


def _cells(values: Values) -> list[Any]:
    is_finite = is_numeric(values) and np.isfinite(values).all()
    return listed(values) if is_finite else list(map(_cell, listed(values)))


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return as_text(value)
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    return None if is_null(value) else value
