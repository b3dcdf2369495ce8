"""What binds rows together, and the ways to part them that every split and fold goes through."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Floats, Indices, Mask

# Folds in time hold out no more than this share, so that each has earlier rows to learn from.
MAX_LATE_SHARE = 0.5
# Where groups span a cut in time, enough of them are held out to give this share of the late rows.
# Their early rows are then lost, as are the other groups' late ones.
LATE_GROUPS_SHARE = 1 / 3
# A fold with fewer rows to fit on, or to score, says nothing.
MIN_FITTED, MIN_HELD = 10, 2

Parting = tuple[Indices, Indices]
"""The numbers of the rows to fit on, and of those that are held out."""


@dataclass(frozen=True)
class Ties:
    """Of rows in random order. Rows of one unit, a group or a row's copies, are never parted."""

    units: Indices
    times: Floats | None = None
    """If rows have times, those that are held out are later than all that are fitted on."""

    @classmethod
    def none(cls, rows: int) -> Self:
        return cls(np.arange(rows))

    def of(self, rows: Indices) -> "Ties":
        return Ties(self.units[rows], None if self.times is None else self.times[rows])

    def hold(self, count: int) -> Parting:
        """Holds out about `count` rows. With both times and groups, some are on neither side."""
        units = in_order_met(self.units)
        sizes = np.bincount(units)
        if self.times is None:
            held = fill(sizes, count)
            held[sizes.argmin()] |= sizes[held].sum() < count / 2
            return np.flatnonzero(~held[units]), np.flatnonzero(held[units])
        late = _latest(self.times, count)
        late_sizes = np.bincount(units[late], minlength=len(sizes))
        held = late_sizes == sizes
        lacking = LATE_GROUPS_SHARE * late.sum() - late_sizes[held].sum()
        offered = np.where(held, 0, late_sizes)
        held |= (offered > 0) & (offered.cumsum() - offered < lacking)
        return np.flatnonzero(~late & ~held[units]), np.flatnonzero(late & held[units])

    def folds(self, parts: int, count: int) -> list[Parting]:
        """Up to `count` folds that each hold out one row in `parts`. In time, the latest first."""
        rows, folds = np.arange(len(self.units)), []
        if self.times is None:
            places = in_order_met(self.units) % parts
            folds = [(rows[places != fold], rows[places == fold]) for fold in range(parts)]
        else:
            size = int(len(rows) * min(1 / parts, MAX_LATE_SHARE / count))
            while len(folds) < parts and len(rows) >= (1 - MAX_LATE_SHARE) * len(self.units):
                fitted, held = self.of(rows).hold(size)
                folds.append((rows[fitted], rows[held]))
                rows = rows[self.times[rows] < self.times[rows[held]].min()]
        return [f for f in folds if len(f[0]) >= MIN_FITTED and len(f[1]) >= MIN_HELD][:count]

    def parts(self, count: int) -> Indices:
        """A part for every row, where each must be scored by the others. In time, parts are spans.

        Rows that are all of one time, or else of one unit, are parted as finely as they must be.
        """
        units = in_order_met(self.units)
        if self.times is not None:
            starts = np.full(units.max() + 1, np.inf)
            np.minimum.at(starts, units, self.times)
            spans = np.sort(starts[units]).searchsorted(starts[units]) * count // len(units)
            if spans.any():
                return spans
        return (units if units.any() else np.arange(len(units))) % count


def in_order_met(keys: NDArray[np.generic]) -> Indices:
    """The keys renumbered from 0, in the order of their first rows."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


def fill(sizes: Indices, room: int) -> Mask:
    """Takes each size in turn, if it still fits."""
    taken = np.zeros(len(sizes), dtype=bool)
    for place, size in enumerate(sizes.tolist()):
        if not room:
            break
        if size <= room:
            taken[place], room = True, room - size
    return taken


def _latest(times: Floats, count: int) -> Mask:
    """The rows from the change of time that leaves nearest to `count` of them."""
    distinct, sizes = np.unique(times, return_counts=True)
    misses = abs(sizes[::-1].cumsum()[::-1] - count)[1:]
    late: Mask = times >= distinct[1 + misses.argmin() if len(misses) else 0]
    return late
