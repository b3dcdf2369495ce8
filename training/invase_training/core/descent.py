"""The gradient-descent loop that every stage shares."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor


class Descent:
    """AdamW on a one-cycle schedule. Iterate for the share done; call `step` with each loss."""

    def __init__(
        self, parameters: Iterable[Any], steps: int, rate: float, decay: float = 0.0
    ) -> None:
        self.steps = max(steps, 10)
        self.optimizer = torch.optim.AdamW(
            parameters, lr=rate, betas=(0.9, 0.99), weight_decay=decay, fused=True
        )
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.weights = [p for group in self.optimizer.param_groups for p in group["params"]]

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[float]:
        for step in range(self.steps):
            done = (step + 1) / self.steps
            share = min(done / 0.1, (1.01 - done) / 0.9)
            for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
                group["lr"] = peak * share
            yield done

    def step(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        self.optimizer.step()


def draw(rows: Tensor, count: int) -> Tensor:
    """A random batch of `rows`, with replacement."""
    return rows[torch.randint(len(rows), (count,))]


def random_masks(rows: int, features: int) -> Tensor:
    """Masks that know nothing of the rows, with a keep rate drawn anew for each.

    Rates lean high: what a network must learn best is the effect of hiding a few more features.
    """
    return (torch.rand(rows, features) < torch.rand(rows, 1) ** 0.6).float()
