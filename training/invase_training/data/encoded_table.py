"""An encoded table, as the methods receive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from invase_training.core.config import CONFIG, StagedConfig
from invase_training.core.penalty import information_unit
from invase_training.core.split import shuffled
from invase_training.core.ties import SplitConstraints
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.embedding import Column

# Counts of steps are stated for a table of this many rows.
REFERENCE_ROWS = 10_000
# However few the rows, a network needs this share of those steps to converge.
MIN_STEP_SHARE = 0.4
QUERYABLE_ROWS = 20_000


@dataclass(frozen=True)
class TrainingTable:
    """The training and validation rows, shuffled. The audit's rows are not included."""

    codes: Tensor
    targets: Tensor
    columns: list[Column]
    outcome: Outcome
    effort: float = 1.0
    query: Callable[[Tensor], Tensor] | None = None
    """Queries the user model on augmented rows, if it can be run.

    The argument is [rows, columns] of indices: the source row of each value. The result is
    distributions, with NaN where the model gives no output.
    """
    tied: SplitConstraints | None = None
    weights: Tensor | None = None
    """Sample weights with mean 1, or None if unweighted."""
    config: StagedConfig = CONFIG

    @property
    def rows(self) -> int:
        return len(self.codes)

    @property
    def size(self) -> int:
        """The effective number of rows. A user model that can be queried supplies more."""
        return max(self.rows, QUERYABLE_ROWS) if self.query else self.rows

    @property
    def all_columns(self) -> Tensor:
        return torch.arange(len(self.columns))

    @property
    def ties(self) -> SplitConstraints:
        """Every fold and held-out part of these rows comes from here."""
        return self.tied or SplitConstraints.none(self.rows)

    @cached_property
    def prior(self) -> Tensor:
        return self.outcome.prior(self.targets[self.by_weight(torch.arange(self.rows))])

    @cached_property
    def resampled_codes(self) -> Tensor:
        """The codes, resampled by weight so that every row counts equally."""
        if self.weights is None:
            return self.codes
        return self.codes[self.by_weight(torch.arange(self.rows))]

    def by_weight(self, rows: Tensor) -> Tensor:
        """As many of `rows`, each repeated in proportion to its weight (systematic resampling)."""
        if self.weights is None:
            return rows
        ends = self.weights[rows].double().cumsum(0).numpy()
        marks = (np.arange(len(rows)) + 0.5) * ends[-1] / len(rows)
        return rows[shuffled(ends.searchsorted(marks))]

    def draw(self, count: int) -> Tensor:
        """Random row numbers, with replacement, and by weight."""
        if self.weights is None:
            return torch.randint(self.rows, (count,))
        return torch.multinomial(self.weights, count, replacement=True)

    def first_digits(self, codes: Tensor) -> Tensor:
        """Each value's category or bin, without a date's or a text's further digits."""
        if not any(column.parts for column in self.columns):
            return codes
        return codes % torch.tensor([len(column.counts) for column in self.columns])

    def seen_codes(self, column: int) -> tuple[Tensor, Tensor]:
        """Codes of a column, and how many rows have each."""
        counts = self.columns[column].counts
        if not self.columns[column].parts:
            return torch.arange(len(counts)), counts
        codes, counts = self.codes[:, column].unique(return_counts=True)
        return codes, counts.float()

    def information(self, predictions: Tensor) -> float:
        """Their mean divergence from the prior: the unit of penalties and of what may be lost."""
        nats = float(self.outcome.divergence(predictions, self.prior).mean())
        return information_unit(min(nats, self.outcome.max_information), self.size)

    def steps(self, usual: int) -> int:
        """Fewer than `usual` for a small table and more for a large one, by the cube root."""
        return int(
            usual * self.effort * max(MIN_STEP_SHARE, (self.size / REFERENCE_ROWS) ** (1 / 3))
        )
