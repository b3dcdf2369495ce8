"""`--method staged`: teacher, baseline, predictor and selector, one after another."""

import copy
import math

import torch
from torch import Tensor

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty as penalties
from invase_training.core.outcomes import Gaussian
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.tables.layers.embedding import Embedding
from invase_training.tables.layers.gated import ColumnNetwork, gated_network
from invase_training.tables.methods.imitation import blended_rows, imitate, random_hiding, student
from invase_training.tables.methods.selector import Game, RoundSelector, fit_selector
from invase_training.tables.methods.trained import Trained
from invase_training.tables.problem import Problem
from invase_training.tables.teacher.blend import Teacher

LESSON_ROWS = 60_000
SELECTOR_ROWS = 5000
SCORING_ROWS = 3000
# Up to this many columns all are kept, so that any of them can be tried with `keep`.
NARROW = 32
MAX_USED = 128


def train_staged(problem: Problem, settings: Settings) -> Trained:
    outcome = problem.outcome
    say("Fitting networks and boosted trees as a teacher")
    teacher = Teacher(problem)
    used = _screen(problem, teacher)
    # The selector is never fitted on the rows that choose its penalty.
    held_out = min(problem.rows // 6, 10_000)
    fitted = problem.codes[held_out:]
    wanted = int(LESSON_ROWS * min(1, problem.effort)) - problem.rows
    lessons = torch.cat([problem.codes, blended_rows(problem, used, fitted, wanted)])
    taught = teacher(lessons)

    say("Training the baseline")
    baseline = student(problem, used)
    # A number can be known far more finely than a probability, and that takes longer to learn.
    steps = problem.steps(2000 if isinstance(outcome, Gaussian) else 700)
    imitate(baseline, outcome, lessons, taught, lambda _: None, steps)

    say("Training the predictor")
    predictor = copy.deepcopy(baseline)
    hide = random_hiding(len(used))
    imitate(predictor, outcome, lessons, taught, hide, problem.steps(1500))
    baseline.freeze()
    predictor.freeze()

    game = Game(predictor, outcome, lessons[held_out : max(problem.rows, SELECTOR_ROWS)])
    unseen = problem.codes[:held_out]
    # Scoring needs no labels, so mixtures can make up for too few rows.
    unseen = torch.cat([unseen, blended_rows(problem, used, unseen, SCORING_ROWS - held_out)])
    selector, penalty, curve = _search(problem, settings, game, baseline, unseen)

    # The selector's own masks are now safe to learn from: they follow from the visible values.
    with torch.no_grad():
        chosen = torch.cat([selector(part) > 0.5 for part in lessons.split(8192)]).float()

    def half_chosen(rows: Tensor) -> Tensor:
        return torch.where(torch.rand(len(rows), 1) < 0.5, chosen[rows], hide(rows))

    imitate(predictor, outcome, lessons, taught, half_chosen, problem.steps(400), rate=3e-3)
    return Trained(selector, predictor, baseline, penalty, curve)


def _screen(problem: Problem, teacher: Teacher) -> Tensor:
    """The columns of a wide table that move the teacher when they are shuffled."""
    if len(problem.columns) <= NARROW:
        return problem.all_columns
    codes = problem.codes[:500]
    reference = teacher(codes)
    moves = torch.zeros(len(problem.columns))
    for column in teacher.columns():
        shuffled = codes.clone()
        shuffled[:, column] = codes[:, column].roll(1)
        output = problem.outcome.output_for(teacher(shuffled))
        moves[column] = problem.outcome.divergence(reference, output).mean()
    information = problem.outcome.divergence(reference, problem.prior).mean()
    count = int((moves > max(0.001 * float(information), 1e-6)).sum().clamp(1, MAX_USED))
    say(f"Screening kept {count} of {len(moves)} columns")
    return moves.topk(count).indices.sort().values


def _search(
    problem: Problem, settings: Settings, game: Game, baseline: ColumnNetwork, held_out: Tensor
) -> tuple[RoundSelector, float, list[CurvePoint]]:
    """Train one selector along rising penalties, and keep it as it was at the best."""
    outcome, used = problem.outcome, baseline.used
    with torch.no_grad():
        full = outcome.distribution(outcome.coarsened(baseline(held_out)))
    information = float(outcome.divergence(full, problem.prior).mean())
    unit = penalties.information_unit(information, problem.rows)
    prices = penalties.candidates(unit, len(used))
    steps = int(200 * max(problem.effort, 0.25) * max(1, (problem.rows / 10_000) ** 0.25))

    def fit(selector: RoundSelector, price: float, budget: int | None = None) -> CurvePoint:
        fit_selector(selector, game, price, steps * (3 if budget else 1), budget=budget)
        with torch.no_grad():
            mask = (selector(held_out) > 0.5).float()
            masked = outcome.coarsened(game.predictor(held_out, mask))
            divergence = float(outcome.divergence(full, masked).mean())
        size = float(mask.sum(1).mean())
        return CurvePoint(penalty=price, features_per_row=size, divergence=max(divergence, 0))

    embedding = Embedding(problem.columns, used, steps=3, detailed=True)
    selector = RoundSelector(gated_network(embedding, 48, torch.ones(len(used)), depth=1))
    fit_selector(selector, game, min(prices[0], settings.penalty or math.inf), steps, warm_up=0.3)
    if settings.penalty is None:
        selector, point, curve = penalties.search(selector, fit, prices, unit)
    else:
        say("Training the selector")
        fit(selector, settings.penalty)
        point = fit(selector, settings.penalty)
        curve = [point]
    if settings.max_features is not None and settings.max_features < len(used):
        fit(selector, point.penalty, settings.max_features)
    selector.freeze()
    return selector, point.penalty, curve
