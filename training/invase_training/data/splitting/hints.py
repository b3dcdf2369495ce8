"""Signs that a random split will flatter the model, each with the option that would not."""

import re
from collections.abc import Mapping

import numpy as np

from invase_service.arrays import Indices
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Split
from invase_service.errors import quote
from invase_training.data.columns import AN_ID
from invase_training.data.ordered import FEW_VALUES, Reading
from invase_training.data.raw import RawTable
from invase_training.data.splitting.columns import read_groups

# Rows are in order if this share of a column's changes go one way, as they still do where the time
# starts again for each shop. Fewer changes than the second number could do so by chance.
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
    readings: Mapping[str, Reading],
    left_out: Mapping[str, str],
    asked: Split,
) -> list[Finding]:
    """`readings` are the features', for these `rows`."""
    if asked.test:
        return []
    found = []
    ordered = (name for name, reading in readings.items() if _runs_in_time(name, reading))
    if asked.time is None and (name := next(ordered, None)):
        message = (
            f"The rows are in order of {quote(name)}, but the audit's were not the latest. If the "
            f"model is for later rows, its scores flatter it: train with --time {quote(name)}."
        )
        found.append(Finding(code="ordered_in_time", message=message))
    ids = [n for n in table.parts if _ID_NAME.fullmatch(n) or left_out.get(n, "").startswith(AN_ID)]
    repeated = (name for name in ids if _repeats(read_groups(table, name, rows)))
    if asked.group is None and (name := next(repeated, None)):
        message = (
            f"{quote(name)} looks like an id, and its rows may be on both sides of the split. If "
            f"the model is for new ones, its scores flatter it: train with --group {quote(name)}."
        )
        found.append(Finding(code="repeated_id", message=message))
    return found


def _runs_in_time(name: str, reading: Reading) -> bool:
    if reading.numbers is None or not (reading.kind == "date" or _TIME_NAME.fullmatch(name)):
        return False
    known = reading.numbers[~np.isnan(reading.numbers)]
    rises, falls = (known[1:] > known[:-1]).sum(), (known[1:] < known[:-1]).sum()
    changes = rises + falls
    return bool(changes >= MIN_CHANGES and max(rises, falls) >= ORDERED_SHARE * changes)


def _repeats(groups: Indices) -> bool:
    """A few values, such as the ids of five shops, are only a category."""
    known = groups[groups >= 0]
    return FEW_VALUES < len(np.unique(known)) <= (1 - REPEATED_SHARE) * len(known)
