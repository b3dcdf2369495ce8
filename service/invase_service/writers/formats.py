"""Write explanations as JSON Lines, CSV, Parquet or xlsx, a chunk at a time."""

import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from invase_service.data.batch import Values, listed
from invase_service.engine.streaming import Part
from invase_service.errors import InvaseError
from invase_service.runtime.atomic_write import atomic_write
from invase_service.writers.column_types import ColumnType, spooled
from invase_service.writers.flat_table import (
    apply_top,
    join_explanations,
    passthrough_columns,
    write_csv,
)
from invase_service.writers.sheet import Columns, Sheet, rename_collisions
from invase_service.writers.top_rows import ScoredChunk
from invase_service.writers.values import as_texts, is_numeric
from invase_service.writers.xlsx import write_workbook

Parts = Iterable[Part]


def format_of(out: Path | None) -> str:
    """The output format, as a file extension. Raises `InvaseError` if it is not supported."""
    suffix = out.suffix.lower() if out else ".jsonl"
    if suffix not in _WRITERS:
        raise InvaseError(f"--out must end in .jsonl, .csv, .parquet or .xlsx, and {out} does not.")
    return suffix


def write(parts: Parts, sheet: Sheet, out: Path | None) -> None:
    """Write to `out` atomically or, if it is None, write JSON Lines to stdout."""
    target = nullcontext(sys.stdout.buffer) if out is None else atomic_write(out)
    # Closing ends the progress bar's line before any error is printed.
    with closing(_with_progress(parts)) as counted, target as file:
        write_to(counted, sheet, format_of(out), file)
        file.flush()


def write_to(parts: Parts, sheet: Sheet, suffix: str, file: IO[bytes]) -> None:
    """Write in the format that `suffix` names, and leave the file open."""
    _WRITERS[suffix](parts, sheet, file)


def _with_progress(parts: Parts) -> Generator[Part, None, None]:
    with tqdm(desc="Explained", unit="", mininterval=0.2 if sys.stderr.isatty() else 15) as bar:
        for rows, explanations in parts:
            yield rows, explanations
            bar.update(len(explanations.divergence))


class _FlatChunks:
    """The flat table's chunks. If `typed`, iterating over them fills `types` and `formats`."""

    def __init__(self, parts: Parts, sheet: Sheet, typed: bool = False) -> None:
        self._parts, self._sheet, self._typed = parts, sheet, typed
        self.types: dict[str, ColumnType] = {}
        self.formats: dict[str, str] = {}

    def __iter__(self) -> Iterator[Columns]:
        return apply_top(map(self._table, self._parts), self._sheet)

    def _table(self, part: Part) -> ScoredChunk:
        rows, explanations = part
        table, names = join_explanations(part, self._sheet)
        if self._typed and not self.types:
            for name, values in table.items():
                if name in names:
                    old = names[name]
                    self.types[name] = ColumnType(rows.spellings.get(old), rows.kinds.get(old))
                    continue
                self.types[name] = ColumnType()
                if np.asarray(values).dtype.kind == "f":
                    self.formats[name] = _number_format(name, explanations.manifest.target.scale)
        for name, kind in self.types.items():
            kind.update(table[name])
        return table, self._sheet.scores(explanations)


def _number_format(name: str, scale: float) -> str:
    """An Excel number format: three decimals, or fewer for a target with a large scale."""
    endings = ("_value", "_std", "_low", "_high")
    in_units = name.startswith(("prediction", "effect_")) or (
        name.endswith(endings) and ":" not in name
    )
    places = max(0, 3 - int(np.log10(scale))) if in_units else 3
    digits = ("#,##0." + "0" * places).rstrip(".")
    return f"+{digits};-{digits};{digits}" if name.startswith("effect_") else digits


def _write_json_lines(parts: Parts, sheet: Sheet, file: IO[bytes]) -> None:
    tables: Iterable[ScoredChunk] = (
        ({"lines": _lines(part, sheet)}, sheet.scores(part[1])) for part in parts
    )
    for table in apply_top(tables, sheet):
        file.writelines(line.encode() for line in table["lines"])


def _lines(part: Part, sheet: Sheet) -> list[str]:
    passthrough, explanations = passthrough_columns(part[0]), part[1].to_json()
    names = rename_collisions(
        list(passthrough), (explanations[0] if explanations else {}) | sheet.provenance
    )
    columns = [list(map(_json_value, listed(values))) for values in passthrough.values()]
    lines = (
        dict(zip(names, values, strict=True)) | explanation | sheet.provenance
        for explanation, *values in zip(explanations, *columns, strict=True)
    )
    # Decoding frees orjson's output buffer, which is much larger than the line.
    return [orjson.dumps(line, default=str).decode() + "\n" for line in lines]


def _write_parquet(parts: Parts, sheet: Sheet, file: IO[bytes]) -> None:
    parts = iter(parts)
    first = list(islice(parts, 1))
    parts = chain(first, parts)
    # Both have columns with empty cells, whose type may show only in a later chunk.
    if sheet.reasons or any(batch.counterfactuals is not None for _, batch in first):
        _write_typed_parquet(_FlatChunks(parts, sheet, typed=True), file)
        return
    writer = None
    try:
        for columns in _FlatChunks(parts, sheet):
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


def _write_typed_parquet(tables: _FlatChunks, file: IO[bytes]) -> None:
    with spooled(tables) as chunks:
        schema = pa.schema({name: kind.arrow for name, kind in tables.types.items()})
        with pq.ParquetWriter(file, schema) as writer:
            for table in chunks:
                arrays = [kind.to_arrow(table[name]) for name, kind in tables.types.items()]
                writer.write_table(pa.table(arrays, schema=schema))


def _write_xlsx(parts: Parts, sheet: Sheet, file: IO[bytes]) -> None:
    tables = _FlatChunks(parts, sheet, typed=True)
    write_workbook(tables, tables.types, tables.formats, file)


_WRITERS = {
    ".jsonl": _write_json_lines,
    ".csv": write_csv,
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}


def _json_value(value: Any) -> Any:
    if isinstance(value, float):
        return float(value)  # orjson would write a subclass as text.
    # orjson rejects integers that need more than 64 bits.
    return orjson.Fragment(str(value)) if type(value) is int else value


def _arrow_type(values: Values) -> Any:
    """Only numeric arrays keep their type from chunk to chunk, so the rest is written as text."""
    return pa.from_numpy_dtype(np.asarray(values).dtype) if is_numeric(values) else pa.string()


def _arrow(values: Values, kind: Any) -> Any:
    return pa.array(as_texts(values) if kind == pa.string() else values, kind)
