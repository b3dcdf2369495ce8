"""Shapley values within a selection, by sampling.

The game keeps the mask, and gives the features outside a coalition another row's values. Hiding
them instead would let the predictor guess them, and credit a feature for what its neighbour does.
"""

import torch
from torch import Tensor

from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork
from invase_training.nn.tabular.summed import SummedNetwork

# With a date or a text, every column takes a place for each digit, so more would cost much memory.
PACKED_BACKGROUND_ROWS = 30_000


class ShapleySampler:
    def __init__(self, predictor: ColumnNetwork, outcome: Outcome, background: Tensor) -> None:
        self._network, self._outcome = SummedNetwork(predictor), outcome
        if self._network.lookup.digits.are_packed:
            background = background[:: 1 + len(background) // PACKED_BACKGROUND_ROWS]
        self._background = self._network.places(background)

    @torch.no_grad()
    def effects(self, codes: Tensor, masks: Tensor, toward: Tensor, walks: int) -> Tensor:
        """[rows, used columns, classes in each row of `toward`], from half as many orders as
        `walks` and their reverses, each from a row of the background."""
        places, sizes = self._network.places(codes), masks.sum(1).long()
        effects = torch.zeros(*masks.shape, toward.shape[1])
        for size in sizes[sizes > 0].unique().tolist():
            for rows in (
                (sizes == size)
                .nonzero()[:, 0]
                .split(max(1, self._network.AT_ONCE // (walks * size)))
            ):
                shown = masks[rows].nonzero()[:, 1].view(len(rows), 1, size)
                orders = torch.rand(len(rows), walks // 2, size).argsort(2)
                columns = shown.take_along_dim(torch.cat([orders, orders.flip(2)], 1), 2)
                others = torch.randint(len(self._background), (len(rows), walks, 1))
                gains = self._walk(
                    places[rows[:, None, None], columns], self._background[others, columns]
                )
                gains = gains.take_along_dim(toward[rows, None, None], 3)
                effects.index_put_((rows[:, None, None], columns), gains, accumulate=True)
        return effects / walks

    def _walk(self, own: Tensor, other: Tensor) -> Tensor:
        """How the prediction moves as each of the other row's values gives way to the row's own."""
        new, old = self._network.terms(own), self._network.terms(other)
        sums = torch.cat([old.sum(2, keepdim=True), new - old], 2).cumsum(2)
        return self._outcome.distribution(self._network.outputs(sums)).diff(dim=2)
