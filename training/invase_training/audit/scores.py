"""How good predictions are, and how well calibrated."""

import numpy as np
import torch
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score
from torch import Tensor

from invase_service.bundle.audit import Scores, Tails
from invase_service.bundle.manifest import Target
from invase_service.core.networks import Floats
from invase_service.core.predictions import decide
from invase_training.audit.calibration import NORMAL_REACH, PRECISION, TAIL
from invase_training.core.outcomes import Gaussian, Outcome

# Probabilities are checked in tenths, and intervals in fifths of the predicted values.
BINS, GROUPS = 10, 5
# A small audit has fewer bins, or their rates would be mostly noise.
MIN_BIN_ROWS, MIN_GROUP_ROWS = 15, 60


def score(
    outcome: Outcome,
    targets: Tensor,
    predictions: Tensor,
    target: Target,
    bounds: Floats | None = None,
) -> Scores:
    """`bounds` are a number's intervals, in its units. Without them, normal ones are scored."""
    log_loss = float(outcome.cross_entropy(targets, outcome.output_for(predictions)).mean())
    if isinstance(outcome, Gaussian):
        return _regression(targets[:, 0], predictions, log_loss, target, bounds)
    return _classification(targets, predictions, log_loss, target)


def _classification(targets: Tensor, chances: Tensor, log_loss: float, target: Target) -> Scores:
    # Targets that are another model's probabilities are decided by the cutoff too.
    labels, said = (torch.from_numpy(decide(target, table.numpy())) for table in (targets, chances))
    present = labels.unique().tolist()
    areas = [roc_auc_score(labels == c, chances[:, c]) for c in present if len(present) > 1]
    # With two classes, the second's probability is checked; with more, the likeliest class's.
    watched = torch.ones_like(labels) if chances.shape[1] == 2 else chances.argmax(1)
    stated, observed = (table.gather(1, watched[:, None])[:, 0] for table in (chances, targets))
    bins = stated.argsort(stable=True).tensor_split(min(BINS, max(1, len(stated) // MIN_BIN_ROWS)))
    pairs = [(float(stated[rows].mean()), float(observed[rows].mean())) for rows in bins]
    return Scores(
        log_loss=log_loss,
        auroc=float(np.average(areas, weights=labels.bincount()[present])) if areas else None,
        accuracy=float((said == labels).float().mean()),
        calibration=pairs,
        calibration_error=_mean_gap(pairs),
    ).model_copy(update=_of_positive_class(target, labels, said, chances))


def _of_positive_class(
    target: Target, labels: Tensor, said: Tensor, chances: Tensor
) -> dict[str, float]:
    """A score with no rows to count is left out."""
    if target.positive is None:
        return {}
    positive = target.classes.index(target.positive)
    truly, called = labels == positive, said == positive
    scores = {"precision": float(truly[called].float().mean())} if called.any() else {}
    if truly.any():
        scores["recall"] = float(called[truly].float().mean())
        scores["average_precision"] = float(average_precision_score(truly, chances[:, positive]))
    return scores


def _regression(
    values: Tensor, predictions: Tensor, log_loss: float, target: Target, bounds: Floats | None
) -> Scores:
    truth, said = values.double().numpy(), predictions.double().numpy()
    if bounds is None:
        low, high = (said[:, 0] + side * NORMAL_REACH * said[:, 1] for side in (-1, 1))
    else:
        low, high = ((bounds - target.centre) / target.scale).T
    below, above = truth < low - PRECISION, truth > high + PRECISION
    count = min(GROUPS, max(1, len(truth) // MIN_GROUP_ROWS))
    tails = [
        Tails(
            rows=len(rows),
            predicted=said[rows, 0].mean() * target.scale + target.centre,
            below=below[rows].mean(),
            above=above[rows].mean(),
        )
        for rows in np.array_split(said[:, 0].argsort(kind="stable"), count)
    ]
    pairs = [(TAIL, float(below.mean())), (1 - TAIL, float(1 - above.mean()))]
    return Scores(
        log_loss=log_loss,
        r2=float(r2_score(truth, said[:, 0])),
        coverage_90=1 - (below | above).mean(),
        below_90=below.mean(),
        above_90=above.mean(),
        tails=tails,
        calibration=pairs,
        calibration_error=_mean_gap(pairs),
    )


def _mean_gap(pairs: list[tuple[float, float]]) -> float:
    return sum(abs(stated - observed) for stated, observed in pairs) / len(pairs)
