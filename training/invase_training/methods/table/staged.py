"""`--method staged`: a teacher, then the baseline and predictor, then the selector."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_service.bundle.manifest import Abilities
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.distillation import (
    augmented_rows,
    distil,
    later_rows,
    random_hiding,
    surrogate_network,
)
from invase_training.methods.table.interfaces import Groundwork, SelectorTraining, Teacher, Trained
from invase_training.methods.table.screening import screen
from invase_training.nn.tabular.gated import ColumnNetwork

# Augmented rows bring each stage's rows up to these numbers.
DISTILLATION_ROWS, SCORING_ROWS = 40_000, 3000
# One row in this many, up to that last number, is kept from the selector to choose its penalty on.
HELD_OUT_EVERY = 6
STEPS = 1100
# A student that misses this share of what the teacher knows gets so many times the steps again.
MISSED_SHARE, MORE_STEPS = 0.02, 1.5
# The last lessons are gentle, so that the predictor keeps what it knows of other masks. Half of
# them are on the selector's masks, at thresholds in this range.
TUNING_STEPS, TUNING_RATE, TUNING_THRESHOLDS = 400, 3e-3, (0.3, 0.7)


@dataclass(frozen=True)
class Staged:
    fit_teacher: Callable[[TrainingTable], Teacher]
    fit_selector: SelectorTraining

    def __call__(self, problem: TrainingTable, settings: Settings) -> Trained:
        outcome, teacher = problem.outcome, self.fit_teacher(problem)
        used = screen(problem, teacher)
        unseen, fitted = _held_out_and_fitted(problem)
        wanted = int(DISTILLATION_ROWS * min(1, problem.effort)) - problem.rows
        made_up = augmented_rows(problem, used, fitted, wanted)
        made_up = torch.cat([made_up, later_rows(problem, torch.cat([fitted, made_up]))])
        distillation_rows = torch.cat([problem.cases, made_up])
        taught = teacher(distillation_rows)

        say("Training the baseline and the predictor")
        network = _student_of(problem, used, distillation_rows, taught)

        # Scoring needs no labels, so mixtures can make up for too few rows.
        lacking = SCORING_ROWS - len(unseen)
        unseen = torch.cat([unseen, augmented_rows(problem, used, unseen, lacking)])
        work = Groundwork(network, torch.cat([fitted, made_up]), unseen, teacher(unseen))
        found = self.fit_selector(problem, settings, work)

        # The selector's own masks are now safe to learn from: they follow from the visible values.
        thresholds = torch.empty(len(distillation_rows), 1).uniform_(*TUNING_THRESHOLDS)
        parts = zip(distillation_rows.split(4096), thresholds.split(4096), strict=True)
        chosen = torch.cat([found.selector(part, bar) > bar for part, bar in parts]).float()
        hide = random_hiding(len(used))

        def half_chosen(rows: Tensor) -> Tensor:
            return torch.where(torch.rand(len(rows), 1) < 0.5, chosen[rows], hide(rows))

        steps = problem.steps(TUNING_STEPS)
        distil(network, outcome, distillation_rows, taught, half_chosen, steps, TUNING_RATE)
        read = teacher.columns() | set(used.tolist()) if problem.ask else None
        abilities = Abilities(in_steps=True)
        return Trained(
            found.selector, network, network, found.penalty, found.curve, abilities, read
        )


def _held_out_and_fitted(problem: TrainingTable) -> tuple[Tensor, Tensor]:
    """The codes of the rows that choose the selector's penalty, and of those that train it."""
    parting = problem.ties.hold(min(problem.rows // HELD_OUT_EVERY, SCORING_ROWS))
    fitted, held_out = (problem.by_weight(torch.from_numpy(rows)) for rows in parting)
    return problem.codes[held_out[:SCORING_ROWS]], problem.codes[fitted]


def _student_of(
    problem: TrainingTable, used: Tensor, distillation_rows: Tensor, taught: Tensor
) -> ColumnNetwork:
    """One set of weights is both: the baseline is the predictor with nothing hidden."""
    outcome, network, hide = (
        problem.outcome,
        surrogate_network(problem, used),
        random_hiding(len(used)),
    )
    distil(network, outcome, distillation_rows, taught, hide, problem.steps(STEPS))
    some = slice(SCORING_ROWS)
    wanted = outcome.distribution(outcome.coarsened(outcome.output_for(taught[some])))
    missed = outcome.divergence(
        wanted, outcome.coarsened(network.outputs(distillation_rows[some]))
    ).mean()
    if missed > MISSED_SHARE * outcome.divergence(wanted, problem.prior).mean():
        distil(
            network,
            outcome,
            distillation_rows,
            taught,
            hide,
            int(MORE_STEPS * problem.steps(STEPS)),
        )
    network.freeze()
    return network
