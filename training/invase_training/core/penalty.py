"""Chooses the sparsity penalty from validation rows."""

import math
from itertools import pairwise

from torch import Tensor

from invase_service.bundle.manifest import CurvePoint

# How much of the information a sparser selection may give up.
TOLERANCE = 0.02
# The candidate penalties, as shares of the information: 1/1024 to 1/8, in steps of √2.
SHARES = [2 ** (half / 2) for half in range(-20, -5)]
# A feature that adds less than this share of the information may be noise in the networks.
NOISE_SHARE = 0.005
# On a plateau, doubling the penalty changes the selection size by less than this share.
FLATNESS = 0.07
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


def on_plateau(curve: list[CurvePoint], unit: float, features: int) -> float | None:
    """The penalty that keeps every feature above the noise, if the size is flat around it.

    On such a plateau the features separate into relevant and irrelevant ones. Selecting everything
    is also flat, but explains nothing.
    """

    def size_drop(index: int) -> float:
        return curve[index - 1].features_per_row - curve[index + 1].features_per_row

    # Break ties by flatness, since a penalty at the plateau's edge would not look flat.
    inner = range(1, len(curve) - 1)
    best = min(
        inner, key=lambda index: (_objective(curve[index], NOISE_SHARE * unit), size_drop(index))
    )
    size = curve[best].features_per_row
    if size_drop(best) > FLATNESS * size or size > features - 0.5:
        return None
    # The middle of the plateau is least likely to admit noise or to lose a weak feature.
    while best < len(curve) - 2 and size_drop(best + 1) < size_drop(best):
        best += 1
    return curve[best].penalty


def within_tolerance(curve: list[CurvePoint], unit: float) -> float:
    """The highest penalty whose divergence is within `TOLERANCE` of the best.

    It is interpolated, so that a slightly different curve gives a similar penalty.
    """
    limit = min(point.divergence for point in curve) + TOLERANCE * unit
    for higher, lower in pairwise(reversed(curve)):
        if lower.divergence <= limit < higher.divergence:
            share = (limit - lower.divergence) / (higher.divergence - lower.divergence)
            return lower.penalty * math.pow(higher.penalty / lower.penalty, share)
    return curve[-1].penalty


def _objective(point: CurvePoint, penalty: float) -> float:
    return point.divergence + penalty * point.features_per_row
