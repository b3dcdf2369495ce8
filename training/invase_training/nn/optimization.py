"""The gradient-descent loop that every stage shares."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

# However low the effort, the schedule needs steps for warm-up and decay.
MIN_STEPS = 10
# The learning rate warms up for this fraction of the steps. It then decays linearly to zero at
# SCHEDULE_END, just past the last step, so that the last step still has an effect.
WARM_UP, SCHEDULE_END = 0.1, 1.01
# Adam's usual 0.999 would remember the first gradients for the whole of a short training.
BETAS = (0.9, 0.99)
# Gradient clipping, so that one unusual batch cannot undo what has been learnt.
MAX_GRADIENT_NORM = 1.0


class OneCycleAdamW:
    """AdamW on a one-cycle schedule. Iterate for the fraction done; call `step` with each loss."""

    def __init__(
        self, parameters: Iterable[Any], steps: int, rate: float, decay: float = 0.0
    ) -> None:
        self.steps = max(steps, MIN_STEPS)
        self.optimizer = torch.optim.AdamW(
            parameters, lr=rate, betas=BETAS, weight_decay=decay, fused=True
        )
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.weights = [p for group in self.optimizer.param_groups for p in group["params"]]

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[float]:
        for step in range(self.steps):
            done = (step + 1) / self.steps
            share = min(done / WARM_UP, (SCHEDULE_END - done) / (1 - WARM_UP))
            for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
                group["lr"] = peak * share
            yield done

    def step(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()


def draw(rows: Tensor, count: int) -> Tensor:
    """A random batch of `rows`, with replacement."""
    return rows[torch.randint(len(rows), (count,))]
