"""Performance and calibration metrics, for the training audit and for `invase audit`."""

import numpy as np
from scipy import special
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.audit_records import Scores, Tails
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide

# The share of values that should fall on each side of an interval.
TAIL = 0.05
NORMAL_QUANTILE = float(special.ndtri(1 - TAIL))
# The tolerance for float32 targets, in standard deviations of the target.
PRECISION = 1e-5
# Calibration uses deciles of the probabilities, and quintiles of the predicted values.
BINS, GROUPS = 10, 5
# A small audit has fewer bins, or their rates would be mostly noise.
MIN_BIN_ROWS, MIN_GROUP_ROWS = 15, 60
# The limits on the networks' outputs, which keep every loss finite even for a noiseless target. The
# standard deviation is relative to the target's.
LOG_STD_RANGE, LEAST_PROBABILITY = (-4.0, 4.0), 1e-9


def score(
    target: Target,
    truth: Floats,
    predictions: Floats,
    bounds: Floats | None = None,
    weights: Floats | None = None,
) -> Scores:
    """Scores predictions against the truth.

    Both hold class probabilities, or a standardised value and its standard deviation. `bounds` are
    regression intervals in the target's units, and default to Gaussian intervals.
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
    min_std, max_std = np.exp(LOG_STD_RANGE)
    std = predictions[:, 1].clip(min_std, max_std)
    error = (truth[:, 0] - predictions[:, 0]) ** 2 + np.maximum(truth[:, 1], min_std) ** 2
    return np.asarray(np.log(std) + error / std**2 / 2)


def _classification(
    truth: Floats, probabilities: Floats, log_loss: float, target: Target, weights: Floats
) -> Scores:
    # The cutoff also applies to the truth when that is a user model's probabilities.
    labels, predicted = decide(target, truth), decide(target, probabilities)
    present = np.unique(labels)
    counts = np.bincount(labels, weights)[present]
    aurocs = [
        roc_auc_score(labels == c, probabilities[:, c], sample_weight=weights)
        for c in present
        if len(present) > 1
    ]
    # Calibration is checked for the second of two classes, or else for the top class.
    checked_class = np.ones_like(labels) if probabilities.shape[1] == 2 else probabilities.argmax(1)
    stated, observed = (
        table[np.arange(len(table)), checked_class] for table in (probabilities, truth)
    )
    bins = _calibration_bins(stated)
    pairs = [(_mean(stated, weights, rows), _mean(observed, weights, rows)) for rows in bins]
    return Scores(
        log_loss=log_loss,
        auroc=float(np.average(aurocs, weights=counts)) if aurocs else None,
        accuracy=_mean(predicted == labels, weights),
        guess_accuracy=float(counts.max() / counts.sum()),
        calibration=pairs,
        calibration_error=_calibration_error(pairs, [weights[rows].sum() for rows in bins]),
    ).model_copy(update=_positive_class_scores(target, labels, predicted, probabilities, weights))


def _calibration_bins(stated: Floats) -> list[Indices]:
    order, count = stated.argsort(kind="stable"), min(BINS, len(stated) // MIN_BIN_ROWS)
    if count > 1:
        return np.array_split(order, count)
    # In a single bin, confident false positives would cancel confident false negatives.
    return [rows for rows in np.split(order, [int((stated < 0.5).sum())]) if len(rows)]


def _positive_class_scores(
    target: Target, labels: Indices, predicted: Indices, probabilities: Floats, weights: Floats
) -> dict[str, float]:
    """Precision, recall and average precision. Undefined scores are omitted."""
    if target.positive is None:
        return {}
    positive = target.classes.index(target.positive)
    is_positive, predicted_positive = labels == positive, predicted == positive
    scores = (
        {"precision": _mean(is_positive, weights, predicted_positive)}
        if predicted_positive.any()
        else {}
    )
    if is_positive.any():
        scores["positive_share"] = _mean(is_positive, weights)
        scores["recall"] = _mean(predicted_positive, weights, is_positive)
        scores["average_precision"] = float(
            average_precision_score(is_positive, probabilities[:, positive], sample_weight=weights)
        )
    return scores


def _regression(
    truth: Floats,
    predicted: Floats,
    log_loss: float,
    target: Target,
    bounds: Floats | None,
    weights: Floats,
) -> Scores:
    if bounds is None:
        low, high = (predicted[:, 0] + side * NORMAL_QUANTILE * predicted[:, 1] for side in (-1, 1))
    else:
        low, high = ((bounds - target.centre) / target.scale).T
    below, above = truth < low - PRECISION, truth > high + PRECISION
    count = min(GROUPS, max(1, len(truth) // MIN_GROUP_ROWS))
    tails = [
        Tails(
            rows=len(rows),
            predicted=_mean(predicted[:, 0], weights, rows) * target.scale + target.centre,
            below=_mean(below, weights, rows),
            above=_mean(above, weights, rows),
        )
        for rows in np.array_split(predicted[:, 0].argsort(kind="stable"), count)
    ]
    under, over = _mean(below, weights), _mean(above, weights)
    pairs = [(TAIL, under), (1 - TAIL, 1 - over)]
    return Scores(
        log_loss=log_loss,
        r2=float(r2_score(truth, predicted[:, 0], sample_weight=weights)),
        mean_error=_mean(abs(truth - predicted[:, 0]), weights) * target.scale,
        guess_error=_mean(abs(truth - _mean(truth, weights)), weights) * target.scale,
        coverage_90=1 - _mean(below | above, weights),
        below_90=under,
        above_90=over,
        tails=tails,
        calibration=pairs,
        calibration_error=_calibration_error(pairs),
    )


def _calibration_error(
    pairs: list[tuple[float, float]], weights: list[float] | None = None
) -> float:
    return float(np.average([abs(stated - seen) for stated, seen in pairs], weights=weights))


def _mean(
    values: Floats | Mask, weights: Floats, rows: Indices | Mask | slice = slice(None)
) -> float:
    return float(np.average(values[rows], weights=weights[rows]))
