"""The user model as the teacher."""

import torch
from torch import Tensor

from invase_training.core.progress import say
from invase_training.data.encoded_table import TrainingTable

CHUNK_ROWS = 20_000
# To detect whether the model depends on a column, it is perturbed in this many rows. A wide table
# gets fewer, to keep the total under the second number.
PROBED_ROWS, PROBED_IN_ALL, MIN_PROBED = 2000, 100_000, 100
# Less than this is rounding, as when a forest's threads add up their trees in another order.
MIN_CHANGE = 1e-7


class UserModelTeacher:
    """Calls the model on real values: each code is decoded to its value in one training row."""

    def __init__(self, table: TrainingTable) -> None:
        assert table.query
        self._table, self._ask = table, table.query
        rows = torch.arange(table.rows)
        self._sources = []
        for codes in table.codes.T:
            seen, indices = codes.unique(return_inverse=True)
            last = torch.zeros_like(seen).scatter_reduce(0, indices, rows, "amax")
            self._sources.append((seen, last))
        say("Finding the columns that the model depends on")
        self._columns = self._probe()

    def __call__(self, codes: Tensor) -> Tensor:
        columns = zip(self._sources, codes.T.contiguous(), strict=True)
        sources = torch.stack([last[torch.searchsorted(seen, c)] for (seen, last), c in columns], 1)
        predictions = torch.cat([self._ask(part) for part in sources.split(CHUNK_ROWS)])
        prior = self._table.outcome.distribution(self._table.prior)
        return torch.where(predictions.isfinite().all(1, keepdim=True), predictions, prior)

    def columns(self) -> set[int]:
        return self._columns

    def _probe(self) -> set[int]:
        table = self._table
        count = max(MIN_PROBED, min(PROBED_ROWS, PROBED_IN_ALL // len(table.columns)))
        codes = table.codes[torch.arange(count) % table.rows]
        before, found = self(codes), set()
        for index in range(len(table.columns)):
            # Codes are drawn uniformly, so that rare values are tried too.
            changed, (seen, counts) = codes.clone(), table.seen_codes(index)
            changed[:, index] = seen[torch.multinomial(counts.sign(), count, replacement=True)]
            if (self(changed) - before).abs().max() > MIN_CHANGE:
                found.add(index)
        return found
