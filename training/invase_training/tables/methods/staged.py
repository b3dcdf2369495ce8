"""`--method staged`: teacher, baseline, predictor and selector, one after another."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.core.outcomes import Gaussian
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.tables.methods.imitation import blended_rows, imitate, random_hiding, student
from invase_training.tables.methods.parts import Groundwork, SelectorTraining, Teacher, Trained
from invase_training.tables.problem import Problem

# Made-up rows bring each stage's rows up to these numbers.
LESSON_ROWS, SELECTOR_ROWS, SCORING_ROWS = 60_000, 5000, 3000
# One row in this many, up to the limit, is kept from the selector to choose its penalty on.
HELD_OUT_EVERY, MAX_HELD_OUT = 6, 10_000
# A number can be known far more finely than a probability, and that takes longer to learn.
CLASS_STEPS, NUMBER_STEPS = 700, 2000
PREDICTOR_STEPS = 1500
# The predictor's last lessons are gentle, so that it keeps what it knows of other masks.
TUNING_STEPS, TUNING_RATE = 400, 3e-3
# Up to this many columns all are kept, so that any of them can be tried with `keep`.
NARROW = 32
MAX_USED = 128
# In a wider table, shuffling a column among so many rows must cost this share of the information,
# and at least this many nats.
SCREENED_ROWS, LEAST_SHARE, LEAST_NATS = 500, 0.001, 1e-6


@dataclass(frozen=True)
class Staged:
    fit_teacher: Callable[[Problem], Teacher]
    fit_selector: SelectorTraining

    def __call__(self, problem: Problem, settings: Settings) -> Trained:
        outcome, teacher = problem.outcome, self.fit_teacher(problem)
        used = _screen(problem, teacher)
        held_out = min(problem.rows // HELD_OUT_EVERY, MAX_HELD_OUT)
        unseen, fitted = problem.codes[:held_out], problem.codes[held_out:]
        wanted = int(LESSON_ROWS * min(1, problem.effort)) - problem.rows
        lessons = torch.cat([problem.codes, blended_rows(problem, used, fitted, wanted)])
        taught = teacher(lessons)

        say("Training the baseline")
        baseline = student(problem, used)
        steps = problem.steps(NUMBER_STEPS if isinstance(outcome, Gaussian) else CLASS_STEPS)
        imitate(baseline, outcome, lessons, taught, lambda _: None, steps)

        say("Training the predictor")
        predictor, hide = copy.deepcopy(baseline), random_hiding(len(used))
        imitate(predictor, outcome, lessons, taught, hide, problem.steps(PREDICTOR_STEPS))
        baseline.freeze()
        predictor.freeze()

        # Scoring needs no labels, so mixtures can make up for too few rows.
        unseen = torch.cat([unseen, blended_rows(problem, used, unseen, SCORING_ROWS - held_out)])
        practice = lessons[held_out : max(problem.rows, SELECTOR_ROWS)]
        found = self.fit_selector(
            problem, settings, Groundwork(baseline, predictor, practice, unseen)
        )

        # The selector's own masks are now safe to learn from: they follow from the visible values.
        with torch.no_grad():
            chosen = torch.cat([found.selector(part) > 0.5 for part in lessons.split(8192)]).float()

        def half_chosen(rows: Tensor) -> Tensor:
            return torch.where(torch.rand(len(rows), 1) < 0.5, chosen[rows], hide(rows))

        steps = problem.steps(TUNING_STEPS)
        imitate(predictor, outcome, lessons, taught, half_chosen, steps, TUNING_RATE)
        read = teacher.columns() | set(used.tolist()) if problem.ask else None
        return Trained(found.selector, predictor, baseline, found.penalty, found.curve, read=read)


def _screen(problem: Problem, teacher: Teacher) -> Tensor:
    """The columns that the networks read. Of many, only those that move the teacher most."""
    # A column that a caller's model ignores must not stand in for one that it reads.
    offered = sorted(teacher.columns()) if problem.ask else problem.all_columns.tolist()
    if 0 < len(offered) <= NARROW:
        return torch.tensor(offered)
    codes = problem.codes[:SCREENED_ROWS]
    reference = teacher(codes)
    moves = torch.zeros(len(problem.columns))
    for column in teacher.columns():
        shuffled = codes.clone()
        shuffled[:, column] = codes[:, column].roll(1)
        output = problem.outcome.output_for(teacher(shuffled))
        moves[column] = problem.outcome.divergence(reference, output).mean()
    information = problem.outcome.divergence(reference, problem.prior).mean()
    count = int(
        (moves > max(LEAST_SHARE * float(information), LEAST_NATS)).sum().clamp(1, MAX_USED)
    )
    say(f"Screening kept {count} of {len(moves)} columns")
    return moves.topk(count).indices.sort().values
