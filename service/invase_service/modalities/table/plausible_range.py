"""How far outside its training range a value may lie without a warning."""

from invase_service.bundle.manifest import Feature

# The margin's limits, as fractions of the training range.
MIN_MARGIN, MAX_MARGIN = 0.05, 0.5


def plausible_range(feature: Feature) -> tuple[float, float]:
    """The training range, plus a margin at each end as wide as the outer decile there.

    A long tail therefore gets a wide margin. A feature that was never negative stops at zero.
    """
    low, high = feature.range or (0.0, 0.0)
    widest = MAX_MARGIN * high - MAX_MARGIN * low or abs(high)
    if not feature.percentiles or feature.kind == "date":
        return low - widest, high + widest
    narrowest = widest * MIN_MARGIN / MAX_MARGIN
    tails = feature.percentiles[10] - low, high - feature.percentiles[-11]
    below, above = (min(max(tail, narrowest), widest) for tail in tails)
    return (max(low - below, 0.0) if low >= 0 else low - below), high + above
