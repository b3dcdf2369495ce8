"""From a column's reading to its entry in the manifest."""

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Feature, Label
from invase_service.core import clock
from invase_service.inputs.tables.encoding import FIRST_VALUE
from invase_training.tables.reading.ordered import Reading

# More bins place a threshold more exactly, and make the manifest and the networks larger.
QUANTILE_BINS = 256
# Evenly spaced cuts as well, or a long tail would fall into a single bin.
EVEN_BINS = 32


def make_feature(name: str, reading: Reading, fitted: NDArray[np.intp]) -> Feature:
    """Bins come from the `fitted` rows alone."""
    common = {"name": name, "kind": reading.kind, "spelling": reading.spelling}
    common["has_missing"] = reading.missing > 0
    if reading.numbers is None:
        categories = sorted(reading.categories, key=lambda c: (-reading.categories[c], c))
        return Feature.model_validate(common | {"categories": categories})
    present = reading.numbers[~np.isnan(reading.numbers)]
    return Feature.model_validate(
        common
        | {
            "range": (present.min(), present.max()),
            "edges": _edges(reading.numbers[fitted]),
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
    feature: Feature, reading: Reading, codes: NDArray[np.int64], among: NDArray[np.bool_]
) -> Label:
    """The commonest category or the median, `among` some rows if any of those has a value."""
    present = codes >= FIRST_VALUE
    rows = present & among if (present & among).any() else present
    if reading.numbers is None:
        category = (feature.categories or [])[int(np.bincount(codes[rows]).argmax()) - FIRST_VALUE]
        return category == "true" if feature.kind == "boolean" else category
    return _rounded_median(reading.numbers[rows], feature.kind)


def _rounded_median(present: NDArray[np.float64], kind: str) -> Label:
    median = float(np.median(present / 2)) * 2
    if kind in clock.READERS:
        return clock.written(kind, float(np.quantile(present, 0.5, method="lower")))[0]
    if kind == "date":
        return str(np.datetime64(int(median), "s").astype("datetime64[D]"))
    if (present % 1 == 0).all() and abs(median) < 2**53:
        return round(median)
    rounded = float(f"{median:.4g}")
    return rounded if present.min() <= rounded <= present.max() else median
