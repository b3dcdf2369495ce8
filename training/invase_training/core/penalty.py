"""Chooses the sparsity penalty from validation rows."""

import math

import numpy as np
from torch import Tensor

from invase_service.bundle.manifest import CurvePoint

# The candidate penalties, as shares of the information: 1/1024 to 1/8, in steps of √2.
SHARES = [2 ** (half / 2) for half in range(-20, -5)]
# Summed over a table, a model can appear to gain this many nats by chance.
CHANCE_NATS = 100


def curve_point(penalty: float, mask: Tensor, divergences: Tensor) -> CurvePoint:
    """The mean selection size and divergence that a penalty gave."""
    size, divergence = float(mask.sum(1).float().mean()), float(divergences.mean())
    return CurvePoint(penalty=penalty, features_per_row=size, divergence=max(divergence, 0))


def information_unit(information: float, rows: int) -> float:
    """The unit of penalties: the information in all features, with a floor for small tables."""
    return max(information, CHANCE_NATS / rows)


def candidates(unit: float) -> list[float]:
    return [unit * share for share in SHARES]


def choose(curve: list[CurvePoint], tolerance: float, modest: float, free_growth: float) -> float:
    """The highest penalty that loses at most `tolerance`, or a lower one that pays for itself.

    Lower ones are tried down to `modest`, and beyond it while selections hardly grow. The curve is
    interpolated, so that a slightly different one gives a similar penalty.
    """
    logs, sizes = np.log([p.penalty for p in curve]), [p.features_per_row for p in curve]
    # Each point counts as no worse than those above it, so that the divergences ascend.
    divergences = np.minimum.accumulate([p.divergence for p in curve][::-1])[::-1]
    best = tried = float(np.interp(divergences[0] + tolerance, divergences, logs))
    step, floor = logs[1] - logs[0], math.log(modest)
    while (lower := max(tried - step, floor) if tried > floor else tried - step) >= logs[0]:
        best_size, tried_size, size = np.interp([best, tried, lower], logs, sizes)
        if lower < floor and size >= (1 + free_growth) * tried_size:
            break
        tried, gained = lower, np.subtract(*np.interp([best, lower], logs, divergences))
        # The added features were expected to gain between the two penalties. If they gain less
        # than half of that, they were chosen for the predictor's errors.
        if gained > (size - best_size) * math.exp((best + lower) / 2) / 2:
            best = lower
    return math.exp(best)
