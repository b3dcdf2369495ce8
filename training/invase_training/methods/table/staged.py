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
    Screened,
    SelectorData,
    SelectorTraining,
    Teacher,
    Trained,
)
from invase_training.methods.table.screening import screen
from invase_training.nn.tabular.gated import ColumnNetwork

# One row in HELD_OUT_EVERY is held out from the selector to choose its penalty. Augmented rows
# bring those up to SCORING_ROWS, which is also the most.
HELD_OUT_EVERY, SCORING_ROWS = 6, 3000
# In fine-tuning, half of the masks are the selector's, at thresholds in this range.
TUNING_THRESHOLDS = 0.3, 0.7


@dataclass(frozen=True)
class Staged:
    fit_teacher: Callable[[TrainingTable], Teacher]
    fit_selector: SelectorTraining

    def __call__(self, table: TrainingTable, settings: Settings) -> Trained:
        config, teacher = table.config, self.fit_teacher(table)
        screened = screen(table, teacher)
        used = screened.used
        held_out, fitted = _held_out_and_fitted(table)
        wanted = int(config.distillation_rows * min(1, table.effort)) - table.rows
        augmented = augmented_rows(table, used, fitted, wanted)
        augmented = torch.cat([augmented, later_rows(table, torch.cat([fitted, augmented]))])
        distillation_rows = torch.cat([table.resampled_codes, augmented])
        soft_targets = teacher(distillation_rows)

        say("Training the baseline and the predictor")
        network = _distil_surrogate(table, screened, distillation_rows, soft_targets)

        # Scoring needs no labels, so augmented rows can fill up a small held-out set.
        lacking = SCORING_ROWS - len(held_out)
        held_out = torch.cat([held_out, augmented_rows(table, used, held_out, lacking)])
        rows = torch.cat([fitted, augmented])
        data = SelectorData(network, rows, held_out, teacher(held_out), screened)
        found = self.fit_selector(table, settings, data)

        # The selector's masks cannot leak information: they depend on the visible values only.
        thresholds = torch.empty(len(distillation_rows), 1).uniform_(*TUNING_THRESHOLDS)
        parts = zip(distillation_rows.split(4096), thresholds.split(4096), strict=True)
        chosen = torch.cat(
            [found.selector(part, threshold) > threshold for part, threshold in parts]
        ).float()
        sample_masks = mask_sampler(table, screened.importance)

        def half_chosen(rows: Tensor) -> Tensor:
            return torch.where(torch.rand(len(rows), 1) < 0.5, chosen[rows], sample_masks(rows))

        steps, rate = config.tuning_steps, config.tuning_rate
        distil(network, table, distillation_rows, soft_targets, half_chosen, steps, rate)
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
    table: TrainingTable, screened: Screened, codes: Tensor, soft_targets: Tensor
) -> ColumnNetwork:
    """Distils one network for both roles: the baseline is the predictor with nothing hidden."""
    config, outcome, network = table.config, table.outcome, surrogate_network(table, screened.used)
    masks = mask_sampler(table, screened.importance)
    distil(network, table, codes, soft_targets, masks, config.predictor_steps)
    wanted = outcome.floored(soft_targets[:SCORING_ROWS])
    output = outcome.with_noise_floor(network.outputs(codes[:SCORING_ROWS]))
    if outcome.divergence(wanted, output).mean() > config.underfit_share * table.information(
        wanted
    ):
        distil(network, table, codes, soft_targets, masks, config.extra_steps)
    network.freeze()
    return network
