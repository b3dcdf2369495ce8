"""Records a version's inputs and options. Paths and times are omitted, for reproducibility."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from invase_service.bundle.folder import sha256
from invase_service.bundle.manifest import InputSource, ModelSource, Provenance
from invase_service.data.batch import listed
from invase_service.data.tables import table_of
from invase_service.errors import printable
from invase_training.core.request import Request
from invase_training.core.settings import Settings

_SOURCES = ("data", "test", "wording", "model_categories")
_NOT_OPTIONS = {*_SOURCES, "model", "trust_pickle", "reading", "earlier_order"}


def provenance(
    request: Request, settings: Settings, model: ModelSource | None = None
) -> Provenance:
    options = asdict(settings) | asdict(request.reading) | {"penalty": settings.penalty or "auto"}
    for field in fields(request):
        if field.name not in _NOT_OPTIONS:
            options[field.name] = _normalised(getattr(request, field.name), field.default == ())
    sources = {
        key: _source(key, given) for key in _SOURCES if (given := getattr(request, key)) is not None
    }
    return Provenance(
        **sources, model=model, options={key: _json_value(options[key]) for key in sorted(options)}
    )


def _normalised(value: Any, is_list: bool) -> Any:
    """One form for an option, whether the command or Python gave it."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    values = list(value) if is_many else [] if value is None else [value]
    if isinstance(value, set | frozenset):
        values.sort(key=str)
    return values if is_list or len(values) > 1 else next(iter(values), None)


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float):
        return value
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    text = str(value)
    is_path = os.sep in text and os.path.exists(text)
    return _name(Path(text)) if is_path else printable(text, len(text))


def _source(key: str, given: Any) -> InputSource:
    if not isinstance(given, str | os.PathLike):
        is_table = key in ("data", "test")
        return InputSource(
            name=None, sha256=_table_hash(given) if is_table else sha256(ascii(given).encode())
        )
    path = Path(given)
    return InputSource(
        name=_name(path), sha256=_folder_hash(path) if path.is_dir() else _hash(path)
    )


def _name(path: Path) -> str:
    return printable(os.path.basename(os.path.abspath(path)), 255)


def _hash(path: Path) -> str | None:
    """A pipe cannot be read again, and training skips an image that it cannot read."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _folder_hash(folder: Path) -> str:
    """Of the lines that `sha256sum` prints for its files, in order. Hidden ones do not count."""
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    paths = sorted(relative for relative in found if "/." not in f"/{relative}")
    lines = (f"{_hash(folder / relative)}  {relative}\n" for relative in paths)
    return sha256(os.fsencode("".join(lines)))


def _table_hash(data: Any) -> str:
    table, total = table_of(data), hashlib.sha256()
    for index, name in enumerate(table.names):
        values = table.values(index)
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            content = values.dtype.str.encode() + values.tobytes()
        else:
            content = ascii(listed(values)).encode()
        total.update(ascii(name).encode() + hashlib.sha256(content).digest())
    return total.hexdigest()
