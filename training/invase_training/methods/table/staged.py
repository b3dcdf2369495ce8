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
    mask_sampler,
    surrogate_network,
)
from invase_training.methods.table.interfaces import (
    SelectorData,
    SelectorTraining,
    Teacher,
    Trained,
)
from invase_training.methods.table.screening import screen
from invase_training.nn.tabular.gated import ColumnNetwork

# Augmented rows bring each stage's rows up to these numbers.
DISTILLATION_ROWS, SCORING_ROWS = 40_000, 3000
# One row in this many, up to SCORING_ROWS, is held out from the selector to choose its penalty.
HELD_OUT_EVERY = 6
STEPS = 1100
# A surrogate that misses this fraction of the teacher's information trains this much longer.
MISSED_SHARE, MORE_STEPS = 0.02, 1.5
# Fine-tuning uses a low learning rate, so that the predictor stays accurate on other masks. Half of
# its masks are the selector's, at thresholds in this range.
TUNING_STEPS, TUNING_RATE, TUNING_THRESHOLDS = 400, 3e-3, (0.3, 0.7)


@dataclass(frozen=True)
class Staged:
    fit_teacher: Callable[[TrainingTable], Teacher]
    fit_selector: SelectorTraining

    def __call__(self, table: TrainingTable, settings: Settings) -> Trained:
        outcome, teacher = table.outcome, self.fit_teacher(table)
        used = screen(table, teacher)
        held_out, fitted = _held_out_and_fitted(table)
        wanted = int(DISTILLATION_ROWS * min(1, table.effort)) - table.rows
        augmented = augmented_rows(table, used, fitted, wanted)
        augmented = torch.cat([augmented, later_rows(table, torch.cat([fitted, augmented]))])
        distillation_rows = torch.cat([table.resampled_codes, augmented])
        soft_targets = teacher(distillation_rows)

        say("Training the baseline and the predictor")
        network = _distil_surrogate(table, used, distillation_rows, soft_targets)

        # Scoring needs no labels, so augmented rows can fill up a small held-out set.
        lacking = SCORING_ROWS - len(held_out)
        held_out = torch.cat([held_out, augmented_rows(table, used, held_out, lacking)])
        data = SelectorData(network, torch.cat([fitted, augmented]), held_out, teacher(held_out))
        found = self.fit_selector(table, settings, data)

        # The selector's masks cannot leak information: they depend on the visible values only.
        thresholds = torch.empty(len(distillation_rows), 1).uniform_(*TUNING_THRESHOLDS)
        parts = zip(distillation_rows.split(4096), thresholds.split(4096), strict=True)
        chosen = torch.cat(
            [found.selector(part, threshold) > threshold for part, threshold in parts]
        ).float()
        sample_masks = mask_sampler(len(used))

        def half_chosen(rows: Tensor) -> Tensor:
            return torch.where(torch.rand(len(rows), 1) < 0.5, chosen[rows], sample_masks(rows))

        steps = table.steps(TUNING_STEPS)
        distil(network, outcome, distillation_rows, soft_targets, half_chosen, steps, TUNING_RATE)
        read = teacher.columns() | set(used.tolist()) if table.query else None
        abilities = Abilities(in_steps=True)
        return Trained(
            found.selector, network, network, found.penalty, found.curve, abilities, read
        )


def _held_out_and_fitted(table: TrainingTable) -> tuple[Tensor, Tensor]:
    """The codes of the rows that choose the selector's penalty, and of those that train it."""
    split = table.ties.hold(min(table.rows // HELD_OUT_EVERY, SCORING_ROWS))
    fitted, held_out = (table.by_weight(torch.from_numpy(rows)) for rows in split)
    return table.codes[held_out[:SCORING_ROWS]], table.codes[fitted]


def _distil_surrogate(
    table: TrainingTable, used: Tensor, distillation_rows: Tensor, soft_targets: Tensor
) -> ColumnNetwork:
    """Distils one network for both roles: the baseline is the predictor with nothing hidden."""
    outcome, network, sample_masks = (
        table.outcome,
        surrogate_network(table, used),
        mask_sampler(len(used)),
    )
    distil(network, outcome, distillation_rows, soft_targets, sample_masks, table.steps(STEPS))
    some = slice(SCORING_ROWS)
    wanted = outcome.distribution(outcome.with_noise_floor(outcome.output_for(soft_targets[some])))
    missed = outcome.divergence(
        wanted, outcome.with_noise_floor(network.outputs(distillation_rows[some]))
    ).mean()
    if missed > MISSED_SHARE * outcome.divergence(wanted, table.prior).mean():
        distil(
            network,
            outcome,
            distillation_rows,
            soft_targets,
            sample_masks,
            int(MORE_STEPS * table.steps(STEPS)),
        )
    network.freeze()
    return network
