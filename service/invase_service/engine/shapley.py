"""Shapley values of a small game whose every value is costly, with nothing sampled."""

import math
from collections.abc import Callable
from functools import cache
from itertools import combinations

import numpy as np

from invase_service.arrays import Floats

Coalition = frozenset[int]


def shapley_values(value: Callable[[Coalition], float], players: int, evaluations: int) -> Floats:
    """Exact if that takes at most `evaluations` values, and else estimated from about as many."""
    value = cache(value)
    return (
        _exact(value, players)
        if 2**players <= evaluations
        else _by_permutations(value, players, evaluations)
    )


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
