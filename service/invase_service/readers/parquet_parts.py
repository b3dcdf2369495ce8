"""List the parts of a Parquet folder, as written by Spark, Hive, Dask or DuckDB."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from invase_service.errors import InvaseError, printable

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These formats keep deleted rows in their parts, and only the transaction log identifies them.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def holds_parquet(folder: Path) -> bool:
    """Whether at least half of the files are Parquet. This rules out folders of images."""
    parts, others = _list_files(folder)
    return len(parts) >= max(len(others), 1)


def list_parts(folder: Path, notes: list[str]) -> dict[Path, dict[str, Any]]:
    """Map each part, in order, to the partition values in its `name=value` folder names."""
    for log, kind in _LOGS.items():
        if any(folder.glob(log)):
            raise InvaseError(f"{folder} is a {kind} table. Export it as plain Parquet or CSV.")
    parts, others = _list_files(folder)
    if not parts:
        raise InvaseError(f"{folder} is a folder with no Parquet files. Name one table file.")
    notes.append(f"Read {len(parts):,} Parquet file(s) as one table.")
    if others:
        first = printable(str(others[0].relative_to(folder)), 200)
        notes.append(f"Skipped {len(others):,} file(s) that are not Parquet, such as {first}.")
    keys = {part: _partition_keys(part.relative_to(folder)) for part in parts}
    for name in keys[parts[0]]:
        filled = [found for found in keys.values() if found.get(name) is not None]
        # Keys with leading zeros, such as 007, are codes and stay text.
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", found[name]) for found in filled):
            for found in filled:
                found[name] = int(found[name])
    return keys


def _list_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The Parquet files and the other files, without hidden files and markers such as _SUCCESS."""
    found: tuple[list[Path], list[Path]] = [], []
    for path in sorted(folder.rglob("*"), key=_natural_order):
        names = path.relative_to(folder).parts
        if path.is_file() and not any(name[0] in "._" and "=" not in name for name in names):
            found[not _is_parquet(path)].append(path)
    return found


def _is_parquet(path: Path) -> bool:
    if path.suffix:
        return path.suffix.lower() in (".parquet", ".pq")
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _natural_order(path: Path) -> str:
    """A sort key that puts part.2 before part.10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), path.as_posix())


def _partition_keys(part: Path) -> dict[str, Any]:
    pairs = [name.split("=", 1) for name in part.parent.parts if "=" in name]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
