"""The values that a counterfactual may propose for one feature."""

import math
from collections.abc import Callable

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Feature, Label
from invase_service.counterfactuals.request import Constraint
from invase_service.modalities.table.encoding import is_special
from invase_service.modalities.table.sentences import format_value
from invase_service.parsing.durations import UNITS

# A column with no more distinct percentiles than this keeps its common values as they are.
FEW_VALUES = 25


def candidates(feature: Feature, constraint: Constraint, most: int) -> list[Label]:
    """About `most` values, spelt as a request would spell them."""
    if constraint.change == "fixed" or not feature.matters:
        return []
    if feature.categories is None:
        return [format_value(feature, x)[0] for x in _numbers(feature, constraint, most).tolist()]
    special = {one.value for one in feature.special}
    names = [name for name in constraint.categories or feature.categories if name not in special]
    names = list(dict.fromkeys(names))[:most]
    return [name == "true" for name in names] if feature.kind == "boolean" else [*names]


def percentile(feature: Feature, numbers: Floats) -> Floats:
    """The share of training rows below each number, with ties counted as a half."""
    marks = np.array(feature.percentiles)
    sums = marks.searchsorted(numbers, "left") + marks.searchsorted(numbers, "right")
    return np.where(np.isnan(numbers), np.nan, sums / (2 * len(marks)))


def _numbers(feature: Feature, constraint: Constraint, most: int) -> Floats:
    assert feature.range
    seen = np.unique([*feature.percentiles, *feature.range])
    is_whole = bool((seen % 1 == 0).all())
    low, high = max(feature.range[0], constraint.low), min(feature.range[1], constraint.high)
    if is_whole:
        low, high = math.ceil(low), math.floor(high)
    marks, repeats = np.unique(feature.percentiles, return_counts=True)
    common = marks[repeats > 1] if len(seen) <= FEW_VALUES else marks[:0]
    # Mostly common values are levels, such as a loan's terms, with nothing between them.
    if 2 * len(common) < len(marks):
        span = feature.range[1] - feature.range[0]

        def rounded(number: float, gap: float, way: Callable[[float], int]) -> float:
            if number in common:
                return number
            if unit := _time_unit(feature.kind, number):
                return way(number / unit) * unit
            # A sentence shows six digits or two decimals, and must not show another value.
            shown = min(abs(number) / 1e5, 0.01)
            return _rounded(number, max(gap, is_whole, min(abs(number), span) / 1000, shown), way)

        # An end of the range may be an outlier, so it is rounded by its own size, and inward.
        ends = [
            rounded(end, min(abs(end), span) / 50, way)
            for end, way in [(low, math.ceil), (high, math.floor)]
        ]
        gaps = np.minimum(np.diff(seen)[:-1], np.diff(seen)[1:])
        inner = [rounded(x, gap, round) for x, gap in zip(seen[1:-1], gaps, strict=True)]
        bounds = [end for end in (low, high) if end not in feature.range]
        seen = np.unique(np.array([*ends, *inner, *bounds], float))
    seen = seen[(low <= seen) & (seen <= high)]
    for special in feature.special:
        seen = seen[~is_special(seen, special)]
    kept: Floats = seen[
        np.unique(np.linspace(0, len(seen) - 1, min(most, len(seen))).round().astype(int))
    ]
    return kept


def _time_unit(kind: str, seconds: float) -> float | None:
    """The smallest unit that a person would write, in seconds. A duration has two units."""
    if kind == "duration":
        smaller = {"day": "hour", "hour": "minute", "minute": "second"}
        return next((UNITS[to] for at, to in smaller.items() if abs(seconds) >= UNITS[at]), None)
    return {"date": UNITS["day"], "time": UNITS["minute"]}.get(kind)


def _rounded(number: float, gap: float, way: Callable[[float], int]) -> float:
    """To a multiple of the largest power of ten, or half of one, that is at most `gap`."""
    power = math.floor(math.log10(gap or 1))
    step = 10.0**power * (5 if gap >= 5 * 10.0**power else 1)
    return round(way(round(number / step, 9)) * step, max(0, -power))
