"""Finds duplicate rows. If they crossed the split, the audit would reward memorisation."""

from collections.abc import Callable, Sequence

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.data.batch import Values
from invase_service.parsing.cells import ParseError, category_text
from invase_training.core.ties import factorize
from invase_training.data.raw import take

# With few low-cardinality columns, distinct instances match by chance. A table counts as such if
# over this share of its rows still repeat after each column is shuffled independently.
CHANCE_REPEAT_SHARE = 0.5
# A combination of values in more rows than both limits is a common instance, not a duplicate.
COMMON_ROWS, COMMON_SHARE = 20, 0.01


def find_duplicates(
    names: Sequence[str], column: Callable[[str], Values], targets: Floats
) -> tuple[Indices, Mask]:
    """Returns each row's unit, which duplicates share, and a mask of the common rows.

    Each common row is its own unit, or whole types of instance would be missing from training.
    Units ignore the target, since otherwise the same features could have one outcome in training
    and another in the audit.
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
    if len(repeated) > CHANCE_REPEAT_SHARE * rows and _is_coarse(names, column, rows):
        common = _sizes(found) > 1
    return np.where(common, alone, found), common


def value_codes(values: Values) -> Indices:
    """Equal numbers for equal values, such as 2 and "2.0"."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return factorize(values)
    texts = [value if type(value) is str else _text(value) for value in values]
    indices: dict[str, int] = {}
    codes = {text: indices.setdefault(_text(text), len(indices)) for text in dict.fromkeys(texts)}
    return np.array([codes[text] for text in texts], dtype=np.intp)


def _text(value: object) -> str:
    try:
        return category_text(value)
    except ParseError:
        return str(value)


def _is_coarse(names: Sequence[str], column: Callable[[str], Values], rows: int) -> bool:
    """Whether most rows would repeat another by chance alone."""
    units, random = np.zeros(rows, dtype=np.intp), np.random.default_rng(0)
    for name in names:
        units = _refined(units, random.permutation(value_codes(column(name))))
        if rows - (units.max() + 1) <= CHANCE_REPEAT_SHARE * rows:
            return False
    return True


def _refined(units: Indices, codes: Indices) -> Indices:
    return factorize(units * (codes.max() + 1) + codes)


def _sizes(units: Indices) -> Indices:
    """The size of each row's unit."""
    return np.bincount(units)[units]
