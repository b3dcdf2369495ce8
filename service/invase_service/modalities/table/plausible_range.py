"""How far outside its training range a value may lie without a warning."""

from invase_service.bundle.manifest import Feature

# The margin's limits, as shares of the range.
LEAST_MARGIN, MOST_MARGIN = 0.05, 0.5


def plausible_range(feature: Feature) -> tuple[float, float]:
    """Each end gets a margin as wide as its outer tenth of rows, so a long tail gets a wide one.

    A quantity that was never negative gets none below zero.
    """
    low, high = feature.range or (0.0, 0.0)
    most = MOST_MARGIN * high - MOST_MARGIN * low or abs(high)
    if not feature.percentiles or feature.kind == "date":
        return low - most, high + most
    least = most * LEAST_MARGIN / MOST_MARGIN
    tenths = feature.percentiles[10] - low, high - feature.percentiles[-11]
    below, above = (min(max(tenth, least), most) for tenth in tenths)
    return (max(low - below, 0.0) if low >= 0 else low - below), high + above
