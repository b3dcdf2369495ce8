"""A frozen network, arranged for fast evaluation on many masks or coalitions of the same rows."""

import torch
from torch import Tensor, nn

from invase_training.nn.tabular.embedding import Lookup
from invase_training.nn.tabular.gated import ColumnNetwork


class SummedNetwork:
    """The first layer is a sum of one term for each shown value, so terms can be swapped."""

    # A batch of this many predictions stays in the processor's cache.
    CHUNK_SIZE = 4000

    @torch.no_grad()
    def __init__(self, network: ColumnNetwork) -> None:
        assert isinstance(network.embedding, Lookup)
        self.lookup, (first, self._rest) = network.embedding, network.split()
        weights = first.weight.view(len(first.weight), len(network.used), -1).unbind(1)
        vectors = self.lookup.vectors.tensor_split(self.lookup.offsets[1:])
        owners = self.lookup.digits.owners
        self._terms = torch.cat([v @ weights[o].T for v, o in zip(vectors, owners, strict=True)])
        self._bias = first.bias
        digits = [(owners == column).nonzero()[:, 0] for column in range(len(network.used))]
        self._slots = nn.utils.rnn.pad_sequence(digits, batch_first=True, padding_value=-1)

    def indices(self, codes: Tensor) -> Tensor:
        """[rows, used columns, digits]: where a value's terms are, and -1 past its last digit."""
        indices = self.lookup.indices(codes)
        if not self.lookup.digits.are_packed:
            return indices[..., None]
        return nn.functional.pad(indices, (0, 1), value=-1)[:, self._slots]

    def terms(self, indices: Tensor) -> Tensor:
        terms = nn.functional.embedding(indices[..., 0], self._terms)
        if self.lookup.digits.are_packed:
            packed = indices[..., 1] >= 0
            extra = indices[packed][:, 1:]
            terms[packed] += nn.functional.embedding_bag(
                extra.relu(), self._terms, mode="sum", per_sample_weights=(extra >= 0).float()
            )
        return terms

    @torch.no_grad()
    def outputs(self, sums: Tensor) -> Tensor:
        outputs: Tensor = self._rest(sums.flatten(0, -2) + self._bias).unflatten(0, sums.shape[:-1])
        return outputs
