"""Choose a reader for a file by its extension, or for a folder of Parquet parts."""

from collections.abc import Sequence
from pathlib import Path

from invase_service.errors import InvaseError
from invase_service.readers.compression import unpacked
from invase_service.readers.delimited import read_delimited
from invase_service.readers.json_records import read_json
from invase_service.readers.parquet import read_parquet
from invase_service.readers.source import ReadOptions, Source
from invase_service.readers.xlsx import read_workbook

_PARQUET, _WORKBOOK = {".parquet", ".pq"}, {".xlsx", ".xlsm"}
_JSON = {".json", ".jsonl", ".ndjson"}
_REJECTED = {".xls", ".xlsb", ".ods", ".feather", ".arrow", ".pkl", ".tar", ".tgz", ".7z", ".rar"}


def open_table(path: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    """Open a table file or folder. `wanted` lists expected columns, to help find the header."""
    if not (path.is_file() or path.is_dir()):
        raise InvaseError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _PARQUET:
        return read_parquet(path)
    if suffix in _WORKBOOK:
        return read_workbook(path, wanted, options)
    _check_supported(suffix)
    content = unpacked(path)
    _check_supported(content.suffix)
    if content.suffix in _PARQUET | _WORKBOOK:
        raise InvaseError(f"Only CSV and JSON are read in compressed form. Unpack {path} first.")
    if content.suffix in _JSON:
        return read_json(content.open, options)
    return read_delimited(content.open, wanted, options)


def _check_supported(suffix: str) -> None:
    if suffix in _REJECTED:
        raise InvaseError(f"{suffix} files are not read. Use CSV, TSV, Parquet, xlsx or JSON.")
