import numpy as np
import pytest

from invase_service.bundle.manifest import Target
from invase_service.engine.until_agreed import Search, extend_greedily
from invase_service.modalities.image.until_agreed import follow_ranking

NUMBER = Target(name="y", task="regression")


def extended(rule, row, budget=4, supplied=None):
    """What is shown of `row`, starting from nothing. A hidden value counts as zero."""

    def predict(inputs, rows, masks):
        return np.stack([rule(inputs[rows] * masks), np.ones(len(rows))], 1)

    inputs, selected = np.array([row]), np.zeros((1, len(row)), bool)
    masked, full = (predict(inputs, [0], mask) for mask in (selected, ~selected))
    aim = full if supplied is None else np.array([[supplied, 1]])
    state = inputs, np.zeros(inputs.shape), selected, masked, full, aim
    extend_greedily(Search(NUMBER, predict, np.ones(len(row), bool), budget, *state))
    return np.flatnonzero(selected).tolist()


def test_the_features_that_close_the_gap_are_added_and_no_more():
    assert extended(lambda x: x.sum(1), [0.02, 1.0, 0.01, 0.5]) == [1, 3]


def test_a_budget_is_never_passed():
    assert extended(lambda x: x.sum(1), [0.3, 1.0, 0.4, 0.5], budget=1) == [1]


def test_a_pair_that_does_nothing_apart_is_found_without_the_bystanders():
    assert extended(lambda x: x[:, 2] * x[:, 3] + 0.001 * x[:, 0], [1.0, 1.0, 1.0, 1.0]) == [2, 3]


def test_a_supplied_score_is_the_aim():
    assert extended(lambda x: x.sum(1), [0.2, 1.0, 4.0, 0.5], supplied=1.5) == [1, 3]


def test_a_score_out_of_reach_stops_when_no_feature_helps():
    assert extended(lambda x: x.sum(1), [0.001, 1.0, -2.0, 0.5], supplied=9) == [1, 3]


@pytest.mark.parametrize(("budget", "size"), [(64, 13), (11, 11)])
def test_along_a_ranking_few_predictions_are_made(budget, size):
    """The first twelve features of the ranking, which runs backward, make the prediction."""
    asked = []

    def predict(inputs, rows, masks):
        asked.append(masks.sum())
        return np.array([[masks[0, -12:].sum(), 1.0]])

    selected, masked = np.zeros((1, 64), bool), np.array([[0.0, 1]])
    full = np.array([[12.0, 1]])
    state = selected, np.arange(64)[None], selected, masked, full, full
    follow_ranking(Search(NUMBER, predict, np.ones(64, bool), budget, *state))
    assert np.flatnonzero(selected).tolist() == list(range(64 - size, 64))
    assert (masked[0, 0], len(asked)) == (min(size, 12), 9)


def test_a_large_selection_steps_through_the_known_sizes():
    asked = []

    def predict(inputs, rows, masks):
        asked.append(masks.sum())
        return np.array([[0.0, 1]])

    selected, full = np.arange(64)[None] < 4, np.array([[12.0, 1]])
    state = selected, -np.arange(64)[None], selected, np.array([[0.0, 1]]), full, full
    follow_ranking(Search(NUMBER, predict, np.ones(64, bool), 64, *state), [4, 9, 18, 36])
    assert (asked, selected.all()) == ([5, 6, 8, 9, 18, 36, 48], True)
