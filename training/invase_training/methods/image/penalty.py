"""Choosing the penalty, and the sizes of selection that a served model tries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from invase_service.bundle.manifest import CurvePoint
from invase_service.modalities.image.sizing import best_size
from invase_training.core.penalty import curve_point

# Each is about half as large again as the last, so trying all costs three times the largest.
SIZES = (1, 2, 4, 6, 9, 13, 18, 26, 36)
# The penalties tried, as shares of what a whole image tells. The first is the usual choice.
SHARES = (0.025, 0.0125, 0.006, 0.003)
# A lower one is taken while the selections lose more than this share of it.
MOST_LOST = 0.2
# Unless even the lowest would win back no more than this share.
LEAST_WON = 0.05
# A class is known by absence if selections of up to this size still lose this share of it.
ABSENCE_SIZE, ABSENCE_LOST = 13, 0.5
# Fewer images of a class than this may just be hard ones.
ABSENCE_IMAGES = 10
# To save time, the smallest sizes are dropped if together they suit under this share of images.
LEAST_USE = 1 / 3

Trial = Callable[[int, int], tuple[float, float]]
"""From an image's index and a size of selection, to the divergence and the shortfall."""


@dataclass
class PenaltyChoice:
    penalty: float
    curve: list[CurvePoint]
    sizes: list[int]
    by_absence: list[int]
    """The classes that no small selection can show, such as one that means "nothing is there"."""


def choose_penalty(
    trial: Trial,
    information: Tensor,
    labels: Tensor,
    unit: float,
    penalty: float | None,
    budget: int | None,
) -> PenaltyChoice:
    """`information` and `labels` are each image's. `unit` is the scale of penalties."""
    most = min(budget or SIZES[-1], SIZES[-1])
    sizes = [size for size in SIZES if size < most] + [most]
    prices = [penalty] if penalty else [unit * share for share in SHARES]
    trials = _Trials(trial, len(labels))
    by_absence = []
    if most >= ABSENCE_SIZE:
        _, small = trials.play([size for size in sizes if size <= ABSENCE_SIZE], min(prices))
        by_absence = _by_absence(small, information, labels)
    counted = ~torch.isin(labels, torch.tensor(by_absence, dtype=torch.long))
    lost = {price: float(trials.play(sizes, price)[1][counted].mean()) / unit for price in prices}
    enough = max(MOST_LOST, min(lost.values()) + LEAST_WON)
    chosen = max(price for price in prices if lost[price] <= enough)

    taken = trials.play(sizes, chosen)[0].sort().values
    sizes = sizes[sizes.index(int(taken[int(LEAST_USE * len(taken))])) :]
    curve = []
    for price in sorted(prices):
        taken, divergences = trials.play(sizes, price)
        curve.append(curve_point(price, torch.arange(most) < taken[:, None], divergences))
    return PenaltyChoice(chosen, curve, sizes, by_absence)


class _Trials:
    """Each image is tried at a size only if it is needed, and then once."""

    def __init__(self, trial: Trial, count: int) -> None:
        self._trial, self._images = cache(trial), range(count)

    def play(self, sizes: list[int], price: float) -> tuple[Tensor, Tensor]:
        """Each image's size and divergence, as a served model would have them."""
        taken = [self._size(image, sizes, price) for image in self._images]
        divergences = [self._trial(*pair)[0] for pair in enumerate(taken)]
        return torch.tensor(taken), torch.tensor(divergences)

    def _size(self, image: int, sizes: list[int], price: float) -> int:
        return best_size(sizes, price, lambda size: self._trial(image, size)[1])


def _by_absence(divergences: Tensor, information: Tensor, labels: Tensor) -> list[int]:
    """If the other classes are not shown well either, the images just need more patches."""

    def lost(some: Tensor) -> float:
        return float(divergences[some].sum() / information[some].sum().clamp_min(1e-9))

    common = (labels.bincount() >= ABSENCE_IMAGES).nonzero()[:, 0].tolist()
    unshown = [label for label in common if lost(labels == label) > ABSENCE_LOST]
    others = ~torch.isin(labels, torch.tensor(unshown, dtype=torch.long))
    return unshown if others.any() and lost(others) <= MOST_LOST else []
