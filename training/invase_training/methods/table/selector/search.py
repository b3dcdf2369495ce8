"""Training the selector, then choosing its switches and penalty on held-out rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty as penalties
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import Selection, SelectorData
from invase_training.methods.table.selector.gains import SelectorTrainer
from invase_training.methods.table.selector.redundancy import redundancy_penalties
from invase_training.methods.table.selector.steps import StepSelector
from invase_training.methods.table.selector.switches import propose_switches
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork
from invase_training.nn.tabular.summed import SummedNetwork

# Gradient steps in each round of rollouts and fitting.
ROUND_STEPS = 200, 200, 200, 400
# Switches are validated at this penalty, as a fraction of the information unit, on this many rows.
TYPICAL_PENALTY_SHARE, VALIDATION_ROWS = 0.02, 1000
# A switch must save this many features a row, or as much in divergence.
MIN_SAVING = 0.2


def train_step_selector(table: TrainingTable, settings: Settings, data: SelectorData) -> Selection:
    say("Training the selector")
    outcome = table.outcome
    full = outcome.distribution(outcome.with_noise_floor(outcome.output_for(data.held_out_targets)))
    unit = penalties.information_unit(
        float(outcome.divergence(full, table.prior).mean()), table.size
    )
    predictor = SummedNetwork(data.predictor)
    trainer = SelectorTrainer(predictor, outcome, data.codes, unit, table.effort)
    selector = trainer.selector
    selector.penalty, selector.commits = settings.penalty or TYPICAL_PENALTY_SHARE * unit, True
    scorer = Scorer(selector, data.predictor, outcome, data.held_out, full)
    columns = table.first_digits(trainer.sample)[:, data.predictor.used]
    selector.precedence = propose_switches(columns, trainer.leave_one_out_gains, selector.penalty)
    selector.redundancy_penalties = redundancy_penalties(predictor, outcome, data.codes)
    for steps in ROUND_STEPS:
        trainer.train_round(steps)
    _prune_switches(scorer)

    candidates = penalties.candidates(unit)
    curve = scorer.curve(candidates)
    penalty = penalties.on_plateau(curve, unit, len(table.columns))
    if penalty is None:
        selector.commits = False
        _prune_switches(scorer)
        curve = scorer.curve(candidates)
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

    def selection_probabilities(self, threshold: float = 0.5, rows: int | None = None) -> Tensor:
        codes = self.codes[:rows]
        selection_probabilities: Tensor = self.selector(
            codes, torch.full((len(codes), 1), threshold)
        )
        return selection_probabilities

    def divergences(self, mask: Tensor) -> Tensor:
        masked = self.predictor.outputs(self.codes[: len(mask)], mask.float())
        return self.outcome.divergence(
            self.full[: len(mask)], self.outcome.with_noise_floor(masked)
        )

    def curve(self, candidates: list[float]) -> list[CurvePoint]:
        """One rollout serves every penalty, since a penalty is equivalent to a threshold."""
        thresholds = [penalty / (penalty + self.selector.penalty) for penalty in candidates]
        selection_probabilities = self.selection_probabilities(min(thresholds))
        masks = [selection_probabilities > threshold for threshold in thresholds]
        return [
            penalties.curve_point(penalty, mask, self.divergences(mask))
            for penalty, mask in zip(candidates, masks, strict=True)
        ]

    def cost(self) -> float:
        """The objective on the validation rows, in units of the penalty."""
        mask = self.selection_probabilities(rows=VALIDATION_ROWS) > 0.5
        return float((mask.sum(1) + self.divergences(mask) / self.selector.penalty).mean())


def _prune_switches(scorer: Scorer) -> None:
    """Backward elimination, innermost first, since an inner switch depends on the outer one."""
    precedence, cost = scorer.selector.precedence, scorer.cost()
    for column in precedence.argsort().tolist():
        if rank := float(precedence[column]):
            precedence[column] = 0
            if (without := scorer.cost()) > cost + MIN_SAVING:
                precedence[column] = rank
            else:
                cost = without
