"""An encoded table, as the methods receive it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.embedding import Column

# Counts of steps are stated for a table of this many rows.
USUAL_ROWS = 10_000
# However few the rows, a network needs this share of those steps to converge.
LEAST_STEPS = 0.4
ASKED_ROWS = 20_000


@dataclass(frozen=True)
class Problem:
    """The rows that may be fitted and chosen on, in random order. The audit's are not here."""

    codes: Tensor
    targets: Tensor
    columns: list[Column]
    outcome: Outcome
    effort: float = 1.0
    ask: Callable[[Tensor], Tensor] | None = None
    """A caller's model, if it can be asked. It is given [rows, columns] of row numbers, which say
    where each value comes from, and gives distributions, with NaN where it has no answer."""

    @property
    def rows(self) -> int:
        return len(self.codes)

    @property
    def size(self) -> int:
        """How many rows' worth there is to learn. A model that can be asked always has plenty."""
        return max(self.rows, ASKED_ROWS) if self.ask else self.rows

    @property
    def all_columns(self) -> Tensor:
        return torch.arange(len(self.columns))

    @property
    def prior(self) -> Tensor:
        return self.outcome.prior(self.targets)

    def steps(self, usual: int) -> int:
        """Fewer than `usual` for a small table and more for a large one, by the cube root."""
        return int(usual * self.effort * max(LEAST_STEPS, (self.size / USUAL_ROWS) ** (1 / 3)))
