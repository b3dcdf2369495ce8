import pytest

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty

PRICES = penalty.candidates(1)


def curve_of(gains):
    """The curve of independent features that each gain so much."""
    return [
        CurvePoint(
            penalty=price,
            features_per_row=sum(gain > price for gain in gains),
            divergence=sum(gain for gain in gains if gain <= price),
        )
        for price in PRICES
    ]


def test_a_plateau_parts_needed_features_from_ripples():
    assert 0.002 < penalty.on_plateau(curve_of([0.6, 0.38, 0.015, 0.002, 0.001]), 1, 5) < 0.015


def test_selecting_everything_is_no_plateau():
    assert penalty.on_plateau(curve_of([0.5, 0.3, 0.2]), 1, 3) is None


def test_gains_that_tail_off_are_cut_within_the_tolerance():
    curve = curve_of([0.2 * 0.8**rank for rank in range(30)])
    assert penalty.on_plateau(curve, 1, 30) is None
    price = penalty.within_tolerance(curve, 1)
    limit = curve[0].divergence + penalty.TOLERANCE
    assert all((point.divergence <= limit) == (point.penalty <= price) for point in curve)


def test_a_slightly_different_curve_gives_a_similar_price():
    def price(scale):
        curve = [
            CurvePoint(penalty=p, features_per_row=1 / p, divergence=scale * p) for p in PRICES
        ]
        return penalty.within_tolerance(curve, 1)

    prices = [price(1 + step / 50) for step in range(25)]
    assert prices[1:] == pytest.approx(prices[:-1], rel=0.03)
