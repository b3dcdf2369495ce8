import pytest

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty

CANDIDATES = penalty.candidates(1)
MODEST, TOLERANCE = 0.01, 0.02


def choose(size, divergence):
    curve = [
        CurvePoint(penalty=p, features_per_row=size(p), divergence=divergence(p))
        for p in CANDIDATES
    ]
    return penalty.choose(curve, TOLERANCE, MODEST, free_growth=0.01)


def choose_among(gains):
    """For independent features that each gain so much."""
    return choose(lambda p: sum(g > p for g in gains), lambda p: sum(g for g in gains if g <= p))


def test_needed_features_are_parted_from_faint_ones():
    assert 0.002 < choose_among([0.6, 0.38, 0.015, 0.002, 0.001]) < 0.015


def test_many_weak_features_lower_the_penalty_until_little_is_lost():
    gains = [0.2 * 0.8**rank for rank in range(30)]
    chosen = choose_among(gains)
    lost = sum(gain for gain in gains if CANDIDATES[0] < gain <= chosen)
    assert lost == pytest.approx(TOLERANCE, rel=0.25)


@pytest.mark.parametrize("helps", [True, False])
def test_a_few_more_features_are_taken_only_if_they_lower_the_divergence(helps):
    chosen = choose(lambda p: 4 - 5 * p, lambda p: 2.5 * p**2 * helps)
    assert chosen < 0.002 if helps else chosen == pytest.approx(CANDIDATES[-1])


def test_a_slightly_different_curve_gives_a_similar_penalty():
    scales = [3 + step / 20 for step in range(25)]
    chosen = [choose(lambda p: 1 / p, lambda p, scale=scale: scale * p) for scale in scales]
    assert chosen[0] < MODEST
    assert chosen[1:] == pytest.approx(chosen[:-1], rel=0.03)
