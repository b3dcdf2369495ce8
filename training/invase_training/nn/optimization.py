"""The gradient-descent loop that every stage shares."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn

# However low the effort, the schedule needs steps for warm-up and decay.
MIN_STEPS = 10
# The learning rate warms up for this fraction of the steps. It then decays linearly to zero at
# SCHEDULE_END, just past the last step, so that the last step still has an effect.
WARM_UP, SCHEDULE_END = 0.1, 1.01
# Adam's usual 0.999 would remember the first gradients for the whole of a short training.
BETAS = (0.9, 0.99)
# Gradient clipping, so that one unusual batch cannot undo what has been learnt.
MAX_GRADIENT_NORM = 1.0
# Muon's updates are small beside Adam's, so a training shorter than this takes larger ones.
MUON_STEPS, MAX_MUON_BOOST = 400, 10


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


class OneCycleMuon(OneCycleAdamW):
    """Muon (Jordan et al., 2024) for `matrices`, and AdamW for the network's other parameters.

    torch's own Muon works in bfloat16, which most processors multiply slowly.
    """

    def __init__(
        self, network: nn.Module, matrices: list[Tensor], steps: int, rate: float, decay: float
    ) -> None:
        others = [p for p in network.parameters() if all(p is not one for one in matrices)]
        super().__init__(others, steps, rate, decay)
        self.weights += matrices
        # Matrices of one shape are updated as one batch, which is much quicker.
        shapes = dict.fromkeys(matrix.shape for matrix in matrices)
        self.batches = [[one for one in matrices if one.shape == shape] for shape in shapes]
        self.momenta = [torch.zeros(len(batch), *batch[0].shape) for batch in self.batches]

    def step(self, loss: Tensor) -> None:
        super().step(loss)
        rate, decay = (self.optimizer.param_groups[0][key] for key in ("lr", "weight_decay"))
        rate *= min(max(1, MUON_STEPS / self.steps), MAX_MUON_BOOST)
        for batch, momentum in zip(self.batches, self.momenta, strict=True):
            gradient = torch.stack([cast(Tensor, matrix.grad) for matrix in batch])
            nesterov = gradient.lerp_(momentum.lerp_(gradient, 1 - BETAS[0]), BETAS[0])
            for matrix, update in zip(batch, _orthogonalised(nesterov), strict=True):
                matrix.data.mul_(1 - rate * decay).sub_(update, alpha=rate)
                matrix.grad = None


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations, with Muon's coefficients, bring singular values near 1."""
    matrices = matrices / (matrices.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(4):
        gram = matrices @ matrices.mT
        polynomial = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315)
        matrices = matrices.baddbmm(polynomial, matrices, beta=3.4445)
    return matrices
