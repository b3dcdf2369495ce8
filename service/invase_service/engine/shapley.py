"""Shapley values of a small game whose every value is costly. All are deterministic."""

import math
from collections.abc import Callable
from functools import cache
from itertools import combinations

import numpy as np

from invase_service.arrays import Floats

Coalition = frozenset[int]

# A coalition's value is modelled as the mean of its members' weights. Their sum suits a game that
# one player decides, but magnifies noise, so it is used only if it leaves this share of the error.
SUM_ERROR_SHARE = 0.1


def shapley_values(value: Callable[[Coalition], float], players: int, evaluations: int) -> Floats:
    """Exact if that takes at most `evaluations` values, and else estimated from about as many."""
    value = cache(value)
    return (
        _exact(value, players)
        if 2**players <= evaluations
        else _by_permutations(value, players, evaluations)
    )


def bounded_shapley_values(
    value: Callable[[Coalition], float], players: int, total: float, work: int
) -> Floats:
    """Shapley values where evaluating a coalition costs its size plus one, up to `work` in all.

    They are exact if that is affordable, and otherwise come from a regression on small coalitions.
    Either way they add up to `total`, the value of all players less that of none. Every player is
    evaluated alone, even if that exceeds `work`.
    """
    if (players + 2) * 2**players <= 2 * work:
        return _exact(cache(value), players)
    coalitions = _small_coalitions(players, work)
    members = np.array(
        [[player in each for player in range(players)] for each in coalitions], float
    )
    values, sizes = np.array([value(each) for each in coalitions]), members.sum(1)
    # Only differences between coalitions of one size tell the players apart.
    for size in np.unique(sizes):
        members[sizes == size] -= members[sizes == size].mean(0)
        values[sizes == size] -= values[sizes == size].mean()

    def fit(power: int) -> tuple[float, Floats]:
        design = members / sizes[:, None] ** power
        weights = np.linalg.lstsq(design, values)[0]
        # The fitted game's Shapley values, less their mean.
        deviations = (weights - weights.mean()) * (1 / np.arange(1, players) ** power).mean()
        return float(np.square(design @ weights - values).sum()), deviations

    (sum_error, by_sum), (mean_error, by_mean) = fit(0), fit(1)
    return total / players + (by_sum if sum_error < SUM_ERROR_SHARE * mean_error else by_mean)


def _small_coalitions(players: int, work: int) -> list[Coalition]:
    """Shuffles of the players, cut into ones, twos, fours and so on, while `work` lasts."""
    # Unlike a Generator's, its stream is the same in every version of numpy.
    random = np.random.RandomState(0)
    chosen = [frozenset([player]) for player in range(players)]
    work -= 2 * players
    for size in [2**power for power in range(1, (players - 1).bit_length())] * players:
        # The last coalition wraps around, to be as large as the others.
        order = np.resize(random.permutation(players), (math.ceil(players / size), size))
        new = [each for each in map(frozenset, order.tolist()) if each not in chosen]
        if (cost := len(new) * (size + 1)) <= work:
            chosen += new
            work -= cost
    return chosen


def _exact(value: Callable[[Coalition], float], players: int) -> Floats:
    values = np.zeros(players)
    for player in range(players):
        others = [other for other in range(players) if other != player]
        for size in range(players):
            for before in map(frozenset, combinations(others, size)):
                gain = value(before | {player}) - value(before)
                values[player] += gain / (players * math.comb(players - 1, size))
    return values


def _by_permutations(value: Callable[[Coalition], float], players: int, evaluations: int) -> Floats:
    """The orders are rows of a balanced Latin square, so each player takes each place once.

    That matters where the first player to arrive gets most of the credit, as a patch often does.
    """
    count = min(players, max(2, evaluations // players))
    zigzag = [(step + 1) // 2 * (1 if step % 2 else -1) for step in range(players)]
    values = np.zeros(players)
    for order in range(count):
        before: Coalition = frozenset()
        for step in zigzag:
            player = (order * players // count + step) % players
            values[player] += (value(before | {player}) - value(before)) / count
            before |= {player}
    return values
