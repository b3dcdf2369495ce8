"""Training the selector, and choosing its switches and penalty on held-out rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty as penalties
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.core.significance import is_significantly_positive
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import Selection, SelectorData
from invase_training.methods.table.selector.gains import SelectorTrainer
from invase_training.methods.table.selector.steps import StepSelector
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork

# In log gain: enough to rank a switch ahead of any ordinary feature or later switch.
SWITCH_PRIORITY = 100.0
# Each set of switches is tried on this many rows.
SWITCH_ROWS = 1000


def train_step_selector(table: TrainingTable, settings: Settings, data: SelectorData) -> Selection:
    say("Training the selector")
    config, outcome = table.config, table.outcome
    full = outcome.floored(data.held_out_targets)
    unit = table.information(full)
    trainer = SelectorTrainer(table, data, unit)
    selector = trainer.selector
    selector.penalty = settings.penalty or config.modest_share * unit
    scorer = Scorer(selector, data.predictor, outcome, data.held_out, full)

    importance = data.screened.importance
    usual = config.importance_power * (importance / importance.min()).log()
    # A switch matters in every row that the columns under it matter in, so it ranks above them.
    rank = data.screened.coverage.argsort(descending=True, stable=True).argsort()
    as_switch = SWITCH_PRIORITY * (config.switch_candidates - rank).relu()
    *first_rounds, last_round = config.round_steps
    for steps in first_rounds:
        is_switch = torch.rand(trainer.rows, len(rank)) < torch.rand(trainer.rows, 1)
        trainer.train_round(usual + as_switch * is_switch, steps, config.selector_decay)
    selector.priority = usual + _choose_switches(scorer, usual, as_switch, config.switch_z_score)
    trainer.train_round(selector.priority, last_round, config.last_round_decay)

    curve, tolerance = scorer.curve(penalties.candidates(unit)), config.tolerance_share * unit
    selector.penalty = settings.penalty or penalties.choose(
        curve, tolerance, config.modest_share * unit, config.free_growth
    )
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

    def divergences(self, mask: Tensor) -> Tensor:
        masked = self.predictor.outputs(self.codes[: len(mask)], mask.float())
        return self.outcome.divergence(
            self.full[: len(mask)], self.outcome.with_noise_floor(masked)
        )

    def curve(self, candidates: list[float]) -> list[CurvePoint]:
        """One rollout serves every penalty, since a penalty is equivalent to a threshold."""
        thresholds = [penalty / (penalty + self.selector.penalty) for penalty in candidates]
        probabilities = self.selector(self.codes, torch.full((len(self.codes), 1), min(thresholds)))
        masks = [probabilities > threshold for threshold in thresholds]
        return [
            penalties.curve_point(penalty, mask, self.divergences(mask))
            for penalty, mask in zip(candidates, masks, strict=True)
        ]

    def costs(self, priority: Tensor) -> Tensor:
        """[2, rows]: each row's size and objective, if the selector had this priority."""
        codes = self.codes[:SWITCH_ROWS]
        mask = self.selector.rollout(codes, torch.full((len(codes), 1), 0.5), priority) > 0.5
        sizes = mask.sum(1).float()
        return torch.stack([sizes, self.divergences(mask) + self.selector.penalty * sizes])


def _choose_switches(scorer: Scorer, usual: Tensor, candidates: Tensor, z_score: float) -> Tensor:
    """Gives `candidates`, with 0 for those that do not lower both the size and the objective.

    This is coordinate descent. All start as switches, since one column of an oblique split
    saves nothing alone. The second sweep restores any that was useless only while it came after
    the columns under it.
    """
    chosen, current = candidates, scorer.costs(usual + candidates)
    for column in 2 * [column for column in candidates.argsort().tolist() if candidates[column]]:
        trial = chosen.clone()
        trial[column] = candidates[column] - chosen[column]
        tried = scorer.costs(usual + trial)
        saved = current - tried if trial[column] else tried - current
        if all(is_significantly_positive(one, z_score) for one in saved) == bool(trial[column]):
            chosen, current = trial, tried
    return chosen
