"""The kinds of model that the teacher blends, each trained on one fold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from invase_training.tables.problem import Problem
from invase_training.tables.teacher.smooth import SmoothNetwork, screen
from invase_training.tables.teacher.sparse import SparseModel
from invase_training.tables.teacher.switches import Regions
from invase_training.tables.teacher.terms import Terms
from invase_training.tables.teacher.trees import Trees

Member = SmoothNetwork | Trees | SparseModel


@dataclass
class Fold:
    problem: Problem
    regions: Regions
    fitted: Tensor
    held_out: Tensor
    screened: Tensor | None
    """Gates that all folds share, or None for each to screen its own rows."""

    def sparse_model(self) -> SparseModel:
        return self._sparse

    def sparse_network(self) -> SmoothNetwork:
        """Free curves in the sparse model's columns."""
        return self._network(self._sparse.gates())

    def screened_network(self) -> SmoothNetwork:
        screened = self.screened
        if screened is None:
            screened = screen(self.problem, self.regions, self._terms.candidates, self.fitted)
        # Screening is noisy, and must not lose a column that a plain test can see.
        return self._network(screened | self._sparse.gates())

    def trees(self) -> Trees:
        return Trees(self.problem, self.fitted, self.held_out, random_cuts=False)

    def random_trees(self) -> Trees:
        return Trees(self.problem, self.fitted, self.held_out, random_cuts=True)

    def _network(self, gates: Tensor) -> SmoothNetwork:
        if not gates.any():
            gates[:, self._terms.candidates[0]] = True
        return SmoothNetwork(self.problem, self.regions, gates, self.fitted, self.held_out)

    @cached_property
    def _terms(self) -> Terms:
        return Terms(self.problem, self.fitted)

    @cached_property
    def _sparse(self) -> SparseModel:
        return SparseModel(self._terms, self.regions, self.fitted)


Kind = Callable[[Fold], Member]
