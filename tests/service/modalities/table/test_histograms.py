import numpy as np
import pytest

from invase_service.bundle.manifest import Feature, Histogram
from invase_service.evaluation.drift import BinCounts
from invase_service.modalities.table.histograms import Bins, bin_names, make_histogram

COLUMNS = {
    "capped months": lambda random: random.integers(90, size=5000).clip(0, 72),
    "capped and continuous": lambda random: random.uniform(0, 90, 5000).clip(0, 72),
    "mostly zero": lambda random: random.exponential(50, 5000) * (random.random(5000) < 0.2),
    "ratings": lambda random: random.integers(1, 6, 5000),
    "flag": lambda random: random.integers(2, size=5000),
    "tenths": lambda random: random.poisson(3, 5000) / 10 + 1,
    "normal": lambda random: random.normal(size=5000),
}
NEGLIGIBLE = [lambda x: x + 0.01, lambda x: x - 0.01, lambda x: x.round(1), np.float32]
CODES = np.full(5000, 2)


def feature_of(numbers, histogram=None):
    percentiles = np.percentile(numbers, np.arange(100) + 0.5, method="nearest").tolist()
    limits = numbers.min(), numbers.max()
    feature = Feature(name="x", kind="number", range=limits, percentiles=percentiles)
    histogram = histogram or make_histogram(feature, CODES, numbers)
    return feature.model_copy(update={"histogram": histogram})


def psi(feature, numbers):
    now = Bins(feature).count(CODES, numbers.astype(float))
    return BinCounts(bin_names(feature), np.array(feature.histogram.counts), now).drift(True).score


@pytest.mark.parametrize("name", COLUMNS)
def test_a_negligible_change_is_no_drift_but_a_real_one_is(name):
    before, now = (COLUMNS[name](np.random.default_rng(seed)).astype(float) for seed in (0, 1))
    feature = feature_of(before)
    assert max(psi(feature, change(now)) for change in NEGLIGIBLE) < 0.05
    assert min(psi(feature, now + sign * now.std()) for sign in (-1, 1)) > 0.1


def test_a_released_histogram_with_ties_at_its_edges_allows_a_negligible_change():
    numbers = np.repeat([0.0, 1, 2, 71, 72], 1000)
    feature = feature_of(numbers, Histogram(edges=[0, 1, 2, 71], counts=[0, 0, *[1000] * 5]))
    assert [psi(feature, change(numbers)) for change in NEGLIGIBLE] == [0] * 4


def test_a_rare_flag_allows_a_negligible_change():
    numbers = np.repeat([0.0, 1], [4990, 10])
    assert max(psi(feature_of(numbers), change(numbers)) for change in NEGLIGIBLE) == 0
