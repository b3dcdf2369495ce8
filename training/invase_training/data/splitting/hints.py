"""Warns when a random split is likely to give optimistic scores, and names the remedy."""

import re
from collections.abc import Mapping

import numpy as np

from invase_service.arrays import Indices
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Split
from invase_service.errors import quote
from invase_training.data.columns import ID_REASON
from invase_training.data.ordered import FEW_VALUES, ParsedColumn
from invase_training.data.raw import RawTable
from invase_training.data.splitting.columns import read_groups

# A column is sorted if this share of its changes go one way, which allows time to restart for each
# group. With fewer than MIN_CHANGES, that could be chance.
ORDERED_SHARE, MIN_CHANGES = 0.9, 8
# An id repeats if this share of its rows have one that an earlier row had.
REPEATED_SHARE = 0.1

_TIME_NAME = re.compile(r"(?i)(date_?)?time(stamp)?|(.*[\W_])?(date|year|period|timestamp)")
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid))|.*[a-z](Id|ID)"
    r"|(?i:(account|client|customer|household|member|participant|patient|person|subject|user)"
    r"[\W_]?(id|key|no|nr|nbr|num|number)?)"
)


def hints(
    table: RawTable,
    rows: Indices,
    readings: Mapping[str, ParsedColumn],
    left_out: Mapping[str, str],
    requested: Split,
) -> list[Finding]:
    """`readings` are the features', for these `rows`."""
    if requested.test:
        return []
    found = []
    ordered = (name for name, reading in readings.items() if _is_sorted_time(name, reading))
    if requested.time is None and (name := next(ordered, None)):
        message = (
            f"The rows are in order of {quote(name)}, but the audit's were not the latest. If the "
            f"model is for later rows, its scores are too high: train with --time {quote(name)}."
        )
        found.append(Finding(code="ordered_in_time", message=message))
    ids = [
        n for n in table.parts if _ID_NAME.fullmatch(n) or left_out.get(n, "").startswith(ID_REASON)
    ]
    repeated = (name for name in ids if _repeats(read_groups(table, name, rows)))
    if requested.group is None and (name := next(repeated, None)):
        message = (
            f"{quote(name)} looks like an id, and its rows may be on both sides of the split. If "
            f"the model is for new ones, its scores are too high: train with --group {quote(name)}."
        )
        found.append(Finding(code="repeated_id", message=message))
    return found


def _is_sorted_time(name: str, reading: ParsedColumn) -> bool:
    if reading.numbers is None or not (reading.kind == "date" or _TIME_NAME.fullmatch(name)):
        return False
    known = reading.numbers[~np.isnan(reading.numbers)]
    increases, decreases = (known[1:] > known[:-1]).sum(), (known[1:] < known[:-1]).sum()
    changes = increases + decreases
    return bool(changes >= MIN_CHANGES and max(increases, decreases) >= ORDERED_SHARE * changes)


def _repeats(groups: Indices) -> bool:
    """A few values, such as the ids of five shops, are only a category."""
    known = groups[groups >= 0]
    return FEW_VALUES < len(np.unique(known)) <= (1 - REPEATED_SHARE) * len(known)
