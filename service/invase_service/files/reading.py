"""Opening a table file by its extension."""

from collections.abc import Sequence
from pathlib import Path

from invase_service.errors import InvaseError
from invase_service.files import binary, plain_text
from invase_service.files.source import ReadOptions, Source

_READERS = {
    ".parquet": binary.read_parquet,
    ".pq": binary.read_parquet,
    ".xlsx": binary.read_workbook,
    ".xlsm": binary.read_workbook,
    ".jsonl": plain_text.read_json_lines,
    ".ndjson": plain_text.read_json_lines,
}
_UNREAD = {".xls", ".ods", ".json", ".gz", ".bz2", ".zip", ".feather", ".pkl"}


def open_table(path: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    """`wanted` names columns that the table should have, which shows where its header is."""
    if not path.is_file():
        raise InvaseError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise InvaseError(
            f"{suffix} files are not read. Use CSV, TSV, Parquet, xlsx or JSON Lines."
        )
    return _READERS.get(suffix, plain_text.read_delimited)(path, wanted, options)
