"""How many of an image's ranked patches to select. Training and serving both come through here."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from invase_service.arrays import Floats, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide, divergence

# In nats. Near a tie the divergence is small, but an explanation of another label is of no use.
OTHER_LABEL = 1.0
# Keeps the last patch that is selected and the first that is not apart, where their scores tie.
MARGIN = 1e-3
_LEAST_PROBABILITY = 1e-9


def shortfall(target: Target, full: Floats, masked: Floats) -> Floats:
    """What each masked prediction loses of the full one."""
    full, masked = (np.maximum(p, _LEAST_PROBABILITY) for p in (full, masked))
    differs = decide(target, full) != decide(target, masked)
    lost: Floats = divergence(target, full, masked) + OTHER_LABEL * differs
    return lost


def best_size(sizes: Sequence[int], penalty: float, lost: Callable[[int], float]) -> int:
    """The one of the rising `sizes` that minimises INVASE's objective for one image.

    Each call of `lost` runs the backbone, so it stops once a larger size could not win.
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
    """In the order of the scores, and over a half for exactly the first `size`."""
    chosen = top(scores, size)
    middle = (scores[chosen].min() + scores[~chosen].max()) / 2
    odds: Floats = np.exp((scores - middle + np.where(chosen, MARGIN, -MARGIN)).clip(-30, 30))
    return odds / (1 + odds)
