"""The train-test split that holds rows out for the audit."""

import numpy as np

from invase_service.arrays import Indices
from invase_service.errors import InvaseError
from invase_training.core.ties import SplitConstraints, SplitIndices, fill

# Fewer rows cannot be shared between the teacher's folds and the audit.
MIN_ROWS = 40
# The share held out. Tables under FEW_ROWS hold out more, so that the scores are still useful.
AUDIT_SHARE, SMALL_AUDIT_SHARE, FEW_ROWS = 0.15, 0.2, 2000
# Fewer rows give no score worth stating. More take longer and hardly change one.
MIN_AUDIT_ROWS, MAX_AUDIT_ROWS = 5, 20_000


def check_enough(rows: int, noun: str) -> None:
    if rows < MIN_ROWS:
        raise InvaseError(
            f"Too few {noun}: there are {rows}, and training needs {MIN_ROWS} or more."
        )


def split(classes: Indices, ties: SplitConstraints | None = None) -> SplitIndices:
    """Shuffled training and audit indices. The split is by time, or else stratified by class.

    Shares round down, so the rarest classes keep their rows for training. The split ignores the
    seed, so that audits of two runs on one table are comparable.
    """
    rows, ties = len(classes), ties or SplitConstraints.none(len(classes))
    share = min(SMALL_AUDIT_SHARE if rows < FEW_ROWS else AUDIT_SHARE, MAX_AUDIT_ROWS / rows)
    order = shuffled(np.arange(rows))
    if ties.times is not None:
        fitted, late = ties.of(order).hold(int(share * rows))
        return order[fitted], order[late]
    _, firsts, units, sizes = np.unique(ties.units, True, True, True)
    # A unit gets the position and class of its first row, so that its size does not bias the draw.
    unit_order = order.argsort()[firsts].argsort()
    held = np.zeros(len(sizes), dtype=bool)
    for label in np.unique(classes):
        members = unit_order[classes[firsts[unit_order]] == label]
        held[members] = fill(sizes[members], int(share * sizes[members].sum()))
    # A few large groups may each be more than their class's share.
    if len(sizes) < rows and sizes[held].sum() < share * rows / 2:
        fitted, audited = ties.of(order).hold(int(share * rows))
        return order[fitted], order[audited]
    if sizes[held].sum() < MIN_AUDIT_ROWS:
        raise InvaseError("Too few rows in each class to hold any out. Group the classes.")
    return order[~held[units[order]]], order[held[units[order]]]


def shuffled(rows: Indices) -> Indices:
    return rows[np.random.default_rng(0).permutation(len(rows))]
