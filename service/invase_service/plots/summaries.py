"""What the charts of many instances show, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from invase_service.arrays import Floats, Indices, Mask

# No mean rests on fewer instances. It would be noise, and in a report it could give a row away.
MIN_INSTANCES = 5
# More bins or categories than this are hard to read.
MAX_BINS = 12
ATTRIBUTION_NAMES = {"shap": "SHAP values", "selection": "the selection's effects"}


class FeatureShare(NamedTuple):
    """The shares of all instances in which a feature is a reason that raises, and that lowers."""

    name: str
    raises: float
    lowers: float


class FeatureSize(NamedTuple):
    """A feature's mean absolute effect, over all instances."""

    name: str
    size: float


class ValueBin(NamedTuple):
    """Instances with similar values: their mean value, and their effects' mean and deviation."""

    value: float
    effect: float
    spread: float


@dataclass
class FeatureEffects:
    """A value is a number, Unix seconds or an index of `categories`, and NaN where missing."""

    name: str
    values: Floats
    effects: Floats
    categories: list[str] | None = None
    is_date: bool = False
    special: Sequence[str | None] = ()
    """What each instance's special value stands for, if it has one. Its value is then NaN."""

    def states(self) -> dict[str, Mask]:
        """The instances that are missing, and those with each special value."""
        names = np.array(
            ["missing" if missing else None for missing in np.isnan(self.values)], object
        )
        for row, name in enumerate(self.special):
            names[row] = name or names[row]
        return {name: names == name for name in sorted(set(names) - {None})}


@dataclass
class Trend:
    """A column without its instances."""

    name: str
    groups: list[ValueBin]
    states: dict[str, ValueBin]
    """Missing and special values, by name."""
    categories: list[str] | None
    """Each group's category, if the values are not ordered."""
    is_date: bool


def tally(names: list[str], effects: Floats, selected: Mask) -> list[FeatureShare]:
    """The features that are ever reasons, commonest first and then strongest first."""
    raises, lowers = ((selected & side).mean(0) for side in (effects >= 0, effects < 0))
    counts = selected.sum(0)
    order = np.lexsort((-abs(effects).sum(0), -counts))
    return [FeatureShare(names[i], raises[i], lowers[i]) for i in order if counts[i]]


def mean_sizes(names: list[str], effects: Floats) -> list[FeatureSize]:
    """The features that ever have an effect, by mean absolute effect."""
    sizes = abs(effects).mean(0)
    return [FeatureSize(names[i], sizes[i]) for i in np.argsort(-sizes, kind="stable") if sizes[i]]


def trend(column: FeatureEffects, fewest: int = MIN_INSTANCES) -> Trend:
    """Means by value. A group of under `fewest` instances is left out."""
    known = ~np.isnan(column.values)
    values, effects = column.values[known], column.effects[known]
    states = {
        name: ValueBin(np.nan, column.effects[at].mean(), column.effects[at].std())
        for name, at in column.states().items()
        if at.sum() >= fewest
    }
    distinct, counts = np.unique(values, return_counts=True)
    if column.categories is None:
        ranges = _bins(distinct, counts)
    else:
        ranges = [(distinct[i],) * 2 for i in np.argsort(-counts, kind="stable")[:MAX_BINS]]
    members = [(low <= values) & (values <= high) for low, high in ranges]
    groups = [
        ValueBin(values[at].mean(), effects[at].mean(), effects[at].std())
        for at in members
        if at.sum() >= fewest
    ]
    names = None
    if column.categories is not None:
        groups.sort(key=lambda group: -group.effect)
        names = [column.categories[round(group.value)] for group in groups]
    return Trend(column.name, groups, states, names, column.is_date)


def _bins(distinct: Floats, counts: Indices) -> list[tuple[float, float]]:
    """The least and greatest value of bins that hold about as many instances each."""
    left = counts.sum()
    size = max(MIN_INSTANCES, left // MAX_BINS if len(distinct) > MAX_BINS else 0)
    bins, first, held = [], 0, 0
    for place, count in enumerate(counts.tolist()):
        held, left = held + count, left - count
        if not left or (held >= size and left >= MIN_INSTANCES):
            bins.append((distinct[first], distinct[place]))
            first, held = place + 1, 0
    return bins
