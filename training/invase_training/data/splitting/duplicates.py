"""Finding the rows that repeat another. Met again in the audit, they would reward memory."""

from collections.abc import Callable, Sequence

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.data.batch import Values
from invase_service.parsing.cells import Unreadable, category_text
from invase_training.core.ties import in_order_met
from invase_training.data.raw import take

# With a few coarse columns, separate cases agree by chance, and so will new ones. A table is like
# that if over this share of its rows would still repeat with each column shuffled on its own.
BY_CHANCE = 0.5
# In any table, values that fill more rows than this, and than this share, are a common case.
COMMON_ROWS, COMMON_SHARE = 20, 0.01


def find_copies(
    names: Sequence[str], column: Callable[[str], Values], targets: Floats
) -> tuple[Indices, Mask]:
    """A unit for each row, shared by those alike in these columns; and the common rows.

    Common rows are each a unit, or whole kinds of case would be missing from training. Where there
    are copies, the target has no say in the units: it would set a case's outcomes against each
    other across the split.
    """
    rows = len(targets)
    alone, none = np.arange(rows), np.zeros(rows, dtype=bool)
    units, repeated = np.zeros_like(alone), alone
    for name in names:
        # Only the rows that are still like another need their next column read.
        codes = value_codes(take(column(name), repeated))
        units[repeated] = _refined(units[repeated], codes)
        repeated = repeated[_sizes(units[repeated]) > 1]
        if not len(repeated):
            return alone, none
    outcomes = np.unique(targets[repeated], axis=0, return_inverse=True)[1]
    if _sizes(_refined(units[repeated], outcomes)).max() == 1:
        return alone, none
    found = alone.copy()
    found[repeated] = rows + units[repeated]
    common = _sizes(found) > max(COMMON_ROWS, COMMON_SHARE * rows)
    if len(repeated) > BY_CHANCE * rows and _is_coarse(names, column, rows):
        common = _sizes(found) > 1
    return np.where(common, alone, found), common


def value_codes(values: Values) -> Indices:
    """Equal numbers for equal values, such as 2 and "2.0"."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return in_order_met(values)
    texts = [value if type(value) is str else _text(value) for value in values]
    places: dict[str, int] = {}
    codes = {text: places.setdefault(_text(text), len(places)) for text in dict.fromkeys(texts)}
    return np.array([codes[text] for text in texts], dtype=np.intp)


def _text(value: object) -> str:
    try:
        return category_text(value)
    except Unreadable:
        return str(value)


def _is_coarse(names: Sequence[str], column: Callable[[str], Values], rows: int) -> bool:
    """Whether most rows would repeat another by chance alone."""
    units, random = np.zeros(rows, dtype=np.intp), np.random.default_rng(0)
    for name in names:
        units = _refined(units, random.permutation(value_codes(column(name))))
        if rows - (units.max() + 1) <= BY_CHANCE * rows:
            return False
    return True


def _refined(units: Indices, codes: Indices) -> Indices:
    return in_order_met(units * (codes.max() + 1) + codes)


def _sizes(units: Indices) -> Indices:
    """For each row, that of its unit."""
    return np.bincount(units)[units]
