"""A folder of Parquet parts, as Spark, Hive, Dask and DuckDB write one."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from invase_service.errors import InvaseError, printable

_NULL = "__HIVE_DEFAULT_PARTITION__"
# These keep replaced and deleted rows in their parts, and only their log says which.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def holds_parquet(folder: Path) -> bool:
    """Whether at least half of its files are Parquet, unlike a folder of images with a list."""
    parts, strays = _listed(folder)
    return len(parts) >= max(len(strays), 1)


def list_parts(folder: Path, notes: list[str]) -> dict[Path, dict[str, Any]]:
    """The parts in order, each with the columns that its `name=value` folders give it."""
    for log, kind in _LOGS.items():
        if any(folder.glob(log)):
            raise InvaseError(f"{folder} is a {kind} table. Export it as plain Parquet or CSV.")
    parts, strays = _listed(folder)
    if not parts:
        raise InvaseError(f"{folder} is a folder with no Parquet files. Name one table file.")
    notes.append(f"Read {len(parts):,} Parquet file(s) as one table.")
    if strays:
        first = printable(str(strays[0].relative_to(folder)), 200)
        notes.append(f"Skipped {len(strays):,} file(s) that are not Parquet, such as {first}.")
    keys = {part: _keys(part.relative_to(folder)) for part in parts}
    for name in keys[parts[0]]:
        filled = [found for found in keys.values() if found.get(name) is not None]
        # Not 007, which is a code.
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", found[name]) for found in filled):
            for found in filled:
                found[name] = int(found[name])
    return keys


def _listed(folder: Path) -> tuple[list[Path], list[Path]]:
    """The parts and the strays. Markers such as _SUCCESS, and all that is hidden, are neither."""
    found: tuple[list[Path], list[Path]] = [], []
    for path in sorted(folder.rglob("*"), key=_in_counting_order):
        names = path.relative_to(folder).parts
        if path.is_file() and not any(name[0] in "._" and "=" not in name for name in names):
            found[not _is_parquet(path)].append(path)
    return found


def _is_parquet(path: Path) -> bool:
    if path.suffix:
        return path.suffix.lower() in (".parquet", ".pq")
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _in_counting_order(path: Path) -> str:
    """Puts part.2 before part.10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), path.as_posix())


def _keys(part: Path) -> dict[str, Any]:
    pairs = [name.split("=", 1) for name in part.parent.parts if "=" in name]
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}
