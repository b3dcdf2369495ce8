"""Builds a parsed column's `Feature` entry for the manifest."""

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Feature, Label
from invase_service.modalities.table.cyclical import CYCLES, DAY
from invase_service.modalities.table.encoding import FIRST_VALUE
from invase_service.parsing import durations
from invase_training.data.ordered import FEW_VALUES, ParsedColumn

# More bins place a threshold more exactly, and make the manifest and the networks larger.
QUANTILE_BINS = 256
# Evenly spaced cuts as well, or a long tail would fall into a single bin.
EVEN_BINS = 32
# The minimum span in days for each cyclical feature. In a shorter span it is confounded with the
# trend, and later dates would have values that training never saw.
MIN_CYCLE_SPAN_DAYS = {"hour": 2, "weekday": 13, "month": 330}
# Dates that keep to a few days of the month, as monthly figures do, have a weekday only by chance.
FEW_DAYS_OF_MONTH = 7
# With cyclical features, the last bin also covers all later dates, so it gets this share of rows.
LATEST_SHARE = 0.03


def make_feature(name: str, reading: ParsedColumn, fitted: NDArray[np.intp]) -> Feature:
    """Bins come from the `fitted` rows alone."""
    common = {"name": name, "kind": reading.kind, "spelling": reading.spelling}
    common["has_missing"] = reading.missing > 0
    if reading.numbers is None:
        categories = sorted(reading.categories, key=lambda c: (-reading.categories[c], c))
        return Feature.model_validate(common | {"categories": categories})
    present = reading.numbers[~np.isnan(reading.numbers)]
    binned = reading.numbers[fitted]
    if reading.kind == "date":
        common["rhythms"] = _cyclical_features(binned)
        if common["rhythms"]:
            binned = np.minimum(binned, np.nanquantile(binned, 1 - LATEST_SHARE, method="lower"))
    return Feature.model_validate(
        common
        | {
            "range": (present.min(), present.max()),
            "edges": _edges(binned),
            "percentiles": np.percentile(present, np.arange(100) + 0.5, method="nearest").tolist(),
        }
    )


def bin_centres(feature: Feature) -> NDArray[np.float64]:
    edges = np.array(feature.edges)
    if len(edges) < 2:
        return np.arange(len(edges) + 1.0)
    inner = edges[:-1] / 2 + edges[1:] / 2
    first, last = edges[0] + (edges[0] - inner[0]), edges[-1] + (edges[-1] - inner[-1])
    centres: NDArray[np.float64] = np.nan_to_num(np.array([first, *inner, last]))
    return centres


def _cyclical_features(seconds: NDArray[np.float64]) -> list[str]:
    """The cyclical features that vary, and that the dates span long enough to learn."""
    seconds = np.unique(seconds[~np.isnan(seconds)])
    if len(seconds) <= FEW_VALUES:
        return []
    days = (seconds // DAY).astype("datetime64[D]")
    is_monthly = len(np.unique(days - days.astype("datetime64[M]"))) <= FEW_DAYS_OF_MONTH
    return [
        name
        for name, min_days in MIN_CYCLE_SPAN_DAYS.items()
        if np.ptp(seconds) >= min_days * DAY
        and np.ptp(CYCLES[name].positions(seconds)) > 0
        and not (name == "weekday" and is_monthly)
    ]


def _edges(numbers: NDArray[np.float64]) -> list[float]:
    """A bin for each distinct value if they are few, else quantiles, with more in long tails."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    cuts = np.arange(1, len(distinct))
    if len(distinct) > QUANTILE_BINS:
        # A value that fills most rows, often zero, must not use up the quantiles.
        mass = np.minimum(counts, counts.sum() / QUANTILE_BINS).cumsum()
        by_rank = mass.searchsorted(np.linspace(0, mass[-1], QUANTILE_BINS + 1), side="right")
        by_value = (distinct / 2).searchsorted(
            np.linspace(distinct[0] / 2, distinct[-1] / 2, EVEN_BINS)
        )
        common = np.flatnonzero(counts > counts.sum() / QUANTILE_BINS)
        cuts = np.intersect1d(cuts, np.concatenate([by_rank, by_value, common, common + 1]))
    edges: list[float] = (distinct[cuts - 1] / 2 + distinct[cuts] / 2).tolist()
    return edges


def typical_value(
    feature: Feature, reading: ParsedColumn, codes: NDArray[np.int64], among: NDArray[np.bool_]
) -> Label:
    """The commonest category or the median, `among` some rows if any of those has a value."""
    present = codes >= FIRST_VALUE if reading.numbers is None else ~np.isnan(reading.numbers)
    rows = present & among if (present & among).any() else present
    if reading.numbers is None:
        category = (feature.categories or [])[int(np.bincount(codes[rows]).argmax()) - FIRST_VALUE]
        return category == "true" if feature.kind == "boolean" else category
    return _rounded_median(reading.numbers[rows], feature.kind)


def _rounded_median(present: NDArray[np.float64], kind: str) -> Label:
    median = float(np.median(present / 2)) * 2
    if kind in durations.READERS:
        return durations.written(kind, float(np.quantile(present, 0.5, method="lower")))[0]
    if kind == "date":
        return str(np.datetime64(int(median), "s").astype("datetime64[D]"))
    if (present % 1 == 0).all() and abs(median) < 2**53:
        return round(median)
    rounded = float(f"{median:.4g}")
    return rounded if present.min() <= rounded <= present.max() else median
