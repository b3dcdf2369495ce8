"""Helpers for column values, shared by the writers."""

import json
from typing import Any

import numpy as np

from invase_service.data.batch import Values, listed
from invase_service.parsing.cells import is_null


def is_numeric(values: Values) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def as_text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)


def as_texts(values: Values) -> list[str | None]:
    return [None if is_null(value) else as_text(value) for value in listed(values)]
