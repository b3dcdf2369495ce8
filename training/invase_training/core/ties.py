"""Group and time constraints on rows, and the splits and folds that respect them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Floats, Indices, Mask

# Folds in time hold out no more than this share, so that each has earlier rows to learn from.
MAX_LATE_SHARE = 0.5
# If groups span the cut in time, enough are held out to cover this share of the late rows. Their
# early rows are discarded, as are the other groups' late rows.
LATE_GROUPS_SHARE = 1 / 3
# The minimum numbers of training and held-out rows in a fold.
MIN_FITTED, MIN_HELD = 10, 2

SplitIndices = tuple[Indices, Indices]
"""The indices of the training rows and of the held-out rows."""


@dataclass(frozen=True)
class SplitConstraints:
    """Split constraints for shuffled rows. A unit (a group, or duplicates) is never split."""

    units: Indices
    times: Floats | None = None
    """If rows have times, those that are held out are later than all that are fitted on."""

    @classmethod
    def none(cls, rows: int) -> Self:
        return cls(np.arange(rows))

    def of(self, rows: Indices) -> "SplitConstraints":
        return SplitConstraints(self.units[rows], None if self.times is None else self.times[rows])

    def hold(self, count: int) -> SplitIndices:
        """Holds out about `count` rows. With both times and groups, some are on neither side."""
        units = factorize(self.units)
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

    def folds(self, parts: int, count: int) -> list[SplitIndices]:
        """Up to `count` folds that each hold out one row in `parts`. In time, the latest first."""
        rows, folds = np.arange(len(self.units)), []
        if self.times is None:
            places = factorize(self.units) % parts
            folds = [(rows[places != fold], rows[places == fold]) for fold in range(parts)]
        else:
            size = int(len(rows) * min(1 / parts, MAX_LATE_SHARE / count))
            while len(folds) < parts and len(rows) >= (1 - MAX_LATE_SHARE) * len(self.units):
                fitted, held = self.of(rows).hold(size)
                folds.append((rows[fitted], rows[held]))
                rows = rows[self.times[rows] < self.times[rows[held]].min()]
        return [f for f in folds if len(f[0]) >= MIN_FITTED and len(f[1]) >= MIN_HELD][:count]

    def parts(self, count: int) -> Indices:
        """Each row's fold for cross-fitting. With times, the folds are time spans.

        If all rows have one time, they are split by unit. If they form one unit, they are split by
        row.
        """
        units = factorize(self.units)
        if self.times is not None:
            starts = np.full(units.max() + 1, np.inf)
            np.minimum.at(starts, units, self.times)
            spans = np.sort(starts[units]).searchsorted(starts[units]) * count // len(units)
            if spans.any():
                return spans
        return (units if units.any() else np.arange(len(units))) % count


def factorize(keys: NDArray[np.generic]) -> Indices:
    """The keys renumbered from 0, in the order of their first rows."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


def fill(sizes: Indices, room: int) -> Mask:
    """Greedily takes each size, in order, that still fits in `room`."""
    taken = np.zeros(len(sizes), dtype=bool)
    for place, size in enumerate(sizes.tolist()):
        if not room:
            break
        if size <= room:
            taken[place], room = True, room - size
    return taken


def _latest(times: Floats, count: int) -> Mask:
    """A mask of about `count` latest rows. Rows with equal times stay together."""
    distinct, sizes = np.unique(times, return_counts=True)
    misses = abs(sizes[::-1].cumsum()[::-1] - count)[1:]
    late: Mask = times >= distinct[1 + misses.argmin() if len(misses) else 0]
    return late
