"""Choosing the price of a feature from held-out rows."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

from torch import Tensor

from invase_service.bundle.manifest import CurvePoint
from invase_training.core.progress import track

Selector = TypeVar("Selector")

# How much of the information a sparser selection may give up.
TOLERANCE = 0.03
# Sizes this close, a doubling of the penalty apart, make a plateau. A flat one is looked for first.
PLATEAUS = 0.01, 0.05
# The lowest price tried, as a share of the information, or of one feature's even part of it if
# that is less. Lower prices buy features whose help cannot be told from noise.
LOWEST_SHARE, LOWEST_EVEN_SHARE = 0.004, 0.15
PRICES = 4
# As a share of the lowest price: what a feature must be worth to stay, on a plateau.
NEXT_TO_NOTHING = 0.25
# Over a whole table, a model can seem to know this many nats by chance.
CHANCE_NATS = 100


def curve_point(price: float, mask: Tensor, divergences: Tensor) -> CurvePoint:
    """What a price gave on some rows: their selections, and each one's divergence."""
    size, divergence = float(mask.sum(1).float().mean()), float(divergences.mean())
    return CurvePoint(penalty=price, features_per_row=size, divergence=max(divergence, 0))


def information_unit(information: float, rows: int) -> float:
    """The scale of penalties: what all features tell, or more where few rows make that noisy."""
    return max(information, CHANCE_NATS / rows)


def candidates(unit: float, features: int) -> list[float]:
    """Rising by doubling, from a price that even an equal share of the information could pay."""
    lowest = unit * min(LOWEST_SHARE, LOWEST_EVEN_SHARE / features)
    return [lowest * 2**doublings for doublings in range(PRICES)]


def search(
    selector: Selector,
    fit: Callable[[Selector, float], CurvePoint],
    prices: list[float],
    unit: float,
) -> tuple[Selector, CurvePoint, list[CurvePoint]]:
    """The sparsest selector that is about as faithful as the best, its point, and the whole curve.

    `fit` trains a selector further at a price, and scores it on held-out rows. A plateau is
    preferred: a selection that a doubled price hardly changes holds the features that are clearly
    needed and no others, and going past it would trade one of them for very little.
    """
    tried = []
    for price in track(prices, "Training the selector"):
        selector = copy.deepcopy(selector)
        tried.append((selector, fit(selector, price)))
    curve = [point for _, point in tried]
    limit = min(point.divergence for point in curve) + TOLERANCE * unit
    faithful = [pair for pair in tried if pair[1].divergence <= limit]
    for closeness in PLATEAUS:
        if plateau := _plateau(faithful, closeness):
            # On it, features go only if they are worth next to nothing.
            return *min(
                plateau, key=lambda pair: _objective(pair[1], prices[0] * NEXT_TO_NOTHING)
            ), curve

    selector, point = min(faithful, key=lambda pair: pair[1].features_per_row)
    if point.penalty < prices[-1]:
        between = copy.deepcopy(selector)
        halfway = fit(between, point.penalty * 2**0.5)
        curve = sorted([*curve, halfway], key=lambda point: point.penalty)
        if halfway.divergence <= limit and halfway.features_per_row < point.features_per_row:
            return between, halfway, curve
    return selector, point, curve


def best_value(curve: list[CurvePoint], unit: float) -> CurvePoint:
    """For pictures, where each further patch goes on helping a little, and no point is the best.

    It stops where a patch no longer adds half of the tolerance.
    """
    return min(curve, key=lambda point: _objective(point, TOLERANCE / 2 * unit))


def _plateau(
    tried: list[tuple[Selector, CurvePoint]], closeness: float
) -> list[tuple[Selector, CurvePoint]]:
    """The dearest run of neighbours whose sizes are close."""
    plateau: list[tuple[Selector, CurvePoint]] = []
    for dear, cheap in pairwise(reversed(tried)):
        sizes = cheap[1].features_per_row, dear[1].features_per_row
        if abs(sizes[0] - sizes[1]) <= closeness * sizes[0]:
            plateau += [dear, cheap]
        elif plateau:
            break
    return plateau


def _objective(point: CurvePoint, price: float) -> float:
    return point.divergence + price * point.features_per_row
