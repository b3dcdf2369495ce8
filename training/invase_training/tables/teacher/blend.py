"""The strongest model of the labels that training can find. The served networks imitate it."""

from itertools import compress

import torch
from torch import Tensor

from invase_training.core.descent import Descent
from invase_training.core.outcomes import Gaussian
from invase_training.core.progress import say, track
from invase_training.tables.problem import Problem
from invase_training.tables.teacher.members import Fold, Kind, Member
from invase_training.tables.teacher.smooth import screen
from invase_training.tables.teacher.switches import find_regions
from invase_training.tables.teacher.terms import Terms
from invase_training.tables.teacher.trees import MAX_CLASSES

# More folds give each member more rows, and each fold costs a training of every kind.
FOLDS = 5
# Past this many rows one member is about as good as an average of five.
ENSEMBLE_ROWS = 50_000
# That one member is checked on one row in this many.
HELD_OUT_ONE_IN = 10
# From this many rows on, one screening serves all folds, and the first fold is enough to tell which
# kinds of member are worth training.
RELIABLE_ROWS = 5000
# A kind with less than this share of the first fold's weight is not trained on the other folds.
MIN_SHARE = 0.15
# The blend has only a few weights, so a short, fast descent serves.
BLEND_STEPS, BLEND_RATE = 150, 0.05
# Towards weights that add up to 1. Without it, a few separable rows would drive them up for ever.
PULL = 2
# The flexible members lean a little on every column, which clutters selections. They stay only if
# they beat the sparse ones by this many standard errors.
FLEXIBLE_ERRORS = 1
# The blend must beat guessing by this many, or noise would be explained as if it were a rule.
GUESSING_ERRORS = 2
SPARSE_KINDS: list[Kind] = [Fold.sparse_network, Fold.sparse_model]


class Blend:
    """Cross-validated networks, trees and regressions, blended by out-of-fold predictions."""

    members: list[list[Member]]
    """For each kind, one member for each fold."""

    def __init__(self, problem: Problem) -> None:
        say("Fitting networks and boosted trees as a teacher")
        self.problem, self.outcome, self.prior = problem, problem.outcome, problem.prior
        self.folds, kinds = _folds(problem), _kinds(problem)
        first, *others = self.folds
        self.members = [[kind(first)] for kind in kinds]
        if problem.rows >= RELIABLE_ROWS:
            self._blend()
            shares = self.weights[:, 0].amax(1)
            useful = (shares >= MIN_SHARE * self.weights[:, 0, 0].sum()).tolist()
            kinds, self.members = (
                list(compress(kinds, useful)),
                list(compress(self.members, useful)),
            )
        for fold in track(others, "Cross-validating") if others else []:
            for kind, members in zip(kinds, self.members, strict=True):
                members.append(kind(fold))
        losses = self._blend()
        if problem.rows < RELIABLE_ROWS:
            everyone, self.members = self.members, self.members[-len(SPARSE_KINDS) :]
            if _is_positive(self._blend() - losses, errors=FLEXIBLE_ERRORS):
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

    def _blend(self) -> Tensor:
        """Fit weights, which also calibrates, and return each row's out-of-fold loss.

        All weights are zero if the blend does not beat guessing.
        """
        folds = [fold.held_out for fold in self.folds[: len(self.members[0])]]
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

        descent = Descent([weights, shift], BLEND_STEPS, BLEND_RATE)
        for _ in descent:
            pull = (weights.sum(0) - 1).square().sum() + shift.square().sum()
            descent.step(losses().mean() + PULL * pull / len(targets))
            weights.data.clamp_(min=0)
        guessing = self.outcome.cross_entropy(targets, self.prior)
        beats_guessing = _is_positive(guessing - losses().detach(), errors=GUESSING_ERRORS)
        self.weights = weights.detach() * beats_guessing
        self.shift = shift.detach() * beats_guessing
        return losses().detach() if beats_guessing else guessing


def _folds(problem: Problem) -> list[Fold]:
    rows = torch.arange(problem.rows)
    terms = Terms(problem, rows)
    regions = find_regions(terms)
    reliable = problem.rows >= RELIABLE_ROWS
    screened = screen(problem, regions, terms.candidates, rows) if reliable else None
    if problem.rows <= ENSEMBLE_ROWS:
        held_out = [rows % FOLDS == fold for fold in range(FOLDS)]
    else:
        held_out = [rows % HELD_OUT_ONE_IN == 0]
    return [Fold(problem, regions, rows[~held], rows[held], screened) for held in held_out]


def _kinds(problem: Problem) -> list[Kind]:
    kinds: list[Kind] = [Fold.screened_network]
    if problem.outcome.width <= MAX_CLASSES:
        kinds += [Fold.trees, Fold.random_trees] if problem.rows <= ENSEMBLE_ROWS else [Fold.trees]
    return kinds + (SPARSE_KINDS if problem.rows < RELIABLE_ROWS else [Fold.sparse_model])


def _is_positive(values: Tensor, errors: float) -> bool:
    return bool(values.mean() > errors * values.std() / len(values) ** 0.5)
