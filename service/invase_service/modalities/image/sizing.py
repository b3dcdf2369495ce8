"""How many of an image's ranked patches to select, shared by training and serving."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from invase_service.arrays import Floats, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide, divergence

# In nats, added if the label changes. Near a tie the divergence alone would be too small.
LABEL_PENALTY = 1.0
# Separates the last selected patch from the first unselected one when their scores tie.
MARGIN = 1e-3
_MIN_PROBABILITY = 1e-9


def fidelity_loss(target: Target, full: Floats, masked: Floats) -> Floats:
    """The KL divergence from each full prediction, plus a penalty if the label differs."""
    full, masked = (np.maximum(p, _MIN_PROBABILITY) for p in (full, masked))
    differs = decide(target, full) != decide(target, masked)
    lost: Floats = divergence(target, full, masked) + LABEL_PENALTY * differs
    return lost


def best_size(sizes: Sequence[int], penalty: float, lost: Callable[[int], float]) -> int:
    """The one of the ascending `sizes` that minimises INVASE's objective for one image.

    Each call of `loss_at` runs the backbone, so the search stops once no larger size can win.
    """
    best, least = sizes[0], math.inf
    for size in sizes:
        if penalty * size >= least:
            break
        if (cost := lost(size) + penalty * size) < least:
            best, least = size, cost
    return best


def top(scores: Floats, size: int) -> Mask:
    best: Mask = np.argsort(-scores, kind="stable").argsort() < size
    return best


def probabilities(scores: Floats, size: int) -> Floats:
    """Selection probabilities, monotone in the scores and over 0.5 for exactly the top `size`."""
    chosen = top(scores, size)
    middle = (scores[chosen].min() + scores[~chosen].max()) / 2
    odds: Floats = np.exp((scores - middle + np.where(chosen, MARGIN, -MARGIN)).clip(-30, 30))
    return odds / (1 + odds)
