"""How good predictions are, and how well calibrated. Training's audit and later ones use this."""

import numpy as np
from scipy import special
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.audit_records import Scores, Tails
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide

# The share of values that should fall on each side of an interval.
TAIL = 0.05
NORMAL_REACH = float(special.ndtri(1 - TAIL))
# In the target's standard deviations. The audit's targets are 32-bit, and so only this exact.
PRECISION = 1e-5
# Probabilities are checked in tenths, and intervals in fifths of the predicted values.
BINS, GROUPS = 10, 5
# A small audit has fewer bins, or their rates would be mostly noise.
MIN_BIN_ROWS, MIN_GROUP_ROWS = 15, 60
# The limits within which the networks predict. They keep every loss finite, even on a noiseless
# target. A spread is in units of the target's own.
LOG_STD_RANGE, LEAST_PROBABILITY = (-4.0, 4.0), 1e-9


def score(
    target: Target,
    truth: Floats,
    predictions: Floats,
    bounds: Floats | None = None,
    weights: Floats | None = None,
) -> Scores:
    """`truth` and `predictions` hold class probabilities, or a standardised value and its spread.

    `bounds` are a number's intervals, in its units. Without them, normal ones are scored.
    """
    truth, predictions = truth.astype(np.float64), predictions.astype(np.float64)
    weights = np.ones(len(truth)) if weights is None else weights
    log_loss = _mean(losses(target, truth, predictions), weights)
    if target.task == "regression":
        return _regression(truth[:, 0], predictions, log_loss, target, bounds, weights)
    return _classification(truth, predictions, log_loss, target, weights)


def losses(target: Target, truth: Floats, predictions: Floats) -> Floats:
    """Each row's cross-entropy, in nats."""
    if target.task != "regression":
        return np.asarray(-(truth * np.log(np.maximum(predictions, LEAST_PROBABILITY))).sum(1))
    least, most = np.exp(LOG_STD_RANGE)
    spread = predictions[:, 1].clip(least, most)
    error = (truth[:, 0] - predictions[:, 0]) ** 2 + np.maximum(truth[:, 1], least) ** 2
    return np.asarray(np.log(spread) + error / spread**2 / 2)


def _classification(
    truth: Floats, chances: Floats, log_loss: float, target: Target, weights: Floats
) -> Scores:
    # A truth that is another model's probabilities is decided by the cutoff too.
    labels, said = decide(target, truth), decide(target, chances)
    present = np.unique(labels)
    counts = np.bincount(labels, weights)[present]
    areas = [
        roc_auc_score(labels == c, chances[:, c], sample_weight=weights)
        for c in present
        if len(present) > 1
    ]
    # With two classes, the second's probability is checked; with more, the likeliest class's.
    watched = np.ones_like(labels) if chances.shape[1] == 2 else chances.argmax(1)
    stated, observed = (table[np.arange(len(table)), watched] for table in (chances, truth))
    bins = _bins(stated)
    pairs = [(_mean(stated, weights, rows), _mean(observed, weights, rows)) for rows in bins]
    return Scores(
        log_loss=log_loss,
        auroc=float(np.average(areas, weights=counts)) if areas else None,
        accuracy=_mean(said == labels, weights),
        guess_accuracy=float(counts.max() / counts.sum()),
        calibration=pairs,
        calibration_error=_mean_gap(pairs, [weights[rows].sum() for rows in bins]),
    ).model_copy(update=_of_positive_class(target, labels, said, chances, weights))


def _bins(stated: Floats) -> list[Indices]:
    order, count = stated.argsort(kind="stable"), min(BINS, len(stated) // MIN_BIN_ROWS)
    if count > 1:
        return np.array_split(order, count)
    # In a single bin, a sure yes that is wrong would cancel a sure no that is wrong.
    return [rows for rows in np.split(order, [int((stated < 0.5).sum())]) if len(rows)]


def _of_positive_class(
    target: Target, labels: Indices, said: Indices, chances: Floats, weights: Floats
) -> dict[str, float]:
    """A score with no rows to count is left out."""
    if target.positive is None:
        return {}
    positive = target.classes.index(target.positive)
    truly, called = labels == positive, said == positive
    scores = {"precision": _mean(truly, weights, called)} if called.any() else {}
    if truly.any():
        scores["recall"] = _mean(called, weights, truly)
        scores["average_precision"] = float(
            average_precision_score(truly, chances[:, positive], sample_weight=weights)
        )
    return scores


def _regression(
    truth: Floats,
    said: Floats,
    log_loss: float,
    target: Target,
    bounds: Floats | None,
    weights: Floats,
) -> Scores:
    if bounds is None:
        low, high = (said[:, 0] + side * NORMAL_REACH * said[:, 1] for side in (-1, 1))
    else:
        low, high = ((bounds - target.centre) / target.scale).T
    below, above = truth < low - PRECISION, truth > high + PRECISION
    count = min(GROUPS, max(1, len(truth) // MIN_GROUP_ROWS))
    tails = [
        Tails(
            rows=len(rows),
            predicted=_mean(said[:, 0], weights, rows) * target.scale + target.centre,
            below=_mean(below, weights, rows),
            above=_mean(above, weights, rows),
        )
        for rows in np.array_split(said[:, 0].argsort(kind="stable"), count)
    ]
    under, over = _mean(below, weights), _mean(above, weights)
    pairs = [(TAIL, under), (1 - TAIL, 1 - over)]
    return Scores(
        log_loss=log_loss,
        r2=float(r2_score(truth, said[:, 0], sample_weight=weights)),
        coverage_90=1 - _mean(below | above, weights),
        below_90=under,
        above_90=over,
        tails=tails,
        calibration=pairs,
        calibration_error=_mean_gap(pairs),
    )


def _mean_gap(pairs: list[tuple[float, float]], weights: list[float] | None = None) -> float:
    return float(np.average([abs(stated - seen) for stated, seen in pairs], weights=weights))


def _mean(
    values: Floats | Mask, weights: Floats, rows: Indices | Mask | slice = slice(None)
) -> float:
    return float(np.average(values[rows], weights=weights[rows]))
