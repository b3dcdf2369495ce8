"""Bins a left-out column, so that the audit can test whether the user model depends on it."""

from collections import Counter

import numpy as np

from invase_service.arrays import Indices
from invase_service.errors import InvaseError
from invase_service.parsing.cells import ParseError
from invase_training.data.columns import ID_REASON, INDEX_REASON, read_column, reason_to_leave_out
from invase_training.data.raw import RawTable

# Enough to show a trend or a hump in a number, and few enough to leave many rows in each.
NUMBER_GROUPS = 5
# Rarer values share one group.
MIN_GROUP_ROWS = 5


def bin_column(table: RawTable, name: str, rows: Indices) -> Indices | None:
    """None for an id, which tells only how the table was sorted."""
    values = table.values(name)
    try:
        reading = read_column(name, values, table.spellings[name], None, table.where)
        reason = reason_to_leave_out(name, reading, len(values), None)
    # An unused column need not be valid. It is compared as text.
    except (ParseError, InvaseError):
        reading, reason = None, None
    if reason and reason.startswith((ID_REASON, INDEX_REASON)):
        return None
    if reading and reading.numbers is not None:
        numbers = reading.numbers[rows]
        known = numbers[~np.isnan(numbers)]
        edges = np.unique(known)
        if len(edges) > NUMBER_GROUPS:
            edges = np.quantile(known, np.arange(1, NUMBER_GROUPS) / NUMBER_GROUPS, method="lower")
        keys = np.where(np.isnan(numbers), -1, edges.searchsorted(numbers)).tolist()
    else:
        keys = [str(values[row]) for row in rows]
    common = [key for key, count in Counter(keys).items() if count >= MIN_GROUP_ROWS]
    indices = {key: index for index, key in enumerate(common)}
    return np.array([indices.get(key, -1) for key in keys])
