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
# The candidate penalties, as fractions of a whole image's information. The first is the default.
SHARES = (0.025, 0.0125, 0.006, 0.003)
# A lower penalty is taken while the selections lose more than this fraction of the information.
MAX_LOST = 0.2
# Unless even the lowest penalty would recover no more than this fraction.
MIN_RECOVERED = 0.05
# A class is known by absence if selections of up to this size still lose this fraction.
ABSENCE_SIZE, ABSENCE_LOST = 13, 0.5
# Fewer images of a class than this may just be hard ones.
ABSENCE_IMAGES = 10
# To save time, the smallest sizes are dropped if together they suit under this share of images.
MIN_USE = 1 / 3

Trial = Callable[[int, int], tuple[float, float]]
"""Maps an image's index and a selection size to the divergence and the fidelity loss."""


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
    """`information` and `labels` have a value for each image. `unit` scales the penalties."""
    max_size = min(budget or SIZES[-1], SIZES[-1])
    sizes = [size for size in SIZES if size < max_size] + [max_size]
    candidates = [penalty] if penalty else [unit * share for share in SHARES]
    trials = _Trials(trial, len(labels))
    by_absence = []
    if max_size >= ABSENCE_SIZE:
        _, small = trials.evaluate(
            [size for size in sizes if size <= ABSENCE_SIZE], min(candidates)
        )
        by_absence = _by_absence(small, information, labels)
    counted = ~torch.isin(labels, torch.tensor(by_absence, dtype=torch.long))
    lost = {
        candidate: float(trials.evaluate(sizes, candidate)[1][counted].mean()) / unit
        for candidate in candidates
    }
    enough = max(MAX_LOST, min(lost.values()) + MIN_RECOVERED)
    chosen = max(candidate for candidate in candidates if lost[candidate] <= enough)

    taken = trials.evaluate(sizes, chosen)[0].sort().values
    sizes = sizes[sizes.index(int(taken[int(MIN_USE * len(taken))])) :]
    curve = []
    for candidate in sorted(candidates):
        taken, divergences = trials.evaluate(sizes, candidate)
        curve.append(curve_point(candidate, torch.arange(max_size) < taken[:, None], divergences))
    return PenaltyChoice(chosen, curve, sizes, by_absence)


class _Trials:
    """Evaluates an image at a size lazily, and caches the result."""

    def __init__(self, trial: Trial, count: int) -> None:
        self._trial, self._images = cache(trial), range(count)

    def evaluate(self, sizes: list[int], candidate: float) -> tuple[Tensor, Tensor]:
        """Each image's size and divergence, as a served model would have them."""
        taken = [self._size(image, sizes, candidate) for image in self._images]
        divergences = [self._trial(*pair)[0] for pair in enumerate(taken)]
        return torch.tensor(taken), torch.tensor(divergences)

    def _size(self, image: int, sizes: list[int], candidate: float) -> int:
        return best_size(sizes, candidate, lambda size: self._trial(image, size)[1])


def _by_absence(divergences: Tensor, information: Tensor, labels: Tensor) -> list[int]:
    """The classes that small selections fail on, provided that they work for the other classes."""

    def lost(subset: Tensor) -> float:
        return float(divergences[subset].sum() / information[subset].sum().clamp_min(1e-9))

    common = (labels.bincount() >= ABSENCE_IMAGES).nonzero()[:, 0].tolist()
    unshown = [label for label in common if lost(labels == label) > ABSENCE_LOST]
    others = ~torch.isin(labels, torch.tensor(unshown, dtype=torch.long))
    return unshown if others.any() and lost(others) <= MAX_LOST else []
