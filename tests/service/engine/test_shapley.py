import pytest

from invase_service.engine.shapley import shapley_values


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
