"""Training a `RoundSelector` along rising penalties, and keeping it as it was at the best."""

import math

import torch

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty as penalties
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.tables.layers.embedding import Embedding
from invase_training.tables.layers.gated import gated_network
from invase_training.tables.methods.parts import Groundwork, Selection
from invase_training.tables.methods.selector import Game, RoundSelector, fit_selector
from invase_training.tables.problem import USUAL_ROWS, Problem

# Steps at each penalty. Under the least effort, the rounds would have no time to settle.
STEPS, LEAST_EFFORT = 200, 0.25
# Learning to stay within a budget takes this many times as long.
BUDGET_STEPS = 3
# The share of the first steps whose masks are nearly full.
WARM_UP = 0.3
# The selector runs once for each round, so it is smaller than the predictor.
WIDTH, THRESHOLDS = 48, 3


def train_round_selector(problem: Problem, settings: Settings, work: Groundwork) -> Selection:
    outcome, used = problem.outcome, work.baseline.used
    game = Game(work.predictor, outcome, work.codes)
    full = outcome.distribution(outcome.coarsened(work.baseline.outputs(work.unseen)))
    information = float(outcome.divergence(full, problem.prior).mean())
    unit = penalties.information_unit(information, problem.rows)
    prices = penalties.candidates(unit, len(used))
    growth = max(1, (problem.rows / USUAL_ROWS) ** 0.25)
    steps = int(STEPS * max(problem.effort, LEAST_EFFORT) * growth)

    def fit(selector: RoundSelector, price: float, budget: int | None = None) -> CurvePoint:
        fit_selector(selector, game, price, steps * (BUDGET_STEPS if budget else 1), budget=budget)
        with torch.no_grad():
            mask = (selector(work.unseen) > 0.5).float()
        masked = outcome.coarsened(work.predictor.outputs(work.unseen, mask))
        return penalties.curve_point(price, mask, outcome.divergence(full, masked))

    embedding = Embedding(problem.columns, used, THRESHOLDS, detailed=True)
    selector = RoundSelector(gated_network(embedding, WIDTH, torch.ones(len(used)), depth=1))
    fit_selector(selector, game, min(prices[0], settings.penalty or math.inf), steps, WARM_UP)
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
    return Selection(selector, point.penalty, curve)
