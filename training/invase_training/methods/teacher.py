"""The strongest model of the labels that training can find. The served networks imitate it."""

from collections.abc import Callable
from functools import partial
from itertools import compress

import torch
from torch import Tensor

from invase_training.descent import Descent
from invase_training.methods import trees
from invase_training.methods.smooth import SmoothNetwork
from invase_training.methods.sparse import SparseModel
from invase_training.outcomes import Gaussian
from invase_training.progress import track
from invase_training.tables.problem import Problem

Member = SmoothNetwork | trees.Trees | SparseModel
Kind = Callable[[Problem, Tensor, Tensor], Member]

FOLDS = 5
# Past this many rows one member is about as good as an average of five.
ENSEMBLE_ROWS = 50_000
# From this many rows on, the first fold is enough to tell which kinds of member are worth training.
RELIABLE_ROWS = 5000
MIN_SHARE = 0.15


class Teacher:
    """Cross-validated networks and boosted trees, blended by their out-of-fold predictions."""

    members: list[list[Member]]
    """For each kind, one member for each fold."""

    def __init__(self, problem: Problem) -> None:
        self.outcome, self.prior = problem.outcome, problem.prior
        self.problem, rows = problem, torch.arange(problem.rows)
        if problem.rows <= ENSEMBLE_ROWS:
            self.folds = [rows % FOLDS == fold for fold in range(FOLDS)]
        else:
            self.folds = [rows < problem.rows // 10]
        first, *others = [(rows[~fold], rows[fold]) for fold in self.folds]
        kinds = self._try_kinds(*first)
        for fitted, held_out in track(others, "Cross-validating") if others else []:
            for kind, members in zip(kinds, self.members, strict=True):
                members.append(kind(problem, fitted, held_out))
        losses = self._blend()
        if problem.rows < RELIABLE_ROWS:
            # The flexible members lean a little on every column, which clutters selections.
            # They stay only if they beat the sparse ones, the last kind, by a standard error.
            everyone, self.members = self.members, self.members[-1:]
            if _is_positive(self._blend() - losses, errors=1):
                self.members = everyone
                self._blend()

    def __call__(self, codes: Tensor) -> Tensor:
        """A distribution for each row."""
        output = (self.prior + self.shift).repeat(len(codes), 1)
        for weight, kind in zip(self.weights, self.members, strict=True):
            if weight.any():
                output += weight * torch.stack([member(codes) for member in kind]).mean(0)
        return self.outcome.distribution(output)

    def columns(self) -> set[int]:
        """The columns that some member reads."""
        return {column for kind in self.members for member in kind for column in member.columns()}

    def _try_kinds(self, fitted: Tensor, held_out: Tensor) -> list[Kind]:
        """Train each kind's first member, and return the kinds that are worth more."""
        problem, switching = self.problem, True
        smooth = SmoothNetwork(problem, fitted, held_out, switching)
        if smooth.regions.cuts:
            # Curves that the additive model misses can pass for switches.
            smooth = min(smooth, SmoothNetwork(problem, fitted, held_out, False), key=self._loss)
            switching = bool(smooth.regions.cuts)
        others: list[Kind] = [trees.Trees] if problem.outcome.width <= trees.MAX_CLASSES else []
        if problem.rows < RELIABLE_ROWS:
            others.append(SparseModel)
        kinds: list[Kind] = [partial(SmoothNetwork, switching=switching), *others]
        self.members = [[smooth]]
        self.members += [[kind(problem, fitted, held_out)] for kind in others]
        self._blend()
        if problem.rows < RELIABLE_ROWS or not self.weights.any():
            return kinds
        useful = (self.weights[:, 0].amax(1) > MIN_SHARE * self.weights[:, 0, 0].sum()).tolist()
        self.members = list(compress(self.members, useful))
        return list(compress(kinds, useful))

    def _loss(self, member: Member) -> float:
        output = self.prior + member(self.problem.codes[self.folds[0]])
        return float(self.outcome.cross_entropy(self.problem.targets[self.folds[0]], output).mean())

    def _blend(self) -> Tensor:
        """Fit weights, which also calibrates, and return each row's out-of-fold loss.

        All weights are zero if the blend does not beat guessing.
        """
        folds = self.folds[: len(self.members[0])]
        targets = torch.cat([self.problem.targets[fold] for fold in folds])
        outputs = torch.stack(
            [
                torch.cat([m(self.problem.codes[f]) for m, f in zip(kind, folds, strict=True)])
                for kind in self.members
            ]
        )
        # A mean and a spread need a weight each; class scores share one.
        per_output = 2 if isinstance(self.outcome, Gaussian) else 1
        weights = torch.full((len(outputs), 1, per_output), 1 / len(outputs), requires_grad=True)
        shift = torch.zeros_like(self.prior, requires_grad=True)

        def losses() -> Tensor:
            return self.outcome.cross_entropy(
                targets, self.prior + shift + (weights * outputs).sum(0)
            )

        descent = Descent([weights, shift], 150, 0.05)
        for _ in descent:
            # Without the pull, a few separable rows would drive the weights up without end.
            pull = (weights.sum(0) - 1).square().sum() + shift.square().sum()
            descent.step(losses().mean() + 2 * pull / len(targets))
            weights.data.clamp_(min=0)
        guessing = self.outcome.cross_entropy(targets, self.prior)
        beats_guessing = _is_positive(guessing - losses().detach(), errors=2)
        self.weights = weights.detach() * beats_guessing
        self.shift = shift.detach() * beats_guessing
        return losses().detach() if beats_guessing else guessing


def _is_positive(values: Tensor, errors: float) -> bool:
    return bool(values.mean() > errors * values.std() / len(values) ** 0.5)
