"""Fitting the 90% interval to held-out rows, whatever the shape of the target's errors.

Each bound is a quantile regression on the errors, in units of the predicted spread. It may bend
with the predicted value, as far as the number of rows supports.
"""

import numpy as np
from scipy import optimize, special

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Calibration, Target
from invase_service.engine.intervals import intervals
from invase_service.evaluation.metrics import NORMAL_REACH, PRECISION, TAIL
from invase_training.core.ties import Ties

# The bounds may bend at these quantiles of the predicted values.
KNOTS = (0.02, 0.2, 0.5, 0.8, 0.98)
# What is expected before any row is seen, each with its standard deviation: that errors grow in
# step with the predicted spread, that they are normal, and that neighbouring knots are alike.
POWERS, POWER_DOUBT = np.linspace(0, 1.5, 31), 0.3
REACH_DOUBT = 1.0
BEND_DOUBT = 0.5
# The loss's corner is rounded over this many tail lengths, divided by the root of the row count.
SMOOTHING = 1.5
# What a row's loss weighs against those expectations. This makes it about a log-likelihood.
WEIGHT = 2.0
# A tail's length is measured between these quantiles, and starts as that of so many normal rows.
TAIL_SPAN, NORMAL_ROWS = (0.75, 1 - TAIL), 10
FOLDS = 5


def calibrate(
    target: Target, predictions: Floats, truth: Floats, weights: Floats | None = None
) -> Calibration:
    """`predictions` and `truth` are in the target's units, for rows that no network has seen."""
    counts = np.ones(len(truth)) if weights is None else weights / weights.mean()
    values, spreads = predictions[:, 0], predictions[:, 1] / target.scale
    errors = (truth - values) / target.scale
    power, size = _error_sizes(abs(errors) + PRECISION, spreads, counts)
    widths = size * spreads**power
    places = (values - target.centre) / target.scale
    knots = np.unique(np.quantile(places, KNOTS).round(3))
    shares = np.stack([np.interp(places, knots, one) for one in np.eye(len(knots))], 1)
    least, most = target.range or (-np.inf, np.inf)
    below = _reach(shares, -errors / widths, (values - least) / target.scale / widths, counts)
    above = _reach(shares, errors / widths, (most - values) / target.scale / widths, counts)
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
    ties: Ties | None = None,
    weights: Floats | None = None,
) -> Floats:
    """Each row's interval by a calibration on other rows, so that it can be scored fairly."""
    folds = (ties or Ties.none(len(truth))).parts(FOLDS)
    bounds = np.empty((len(truth), 2))
    for fold in np.unique(folds):
        inside = folds == fold
        counts = None if weights is None else weights[~inside]
        calibration = calibrate(target, predictions[~inside], truth[~inside], counts)
        bounds[inside] = intervals(target, calibration, predictions[inside])
    return bounds


def _error_sizes(errors: Floats, spreads: Floats, counts: Floats) -> tuple[float, float]:
    """The power and factor that turn a predicted spread into the errors' standard deviation."""
    # Laplace's likelihood, which a few wild errors sway less than the normal one.
    means = np.array([(counts * errors / spreads**power).mean() for power in POWERS])
    losses = len(errors) * (np.log(means) + POWERS * (counts * np.log(spreads)).mean())
    best = (losses + ((POWERS - 1) / POWER_DOUBT) ** 2 / 2).argmin()
    return float(POWERS[best]), float(means[best] * np.sqrt(np.pi / 2))


def _reach(shares: Floats, errors: Floats, room: Floats, counts: Floats) -> Floats:
    """At each knot, the distance from the prediction that a share `TAIL` of errors exceed.

    `room` is each row's distance to the end of the target's range. A bound stops there, so where
    many targets lie at that end, as zeros do, the bound is the end itself (Powell's estimator).
    """
    length = _tail_length(errors)
    blur, weight = SMOOTHING * length / np.sqrt(len(errors)), WEIGHT / length
    bends = np.diff(np.eye(shares.shape[1]), axis=0) / BEND_DOUBT

    def loss(reach: Floats) -> tuple[float, Floats]:
        free = shares @ reach
        excess = (errors - free + blur * np.logaddexp(0, (free - room) / blur)) / blur
        pinball = counts * blur * (np.logaddexp(0, excess) - TAIL * excess)
        slopes = counts * (TAIL - special.expit(excess)) * special.expit((room - free) / blur)
        bent, strayed = bends @ reach, (reach.mean() - NORMAL_REACH) / REACH_DOUBT
        total = weight * pinball.sum() + (bent @ bent + strayed**2) / 2
        return total, weight * slopes @ shares + bent @ bends + strayed / REACH_DOUBT / len(reach)

    start = np.full(shares.shape[1], np.clip(np.quantile(errors, 1 - TAIL), 0, None))
    found = optimize.minimize(loss, start, jac=True, bounds=optimize.Bounds(0, np.inf))
    return np.asarray(found.x)


def _tail_length(errors: Floats) -> float:
    """About 1 for normal errors. A skewed target has one short tail, which needs a finer fit."""
    start, end = np.quantile(errors, TAIL_SPAN)
    return float((len(errors) * (end - start) + NORMAL_ROWS) / (len(errors) + NORMAL_ROWS))
