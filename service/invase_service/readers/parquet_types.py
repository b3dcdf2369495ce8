"""Recover categorical and pandas types from a Parquet file's metadata."""

import base64
from importlib import import_module
from typing import Any

import pyarrow as pa

from invase_service.data.dtypes import PANDAS_EXTENSIONS
from invase_service.errors import InvaseError, quote


def categorical_columns(file: Any) -> set[str]:
    """The columns saved as categorical. Arrow restores that type only for string categories."""
    stored = (file.metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else []
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def load_extensions(file: Any) -> None:
    """Register pandas' extension types if the file uses them, or periods are read as integers."""
    for field in file.schema_arrow:
        if (field.metadata or {}).get(b"ARROW:extension:name", b"").decode() in PANDAS_EXTENSIONS:
            try:
                import_module("pandas.core.arrays.arrow.extension_types")
            except ModuleNotFoundError:
                raise InvaseError(
                    f"{quote(field.name)} has a type that only pandas knows. Install pandas."
                ) from None
