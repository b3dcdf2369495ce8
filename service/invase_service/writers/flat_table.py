"""Join input columns with their explanations, and write the result as CSV. Needs no extra."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from invase_service.data.batch import Values, listed
from invase_service.engine.streaming import Part, Rows
from invase_service.parsing.cells import is_null
from invase_service.writers.sheet import Columns, Sheet, rename_collisions
from invase_service.writers.top_rows import ScoredChunk, top_rows
from invase_service.writers.values import as_text, is_numeric

# Where a spreadsheet would start a formula (CSV injection). Where it splits fields at semicolons
# or tabs, it ignores the quotes, so a cell can also start after one of those or a line break.
# Signed amounts and bare dashes are safe.
_FORMULA = re.compile(
    r"\A(?=[\t\r])|(?<![^;\t\r\n])(?=(?:[^\S\t\r\n]|\")*+"
    r"(?!(?:[+-][$€£¥]?[0-9.,]++(?:[eE][+-]?[0-9]+)? ?[%$€£¥]?|-++|\+) *+(?:[;\t\r\n]|\Z))"
    r"[=+\-@\uff1d\uff0b\uff0d\uff20])"
)


def join_explanations(part: Part, sheet: Sheet) -> tuple[Columns, dict[str, str]]:
    """Return the joined table, and a map from its input columns' new names to their old ones."""
    rows, explanations = part
    inputs = rows.columns if sheet.reasons else passthrough_columns(rows)
    added = sheet.columns(explanations) | rows.added
    added |= {name: [text] * len(explanations.full) for name, text in sheet.provenance.items()}
    names = dict(zip(rename_collisions(list(inputs), added), inputs, strict=True))
    return {new: inputs[old] for new, old in names.items()} | added, names


def passthrough_columns(rows: Rows) -> Columns:
    """The input columns that the model does not use, such as ids."""
    return {name: values for name, values in rows.columns.items() if name not in rows.kinds}


def apply_top(tables: Iterable[ScoredChunk], sheet: Sheet) -> Iterator[Columns]:
    """The rows that the sheet keeps."""
    return top_rows(tables, sheet.top) if sheet.drops_rows else (table for table, _ in tables)


def write_csv(parts: Iterable[Part], sheet: Sheet, file: IO[bytes]) -> None:
    tables = ((join_explanations(part, sheet)[0], sheet.scores(part[1])) for part in parts)
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text)
    try:
        for index, columns in enumerate(apply_top(tables, sheet)):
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
        return _FORMULA.sub("'", value)
    return None if is_null(value) else value
