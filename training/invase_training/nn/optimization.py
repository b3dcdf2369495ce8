"""The gradient-descent loop that every stage shares."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

# However low the effort, the schedule needs steps to rise and fall in.
MIN_STEPS = 10
# The rate rises for this share of the steps, while Adam's estimates are rough. It then falls
# towards zero at SCHEDULE_END, just past the last step, so that the last step still moves.
WARM_UP, SCHEDULE_END = 0.1, 1.01
# Adam's usual 0.999 would remember the first gradients for the whole of a short training.
BETAS = (0.9, 0.99)
# One odd batch must not undo what has been learnt.
MAX_GRADIENT_NORM = 1.0


class Descent:
    """AdamW on a one-cycle schedule. Iterate for the share done; call `step` with each loss."""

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
