"""Choosing the penalty, and the sizes of selection that a served model tries."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invase_service.bundle.manifest import CurvePoint
from invase_service.inputs.images.sizing import best_size
from invase_training.core.penalty import curve_point

# Each is about half as large again as the last, so trying all costs three times the largest.
SIZES = (1, 2, 4, 6, 9, 13, 18, 26, 36)
# The penalties tried, as shares of what a whole picture tells. The first is the usual choice.
SHARES = (0.04, 0.02, 0.01, 0.005)
# A lower one is taken while the selections lose more than this share of it.
MOST_LOST = 0.2
# Unless even the lowest would win back no more than this share.
LEAST_WON = 0.05
# A class is known by absence if selections of up to this size still lose this share of it.
ABSENCE_SIZE, ABSENCE_LOST = 13, 0.5
# The smallest sizes are not tried when serving if, together, they suit under this share of pictures.
LEAST_USE = 0.2

Trial = Callable[[Tensor, int], tuple[Tensor, Tensor]]
"""For some of the pictures, at one size of selection: their divergences, and their shortfalls."""


@dataclass
class Pricing:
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
) -> Pricing:
    """`information` and `labels` are each picture's. `unit` is the scale of penalties."""
    most = min(budget or SIZES[-1], SIZES[-1])
    sizes = [size for size in SIZES if size < most] + [most]
    prices = [penalty] if penalty else [unit * share for share in SHARES]
    divergences, shortfalls = _table(trial, len(labels), sizes, min(prices))
    small = divergences[:, torch.tensor(sizes) <= ABSENCE_SIZE].amin(1)
    by_absence = _by_absence(small, information, labels) if most >= ABSENCE_SIZE else []
    counted = ~torch.isin(labels, torch.tensor(by_absence, dtype=torch.long))

    def taken(price: float, first: int = 0) -> Tensor:
        """For each picture, the index of its size."""
        rows = (dict(zip(sizes, row, strict=True)) for row in shortfalls.tolist())
        chosen = [best_size(sizes[first:], price, row.__getitem__) for row in rows]
        return torch.tensor([sizes.index(size) for size in chosen])

    choices = {price: taken(price) for price in prices}
    left = {price: divergences.gather(1, at[:, None])[:, 0] for price, at in choices.items()}
    lost = {price: float(left[price][counted].mean()) / unit for price in prices}
    enough = max(MOST_LOST, min(lost.values()) + LEAST_WON)
    chosen = max(price for price in prices if lost[price] <= enough)
    curve = [
        curve_point(price, torch.arange(most) < torch.tensor(sizes)[choices[price], None], left[price])
        for price in sorted(prices)
    ]
    first = int(np.quantile(choices[chosen].numpy(), LEAST_USE, method="lower"))
    return Pricing(chosen, curve, sizes[first:], by_absence)


def _table(trial: Trial, count: int, sizes: list[int], least_price: float) -> tuple[Tensor, Tensor]:
    """Each is [pictures, sizes], and infinite where even at that price the size cannot win."""
    divergences, shortfalls = torch.full((2, count, len(sizes)), torch.inf)
    for index, size in enumerate(sizes):
        least = (shortfalls + least_price * torch.tensor(sizes)).amin(1)
        if len(some := (least_price * size < least).nonzero()[:, 0]):
            divergences[some, index], shortfalls[some, index] = trial(some, size)
    return divergences, shortfalls


def _by_absence(divergences: Tensor, information: Tensor, labels: Tensor) -> list[int]:
    """If the other classes are not shown well either, the pictures just need more patches."""

    def lost(some: Tensor) -> float:
        return float(divergences[some].sum() / information[some].sum().clamp_min(1e-9))

    unshown = [label for label in labels.unique().tolist() if lost(labels == label) > ABSENCE_LOST]
    others = ~torch.isin(labels, torch.tensor(unshown, dtype=torch.long))
    return unshown if others.any() and lost(others) <= MOST_LOST else []
