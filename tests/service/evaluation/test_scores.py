import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, roc_auc_score

from invase_service.bundle.manifest import Target
from invase_service.evaluation.metrics import score


def score_classes(labels, chances):
    chances = np.array(chances)
    return score(Target(name="y", task="classification"), np.eye(chances.shape[1])[labels], chances)


def test_two_classes_score_as_worked_out_by_hand():
    scores = score_classes([0, 0, 1, 1], [[0.9, 0.1], [0.6, 0.4], [0.7, 0.3], [0.2, 0.8]])
    assert scores.accuracy == 3 / 4
    assert scores.auroc == pytest.approx(3 / 4)
    assert scores.log_loss == pytest.approx(-np.log(0.9 * 0.6 * 0.3 * 0.8) / 4)
    assert scores.guess_accuracy == 1 / 2
    # Three rows lie under a half, and one over it.
    assert scores.calibration_error == pytest.approx((abs(0.8 - 1) + abs(0.8 - 1)) / 4)


@pytest.mark.parametrize("pairs", [1, 10, 14, 15, 100])
def test_a_model_that_is_always_sure_and_always_wrong_is_badly_calibrated(pairs):
    scores = score_classes([0, 1] * pairs, [[0.01, 0.99], [0.99, 0.01]] * pairs)
    assert scores.calibration_error == pytest.approx(0.99)


def test_many_uneven_classes_score_as_in_scikit_learn():
    random = np.random.default_rng(0)
    chances = random.dirichlet([3, 1, 0.5], 300)
    labels = random.multinomial(1, chances).argmax(1)
    scores = score_classes(labels, chances)
    area = roc_auc_score(labels, chances, multi_class="ovr", average="weighted")
    assert scores.auroc == pytest.approx(area)
    assert scores.log_loss == pytest.approx(log_loss(labels, chances))
    tops = [chances.max(1).mean(), (chances.argmax(1) == labels).mean()]
    assert np.mean(scores.calibration, 0) == pytest.approx(tops)


def test_the_calibration_curve_is_that_of_scikit_learn():
    random = np.random.default_rng(0)
    chances = random.random(300)
    labels = random.binomial(1, chances**2)
    observed, stated = calibration_curve(labels, chances, n_bins=10, strategy="quantile")
    scores = score_classes(labels, np.c_[1 - chances, chances])
    assert np.array(scores.calibration) == pytest.approx(np.c_[stated, observed])
    assert scores.calibration_error == pytest.approx(abs(stated - observed).mean())


def test_one_class_alone_has_no_auroc():
    assert score_classes([1, 1], [[0.4, 0.6], [0.2, 0.8]]).auroc is None


def test_a_number_is_scored_by_its_errors_and_its_intervals():
    random = np.random.default_rng(0)
    means, spreads = random.normal(size=200), random.uniform(0.3, 1, 200)
    values = random.normal(means, 0.8)
    targets, predictions = np.c_[values, np.zeros(200)], np.c_[means, spreads]
    scores = score(Target(name="y", task="regression"), targets, predictions)

    low, high = stats.norm(means, spreads).interval(0.9)
    below, above = (values < low).mean(), (values > high).mean()
    assert scores.r2 == pytest.approx(1 - ((values - means) ** 2).mean() / values.var())
    assert (scores.below_90, scores.above_90) == pytest.approx((below, above))
    assert scores.coverage_90 == pytest.approx(1 - below - above)
    assert scores.calibration_error == pytest.approx((abs(below - 0.05) + abs(above - 0.05)) / 2)
