"""Shapley values within a selection, by sampling.

The game keeps the mask, and gives the features outside a coalition another row's values. Hiding
them instead would let the predictor guess them, and credit a feature for what its neighbour does.
"""

import torch
from torch import Tensor, nn

from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.embedding import Lookup
from invase_training.tables.layers.gated import ColumnNetwork

# So many predictions at a time stay in the processor's cache.
AT_ONCE = 4000


class RedrawingGame:
    """A network's first layer is a sum over the columns, so a walk is a running sum there."""

    @torch.no_grad()
    def __init__(self, predictor: ColumnNetwork, outcome: Outcome, background: Tensor) -> None:
        lookup, (first, self._rest) = predictor.embedding, predictor.split()
        assert isinstance(lookup, Lookup)
        weights = first.weight.view(len(first.weight), len(lookup.used), -1).unbind(1)
        vectors = lookup.vectors.tensor_split(lookup.offsets[1:])
        self._terms = torch.cat([v @ w.T for v, w in zip(vectors, weights, strict=True)])
        self._bias, self._places, self._outcome = first.bias, lookup.places, outcome
        self._background = lookup.places(background)

    @torch.no_grad()
    def effects(self, codes: Tensor, masks: Tensor, toward: Tensor, walks: int) -> Tensor:
        """[rows, used columns, classes in each row of `toward`], from half as many orders as
        `walks` and their reverses, each from a row of the background."""
        places, sizes = self._places(codes), masks.sum(1).long()
        effects = torch.zeros(*masks.shape, toward.shape[1])
        for size in sizes[sizes > 0].unique().tolist():
            for rows in (sizes == size).nonzero()[:, 0].split(max(1, AT_ONCE // (walks * size))):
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
        new, old = (nn.functional.embedding(places, self._terms) for places in (own, other))
        sums = torch.cat([old.sum(2, keepdim=True) + self._bias, new - old], 2).cumsum(2)
        outputs = self._rest(sums.flatten(0, 2)).unflatten(0, sums.shape[:3])
        return self._outcome.distribution(outputs).diff(dim=2)
