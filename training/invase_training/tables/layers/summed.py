"""A frozen network, arranged for running it on many masks or mixtures of the same rows."""

import torch
from torch import Tensor, nn

from invase_training.tables.layers.embedding import Lookup
from invase_training.tables.layers.gated import ColumnNetwork


class SummedNetwork:
    """The first layer is a sum of one term for each shown value, so terms can be swapped."""

    # So many predictions at a time stay in the processor's cache.
    AT_ONCE = 4000

    @torch.no_grad()
    def __init__(self, network: ColumnNetwork) -> None:
        assert isinstance(network.embedding, Lookup)
        self.lookup, (first, self._rest) = network.embedding, network.split()
        weights = first.weight.view(len(first.weight), len(network.used), -1).unbind(1)
        vectors = self.lookup.vectors.tensor_split(self.lookup.offsets[1:])
        self._terms = torch.cat([v @ w.T for v, w in zip(vectors, weights, strict=True)])
        self._bias = first.bias

    def terms(self, places: Tensor) -> Tensor:
        return nn.functional.embedding(places, self._terms)

    @torch.no_grad()
    def outputs(self, sums: Tensor) -> Tensor:
        outputs: Tensor = self._rest(sums.flatten(0, -2) + self._bias).unflatten(0, sums.shape[:-1])
        return outputs
