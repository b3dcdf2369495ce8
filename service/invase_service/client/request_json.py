"""A Python caller's tables and options, as JSON that the service reads the same way."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from invase_service.bundle.manifest import Label
from invase_service.data.batch import listed
from invase_service.data.tables import Table
from invase_service.parsing.cells import is_null


def json_rows(table: Table, without: Sequence[str]) -> list[Any]:
    names, columns = table.names, {}
    counts = Counter(names)
    for index, name in enumerate(names):
        if name not in without:
            # JSON has no repeated keys. Padded, the service still sees that they share a name.
            key = name + " " * (index + 1) * (counts[name] > 1)
            columns[key] = [None if is_null(v) else v for v in listed(table.values(index))]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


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
