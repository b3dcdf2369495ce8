"""Training on a table."""

import torch
from torch import Tensor

from invase_service.bundle.manifest import Input
from invase_training.core.kind import (
    Description,
    Evaluator,
    Fitted,
    HeldOut,
    Terms,
    TrainingKind,
)
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.tables.methods.imitation import blended_rows, imitate, random_hiding, student
from invase_training.tables.methods.paper import train_joint, train_l2x
from invase_training.tables.methods.parts import Method
from invase_training.tables.methods.round_search import train_round_selector
from invase_training.tables.methods.staged import Staged
from invase_training.tables.reading.roles import build_dataset
from invase_training.tables.served import served_networks
from invase_training.tables.teacher.blend import Blend

METHODS: dict[str, Method] = {
    "staged": Staged(Blend, train_round_selector),
    "joint": train_joint,
    "l2x": train_l2x,
}
# The evaluator learns from at least this many rows, made up if need be, in this many steps.
EVALUATOR_ROWS, EVALUATOR_STEPS = 30_000, 1000


class TableTraining(TrainingKind):
    can_give_away = True
    terms = Terms(
        instance="row",
        features="features",
        fixed_selection="As many of the most selected features, for every row alike",
        stability="Under 100%, the selection rests partly on values that it does not show.",
    )

    def __init__(self, request: Request, settings: Settings) -> None:
        dataset = build_dataset(request, settings)
        self._settings, self._problem = settings, dataset.problem
        self.outcome, self.prior = dataset.problem.outcome, dataset.problem.prior
        self.held_out = HeldOut(dataset.audit_codes.numpy(), dataset.audit_targets)
        self.description = Description(
            Input(kind="table"),
            dataset.features,
            dataset.left_out,
            dataset.target,
            dataset.problem.rows,
        )

    def fit(self) -> Fitted:
        trained = METHODS[self._settings.method](self._problem, self._settings)
        self._baseline = trained.baseline
        networks = served_networks(trained, self._problem)
        return Fitted(networks, trained.penalty, trained.curve, trained.abilities)

    def fit_evaluator(self) -> Evaluator:
        problem, used = self._problem, self._baseline.used
        made_up = blended_rows(problem, used, problem.codes, EVALUATOR_ROWS - problem.rows)
        lessons = torch.cat([problem.codes, made_up])
        taught = self.outcome.distribution(self._baseline.outputs(lessons))
        evaluator, hide = student(problem, used), random_hiding(len(used))
        imitate(evaluator, self.outcome, lessons, taught, hide, problem.steps(EVALUATOR_STEPS))

        def evaluate(codes: Tensor, mask: Tensor) -> Tensor:
            return evaluator.outputs(codes, mask[:, used].float())

        return evaluate
