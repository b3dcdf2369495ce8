import numpy as np
import pandas as pd
import pytest

from invase_service.bundle.manifest import Target
from invase_service.engine.intervals import intervals
from invase_service.evaluation.metrics import score
from invase_service.evaluation.model_summary import summarise
from invase_service.evaluation.quality_findings import interval_findings
from invase_training import train
from invase_training.audit.calibration import calibrate, cross_fitted


def drawn(shape, rows, seed=0):
    """A target, each row's mean and standard deviation, and its value."""
    random = np.random.default_rng(seed)
    level = random.uniform(0, 3, rows)
    mean, noise = np.exp(level), random.gamma(2, 0.5, rows)
    spread, values = {
        "skewed": (0.7 * mean, mean * noise),
        "overconfident": (0.1 * np.sqrt(mean), mean + mean * random.normal(size=rows)),
        "changing skew": (np.ones(rows), mean + np.where(level > 1.5, 1, -1) * (noise - 1)),
        "counts": (np.sqrt(mean), random.poisson(mean).astype(float)),
        "zeros": (1.4 * mean, 2 * mean * noise * (random.random(rows) < 0.5)),
    }[shape]
    target = Target(
        name="y",
        task="regression",
        centre=values.mean(),
        scale=values.std(),
        range=(values.min(), values.max()),
        whole=shape == "counts",
    )
    return target, np.c_[mean, spread], values


def on_unseen_rows(shape, rows=2000):
    target, said, values = drawn(shape, 20_000)
    calibration = calibrate(target, said[:rows], values[:rows])
    return said[rows:, 0], values[rows:], *intervals(target, calibration, said[rows:]).T


@pytest.mark.parametrize("shape", ["skewed", "overconfident", "changing skew"])
def test_each_tail_holds_a_twentieth_of_low_and_of_high_predictions(shape):
    means, values, low, high = on_unseen_rows(shape)
    for rows in np.array_split(means.argsort(), 2):
        assert 0.03 < (values < low)[rows].mean() < 0.07
        assert 0.03 < (values > high)[rows].mean() < 0.07


def test_counts_get_whole_bounds_from_zero():
    _, values, low, high = on_unseen_rows("counts")
    assert (np.r_[low, high] % 1 == 0).all()
    assert not np.signbit(low).any()
    assert 0.88 < ((low <= values) & (values <= high)).mean() < 0.95


def test_where_half_of_the_values_are_zero_so_is_the_low_bound():
    _, values, low, high = on_unseen_rows("zeros")
    assert (low == 0).all()
    assert 0.03 < (values > high).mean() < 0.07


def test_a_dozen_rows_give_intervals_that_cover_on_average():
    target, said, values = drawn("skewed", 2000)
    covered = []
    for rows in np.arange(360).reshape(30, 12):
        low, high = intervals(target, calibrate(target, said[rows], values[rows]), said).T
        assert ((low <= said[:, 0]) & (said[:, 0] <= high)).all()
        covered.append(((low <= values) & (values <= high)).mean())
    assert 0.85 < np.mean(covered) < 0.96


def test_exact_predictions_that_are_all_alike_get_a_narrow_interval():
    target, said = Target(name="y", task="regression"), np.tile([3, 0.02], (5, 1))
    assert cross_fitted(target, said, np.full(5, 3.0)) == pytest.approx(3, abs=1e-3)


def test_a_row_has_no_say_in_the_interval_that_it_is_scored_by():
    target, said, values = drawn("skewed", 40)
    before = cross_fitted(target, said, values)
    values[0] += 20
    changed = (cross_fitted(target, said, values) != before).any(1)
    assert (changed[0], changed[1]) == (False, True)


def test_an_interval_that_fails_only_the_highest_predictions_is_a_finding():
    target, said, values = drawn("skewed", 1500)
    bounds = cross_fitted(target, said, values)

    def found():
        truth = np.c_[values - target.centre, 0 * values] / target.scale
        predictions = (said - [target.centre, 0]) / target.scale
        return interval_findings({"full": score(target, truth, predictions, bounds)})

    assert found() == []
    bounds[said[:, 0] > 11, 1] *= 0.65
    (finding,) = found()
    assert finding.code == "poor_calibration"
    assert "over the full prediction's" in finding.message
    assert "predictions near 15" in finding.message


def test_a_model_of_a_skewed_price_gives_lopsided_positive_intervals(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=3000)})
    prices = np.exp(5 + 0.5 * frame["size"] + 0.7 * random.normal(size=3000)).to_numpy()
    model = train(frame.assign(y=prices)[:1500], target="y", out=tmp_path, effort=0.02)
    sheet, unseen = model.explain_frame(frame[1500:]), prices[1500:]
    for name in ("masked", "full"):
        low, value, high = (sheet[f"{name}_{part}"] for part in ("low", "value", "high"))
        assert low.min() > 0
        assert (high - value).mean() > 1.3 * (value - low).mean()
        assert 0.02 < (unseen < low).mean() < 0.08
        assert 0.02 < (unseen > high).mean() < 0.08
    assert "values over it" in summarise(tmp_path / "1")
    assert "each side of the 90% interval" in (tmp_path / "1/report.html").read_text()
