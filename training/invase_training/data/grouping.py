"""A column that is no feature, as groups of like values for the audit to compare."""

from collections import Counter

import numpy as np

from invase_service.arrays import Indices
from invase_service.errors import InvaseError
from invase_service.parsing.cells import Unreadable
from invase_training.data.columns import AN_ID, AN_INDEX, read_column, reason_to_leave_out
from invase_training.data.raw import RawTable

# Enough to show a trend or a hump in a number, and few enough to leave many rows in each.
NUMBER_GROUPS = 5
# Rarer values share one group.
MIN_GROUP_ROWS = 5


def groups_of(table: RawTable, name: str, rows: Indices) -> Indices | None:
    """None for an id, which tells only how the table was sorted."""
    values = table.values(name)
    try:
        reading = read_column(name, values, table.spellings[name], None, table.where)
        reason = reason_to_leave_out(name, reading, len(values), None)
    # Nobody need repair a column that is not used. It is compared as text.
    except (Unreadable, InvaseError):
        reading, reason = None, None
    if reason and reason.startswith((AN_ID, AN_INDEX)):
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
    places = {key: place for place, key in enumerate(common)}
    return np.array([places.get(key, -1) for key in keys])
