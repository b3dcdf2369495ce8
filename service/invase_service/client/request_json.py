"""A Python caller's tables and values, as JSON that the service reads the same way."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from invase_service.bundle.manifest import Label
from invase_service.data.batch import listed
from invase_service.data.tables import Table
from invase_service.parsing.cells import category_text, is_null


def json_rows(table: Table, without: Sequence[str]) -> list[Any]:
    names, columns = table.names, {}
    counts = Counter(names)
    for index, name in enumerate(names):
        if name not in without:
            # JSON has no repeated keys. Padded, the service still sees that they share a name.
            key = name + " " * (index + 1) * (counts[name] > 1)
            columns[key] = [None if is_null(v) else v for v in listed(table.values(index))]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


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


def explain_fields(
    threshold: float,
    max_features: int | None,
    contributions: bool,
    reasons: bool | int,
    toward: Label | None,
    until_agreed: bool | None,
    selection_probabilities: bool,
    attribution: str | None,
    direction: str | None,
) -> dict[str, Any]:
    """Older services reject the newer fields, so those are sent only when they are used."""
    newer = {"reasons": reasons or None, "toward": toward, "until_agreed": until_agreed}
    newer |= {"attribution": attribution, "direction": direction}
    newer["selection_probabilities"] = None if selection_probabilities else False
    used = {name: value for name, value in newer.items() if value is not None}
    return {
        "threshold": threshold,
        "max_features": max_features,
        "contributions": contributions,
        **used,
    }
