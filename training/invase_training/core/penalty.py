"""Choosing the price of a feature from held-out rows."""

import math
from itertools import pairwise

from torch import Tensor

from invase_service.bundle.manifest import CurvePoint

# How much of the information a sparser selection may give up.
TOLERANCE = 0.02
# The prices tried, as shares of the information: from a thousandth to an eighth, by steps of √2.
SHARES = [2 ** (half / 2) for half in range(-20, -5)]
# A feature that is worth less than this share is as likely to be a ripple in the networks.
RIPPLE = 0.005
# On a plateau, doubling the price changes the selections' size by less than this.
FLATNESS = 0.07
# Over a whole table, a model can seem to know this many nats by chance.
CHANCE_NATS = 100


def curve_point(price: float, mask: Tensor, divergences: Tensor) -> CurvePoint:
    """What a price gave on some rows: their selections, and each one's divergence."""
    size, divergence = float(mask.sum(1).float().mean()), float(divergences.mean())
    return CurvePoint(penalty=price, features_per_row=size, divergence=max(divergence, 0))


def information_unit(information: float, rows: int) -> float:
    """The scale of penalties: what all features tell, or more where few rows make that noisy."""
    return max(information, CHANCE_NATS / rows)


def candidates(unit: float) -> list[float]:
    return [unit * share for share in SHARES]


def on_plateau(curve: list[CurvePoint], unit: float, features: int) -> float | None:
    """The price that keeps every feature worth more than a ripple, if the size is flat around it.

    The features have then fallen into needed and not needed, and a higher price would trade one of
    the needed for very little. Selecting everything is flat too, but is no explanation.
    """

    def fall(at: int) -> float:
        return curve[at - 1].features_per_row - curve[at + 1].features_per_row

    # Prices that select alike tie, and one at the plateau's edge would not look flat.
    inner = range(1, len(curve) - 1)
    best = min(inner, key=lambda at: (_objective(curve[at], RIPPLE * unit), fall(at)))
    size = curve[best].features_per_row
    if fall(best) > FLATNESS * size or size > features - 0.5:
        return None
    # The middle of the plateau is safest from both ripples and the loss of a faint feature.
    while best < len(curve) - 2 and fall(best + 1) < fall(best):
        best += 1
    return curve[best].penalty


def within_tolerance(curve: list[CurvePoint], unit: float) -> float:
    """The highest price that is about as faithful as the best.

    It is read off between two points, so that a slightly different curve gives a similar price.
    """
    limit = min(point.divergence for point in curve) + TOLERANCE * unit
    for dear, cheap in pairwise(reversed(curve)):
        if cheap.divergence <= limit < dear.divergence:
            share = (limit - cheap.divergence) / (dear.divergence - cheap.divergence)
            return cheap.penalty * math.pow(dear.penalty / cheap.penalty, share)
    return curve[-1].penalty


def _objective(point: CurvePoint, price: float) -> float:
    return point.divergence + price * point.features_per_row
