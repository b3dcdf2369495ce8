import numpy as np
import pytest

from invase_service.engine.shapley import bounded_shapley_values, shapley_values


def test_the_glove_game_has_its_known_values():
    values = shapley_values(lambda c: float(2 in c and bool(c & {0, 1})), 3, evaluations=8)
    assert values == pytest.approx([1 / 6, 1 / 6, 2 / 3])


def test_an_estimate_shares_evenly_among_players_of_whom_any_one_is_enough():
    played = set()

    def value(coalition):
        played.add(coalition)
        return float(bool(coalition)) + 5 * (3 in coalition)

    assert shapley_values(value, 10, evaluations=128) == pytest.approx(
        [0.1] * 3 + [5.1] + [0.1] * 6
    )
    assert len(played) <= 128


@pytest.mark.parametrize("players", [0, 1, 6, 7, 13, 37, 64])
def test_bounded_work_finds_the_player_who_decides(players):
    played = []

    def value(coalition):
        played.append(coalition)
        return 0.5 + (0 in coalition)

    values = bounded_shapley_values(value, players, total=1, work=256)
    assert values == pytest.approx(1.0 * (np.arange(players) == 0), abs=1e-9)
    assert sum(len(coalition) + 1 for coalition in played) <= 256


@pytest.mark.parametrize(("players", "pool"), [(6, max), (9, np.mean)], ids=["exact", "regression"])
def test_bounded_values_match_the_exact_ones(players, pool):
    weights = np.random.default_rng(0).normal(size=players)

    def value(coalition):
        return pool(weights[list(coalition)]) if coalition else 0.0

    exact = shapley_values(value, players, 2**players)
    assert bounded_shapley_values(value, players, exact.sum(), 256) == pytest.approx(exact)
