"""An encoded table, as the methods receive it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.embedding import Column


@dataclass(frozen=True)
class Problem:
    """The rows that may be fitted and chosen on, in random order. The audit's are not here."""

    codes: Tensor
    targets: Tensor
    columns: list[Column]
    outcome: Outcome
    effort: float = 1.0

    @property
    def rows(self) -> int:
        return len(self.codes)

    @property
    def all_columns(self) -> Tensor:
        return torch.arange(len(self.columns))

    @property
    def prior(self) -> Tensor:
        return self.outcome.prior(self.targets)

    def steps(self, usual: int) -> int:
        """`usual` at 10,000 rows; fewer for less, and more for more, by the cube root."""
        return int(usual * self.effort * max(0.4, (self.rows / 10_000) ** (1 / 3)))
