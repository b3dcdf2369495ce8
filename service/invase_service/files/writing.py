"""Writing explanations as JSON Lines, CSV or Parquet, a chunk at a time."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from invase_service.core.batch import Values
from invase_service.core.cells import is_null
from invase_service.errors import InvaseError
from invase_service.files.streaming import Part
from invase_service.files.whole_file import whole_file

Parts = Iterable[Part]

# What a spreadsheet would run as a formula. A plain signed number is safe, and is left alone.
_FORMULA = re.compile(r"\s*(?![+-]?[0-9.,]+([eE][+-]?[0-9]+)?\Z)[=+\-@]|[\t\r]")


def write(parts: Parts, out: Path | None) -> None:
    """`out` appears whole or not at all. Without it, JSON Lines go to stdout."""
    parts = _with_progress(parts)
    if out is None:
        _write_json_lines(parts, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    writers = {".jsonl": _write_json_lines, ".csv": _write_csv, ".parquet": _write_parquet}
    if out.suffix.lower() not in writers:
        raise InvaseError(f"--out must end in .jsonl, .csv or .parquet, and {out} does not.")
    with whole_file(out) as file:
        writers[out.suffix.lower()](parts, file)


def _with_progress(parts: Parts) -> Parts:
    with tqdm(desc="Explained", unit="", mininterval=0.2 if sys.stderr.isatty() else 15) as bar:
        for carried, answers in parts:
            yield carried, answers
            bar.update(len(answers.divergence))


def _write_json_lines(parts: Parts, file: IO[bytes]) -> None:
    for carried, answers in parts:
        explanations = answers.to_json()
        carried = _renamed(carried, explanations[0] if explanations else {})
        columns = [list(map(_json_value, _listed(values))) for values in carried.values()]
        for explanation, *values in zip(explanations, *columns, strict=True):
            line = dict(zip(carried, values, strict=True)) | explanation
            file.write(orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE))


def _write_csv(parts: Parts, file: IO[bytes]) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text)
    for index, (carried, answers) in enumerate(parts):
        columns = answers.to_columns()
        columns = _renamed(carried, columns) | columns
        if index == 0:
            writer.writerow(map(_cell, columns))
        writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    text.detach()


def _write_parquet(parts: Parts, file: IO[bytes]) -> None:
    writer = None
    try:
        for carried, answers in parts:
            columns = answers.to_columns()
            columns = _renamed(carried, columns) | columns
            if writer is None:
                schema = pa.schema({name: _arrow_type(values) for name, values in columns.items()})
                writer = pq.ParquetWriter(file, schema)
            arrays = [
                _arrow(v, kind) for v, kind in zip(columns.values(), schema.types, strict=True)
            ]
            writer.write_table(pa.table(arrays, schema=schema))
    finally:
        if writer:
            writer.close()


def _renamed(carried: dict[str, Values], taken: dict[str, Any]) -> dict[str, Values]:
    return {f"input:{name}" if name in taken else name: values for name, values in carried.items()}


def _listed(values: Values) -> list[Any]:
    listed: list[Any] = values.tolist() if isinstance(values, np.ndarray) else list(values)
    return listed


def _is_numeric(values: Values) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def _json_value(value: Any) -> Any:
    # orjson refuses whole numbers past 64 bits.
    return orjson.Fragment(str(value)) if type(value) is int else value


def _cells(values: Values) -> list[Any]:
    is_finite = _is_numeric(values) and np.isfinite(values).all()
    return _listed(values) if is_finite else list(map(_cell, _listed(values)))


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return _text(value)
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    return None if is_null(value) else value


def _text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)


def _arrow_type(values: Values) -> Any:
    """Only arrays keep their type from chunk to chunk, so all else is written as text."""
    return pa.from_numpy_dtype(np.asarray(values).dtype) if _is_numeric(values) else pa.string()


def _arrow(values: Values, kind: Any) -> Any:
    if kind == pa.string():
        values = [None if is_null(value) else _text(value) for value in _listed(values)]
    return pa.array(values, kind)
