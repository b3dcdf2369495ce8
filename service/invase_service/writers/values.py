"""What the writers share about a column's values."""

import json
from typing import Any

import numpy as np

from invase_service.data.batch import Values


def is_numeric(values: Values) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def as_text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
