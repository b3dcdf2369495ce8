"""Interventional Shapley values within a selection, by antithetic permutation sampling.

The game keeps the mask fixed, and gives features outside a coalition a background row's values.
Masking them instead would let the predictor infer them, and credit their effects to correlated
features.
"""

import torch
from torch import Tensor

from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork
from invase_training.nn.tabular.summed import SummedNetwork

# With a date or a text, every column takes an index for each digit, so memory limits the rows.
PACKED_BACKGROUND_ROWS = 30_000


class ShapleySampler:
    def __init__(self, predictor: ColumnNetwork, outcome: Outcome, background: Tensor) -> None:
        self._network, self._outcome = SummedNetwork(predictor), outcome
        if self._network.lookup.digits.are_packed:
            background = background[:: 1 + len(background) // PACKED_BACKGROUND_ROWS]
        self._background = self._network.indices(background)

    @torch.no_grad()
    def effects(self, codes: Tensor, masks: Tensor, toward: Tensor, permutations: int) -> Tensor:
        """[rows, used columns, classes in each row of `toward`].

        Half of the `permutations` are the reverses of the others. Each has its own background row.
        """
        indices, sizes = self._network.indices(codes), masks.sum(1).long()
        effects = torch.zeros(*masks.shape, toward.shape[1])
        for size in sizes[sizes > 0].unique().tolist():
            for rows in (
                (sizes == size)
                .nonzero()[:, 0]
                .split(max(1, self._network.CHUNK_SIZE // (permutations * size)))
            ):
                shown = masks[rows].nonzero()[:, 1].view(len(rows), 1, size)
                orders = torch.rand(len(rows), permutations // 2, size).argsort(2)
                columns = shown.take_along_dim(torch.cat([orders, orders.flip(2)], 1), 2)
                others = torch.randint(len(self._background), (len(rows), permutations, 1))
                gains = self._marginal_contributions(
                    indices[rows[:, None, None], columns], self._background[others, columns]
                )
                gains = gains.take_along_dim(toward[rows, None, None], 3)
                effects.index_put_((rows[:, None, None], columns), gains, accumulate=True)
        return effects / permutations

    def _marginal_contributions(self, actual: Tensor, background: Tensor) -> Tensor:
        """The change in prediction as each background value is replaced by the row's value."""
        new, old = self._network.terms(actual), self._network.terms(background)
        sums = torch.cat([old.sum(2, keepdim=True), new - old], 2).cumsum(2)
        return self._outcome.distribution(self._network.outputs(sums)).diff(dim=2)
