"""A Python value as JSON that the service reads the same way."""

import base64
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from invase_service.parsing.cells import category_text, is_null


def json_value(value: Any) -> Any:
    """A value that `json` does not know, as one that it does."""
    if is_null(value) and not isinstance(value, np.floating):
        return None
    if isinstance(value, date | timedelta | np.timedelta64):
        return category_text(value)
    if isinstance(value, Decimal):
        # As text, it would be read with the training file's decimal mark.
        is_whole = value.is_finite() and value.adjusted() < 300 and value == int(value)
        return int(value) if is_whole else float(value)
    if isinstance(value, Path):
        value = value.read_bytes()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, np.number | np.bool_ | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return str(value)
