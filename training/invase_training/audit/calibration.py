"""Calibrates the 90% prediction interval on held-out rows, for any error distribution.

Each bound is a quantile regression on the residuals, scaled by the predicted standard deviation. It
is piecewise linear in the predicted value, and regularised by priors.
"""

import numpy as np
from scipy import optimize, special

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Calibration, Target
from invase_service.engine.intervals import intervals
from invase_service.evaluation.metrics import NORMAL_QUANTILE, PRECISION, TAIL
from invase_training.core.ties import SplitConstraints

# The knots of the bounds, as quantiles of the predicted values.
KNOTS = (0.02, 0.2, 0.5, 0.8, 0.98)
# The priors' standard deviations. The priors are that residuals scale with the predicted standard
# deviation (power 1), that they are Gaussian, and that neighbouring knots are equal.
POWERS, POWER_PRIOR_STD = np.linspace(0, 1.5, 31), 0.3
OFFSET_PRIOR_STD = 1.0
SLOPE_PRIOR_STD = 0.5
# The pinball loss is smoothed over this many tail lengths, divided by the root of the row count.
SMOOTHING = 1.5
# The weight of a row's loss against the priors, which makes it roughly a log-likelihood.
LOSS_WEIGHT = 2.0
# Tail length is measured between these quantiles, and shrunk to a Gaussian's by these pseudo-rows.
TAIL_SPAN, NORMAL_ROWS = (0.75, 1 - TAIL), 10
FOLDS = 5


def calibrate(
    target: Target, predictions: Floats, truth: Floats, weights: Floats | None = None
) -> Calibration:
    """`predictions` and `truth` are in the target's units, for rows that no network has seen."""
    row_weights = np.ones(len(truth)) if weights is None else weights / weights.mean()
    values, stds = predictions[:, 0], predictions[:, 1] / target.scale
    errors = (truth - values) / target.scale
    power, size = _fit_error_scale(abs(errors) + PRECISION, stds, row_weights)
    widths = size * stds**power
    positions = (values - target.centre) / target.scale
    knots = np.unique(np.quantile(positions, KNOTS).round(3))
    basis = np.stack([np.interp(positions, knots, one) for one in np.eye(len(knots))], 1)
    least, most = target.range or (-np.inf, np.inf)
    below = _fit_bound(
        basis, -errors / widths, (values - least) / target.scale / widths, row_weights
    )
    above = _fit_bound(basis, errors / widths, (most - values) / target.scale / widths, row_weights)
    return Calibration(
        power=power,
        knots=knots.tolist(),
        below=(size * below).tolist(),
        above=(size * above).tolist(),
    )


def cross_fitted(
    target: Target,
    predictions: Floats,
    truth: Floats,
    ties: SplitConstraints | None = None,
    weights: Floats | None = None,
) -> Floats:
    """Each row's interval, calibrated on the other folds so that its coverage is unbiased."""
    folds = (ties or SplitConstraints.none(len(truth))).parts(FOLDS)
    bounds = np.empty((len(truth), 2))
    for fold in np.unique(folds):
        inside = folds == fold
        row_weights = None if weights is None else weights[~inside]
        calibration = calibrate(target, predictions[~inside], truth[~inside], row_weights)
        bounds[inside] = intervals(target, calibration, predictions[inside])
    return bounds


def _fit_error_scale(errors: Floats, stds: Floats, row_weights: Floats) -> tuple[float, float]:
    """The power and factor that turn a predicted spread into the errors' standard deviation."""
    # The Laplace likelihood is more robust to outliers than the Gaussian.
    means = np.array([(row_weights * errors / stds**power).mean() for power in POWERS])
    losses = len(errors) * (np.log(means) + POWERS * (row_weights * np.log(stds)).mean())
    best = (losses + ((POWERS - 1) / POWER_PRIOR_STD) ** 2 / 2).argmin()
    return float(POWERS[best]), float(means[best] * np.sqrt(np.pi / 2))


def _fit_bound(basis: Floats, errors: Floats, room: Floats, row_weights: Floats) -> Floats:
    """At each knot, the distance from the prediction that a share `TAIL` of errors exceed.

    `room` is each row's distance to the end of the target's range. Bounds are censored there
    (Powell's estimator), which suits targets with many values at that end, such as zeros.
    """
    length = _tail_length(errors)
    smoothing, weight = SMOOTHING * length / np.sqrt(len(errors)), LOSS_WEIGHT / length
    differencing = np.diff(np.eye(basis.shape[1]), axis=0) / SLOPE_PRIOR_STD

    def loss(offsets: Floats) -> tuple[float, Floats]:
        free = basis @ offsets
        excess = (
            errors - free + smoothing * np.logaddexp(0, (free - room) / smoothing)
        ) / smoothing
        pinball = row_weights * smoothing * (np.logaddexp(0, excess) - TAIL * excess)
        slopes = (
            row_weights * (TAIL - special.expit(excess)) * special.expit((room - free) / smoothing)
        )
        differences, deviation = (
            differencing @ offsets,
            (offsets.mean() - NORMAL_QUANTILE) / OFFSET_PRIOR_STD,
        )
        total = weight * pinball.sum() + (differences @ differences + deviation**2) / 2
        return (
            total,
            weight * slopes @ basis
            + differences @ differencing
            + deviation / OFFSET_PRIOR_STD / len(offsets),
        )

    start = np.full(basis.shape[1], np.clip(np.quantile(errors, 1 - TAIL), 0, None))
    found = optimize.minimize(loss, start, jac=True, bounds=optimize.Bounds(0, np.inf))
    return np.asarray(found.x)


def _tail_length(errors: Floats) -> float:
    """About 1 for normal errors. A skewed target has one short tail, which needs a finer fit."""
    start, end = np.quantile(errors, TAIL_SPAN)
    return float((len(errors) * (end - start) + NORMAL_ROWS) / (len(errors) + NORMAL_ROWS))
