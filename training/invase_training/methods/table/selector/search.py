"""Training the selector, and then settling its order and penalty on rows that it has not seen."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty as penalties
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import Groundwork, Selection
from invase_training.methods.table.selector.gains import Coach
from invase_training.methods.table.selector.steps import StepSelector
from invase_training.methods.table.selector.switches import propose_switches
from invase_training.methods.table.selector.twins import handicaps
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork
from invase_training.nn.tabular.summed import SummedNetwork

# The steps of each turn of play and learning.
TURNS = 200, 200, 200, 400
# Switches are judged at this penalty, as a share of the unit of information, on so many rows.
USUAL_SHARE, TRIAL_ROWS = 0.02, 1000
# A switch must save this many features a row, or as much in divergence.
LEAST_SAVING = 0.2


def train_step_selector(problem: TrainingTable, settings: Settings, work: Groundwork) -> Selection:
    say("Training the selector")
    outcome = problem.outcome
    full = outcome.distribution(outcome.coarsened(outcome.output_for(work.unseen_answers)))
    unit = penalties.information_unit(
        float(outcome.divergence(full, problem.prior).mean()), problem.size
    )
    predictor = SummedNetwork(work.predictor)
    coach = Coach(predictor, outcome, work.codes, unit, problem.effort)
    selector = coach.selector
    selector.penalty, selector.commits = settings.penalty or USUAL_SHARE * unit, True
    scorer = Scorer(selector, work.predictor, outcome, work.unseen, full)
    columns = problem.first_digits(coach.sample)[:, work.predictor.used]
    selector.precedence = propose_switches(columns, coach.last_gains, selector.penalty)
    selector.handicaps = handicaps(predictor, outcome, work.codes)
    for steps in TURNS:
        coach.turn(steps)
    _drop_idle_switches(scorer)

    prices = penalties.candidates(unit)
    curve = scorer.curve(prices)
    penalty = penalties.on_plateau(curve, unit, len(problem.columns))
    if penalty is None:
        selector.commits = False
        _drop_idle_switches(scorer)
        curve = scorer.curve(prices)
        penalty = penalties.within_tolerance(curve, unit)
    selector.penalty = settings.penalty or penalty
    [chosen] = scorer.curve([selector.penalty])
    others = [point for point in curve if point.penalty != chosen.penalty]
    return Selection(selector, chosen.penalty, sorted([chosen, *others], key=lambda p: p.penalty))


@dataclass
class Scorer:
    selector: StepSelector
    predictor: ColumnNetwork
    outcome: Outcome
    codes: Tensor
    full: Tensor

    def chances(self, threshold: float = 0.5, rows: int | None = None) -> Tensor:
        codes = self.codes[:rows]
        chances: Tensor = self.selector(codes, torch.full((len(codes), 1), threshold))
        return chances

    def divergences(self, mask: Tensor) -> Tensor:
        masked = self.predictor.outputs(self.codes[: len(mask)], mask.float())
        return self.outcome.divergence(self.full[: len(mask)], self.outcome.coarsened(masked))

    def curve(self, prices: list[float]) -> list[CurvePoint]:
        """One play serves every price, since a price is a threshold."""
        thresholds = [price / (price + self.selector.penalty) for price in prices]
        chances = self.chances(min(thresholds))
        masks = [chances > threshold for threshold in thresholds]
        return [
            penalties.curve_point(price, mask, self.divergences(mask))
            for price, mask in zip(prices, masks, strict=True)
        ]

    def cost(self) -> float:
        """The objective on the trial rows, in penalties."""
        mask = self.chances(rows=TRIAL_ROWS) > 0.5
        return float((mask.sum(1) + self.divergences(mask) / self.selector.penalty).mean())


def _drop_idle_switches(scorer: Scorer) -> None:
    """The last is tried first, since an inner switch needs the one around it."""
    precedence, cost = scorer.selector.precedence, scorer.cost()
    for column in precedence.argsort().tolist():
        if rank := float(precedence[column]):
            precedence[column] = 0
            if (without := scorer.cost()) > cost + LEAST_SAVING:
                precedence[column] = rank
            else:
                cost = without
