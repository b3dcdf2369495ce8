"""Amortised Shapley values: fitting an `EffectNetwork` to sampled ones, for each attribution."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.until_agreed import Search, extend_greedily
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.distillation import augmented_rows
from invase_training.methods.table.effects.full_model import FullModel
from invase_training.methods.table.effects.games import CHUNK_ROWS
from invase_training.methods.table.effects.network import EffectNetwork
from invase_training.methods.table.effects.sampling import ShapleySampler
from invase_training.methods.table.interfaces import Trained
from invase_training.nn.optimization import OneCycleAdamW
from invase_training.nn.tabular.embedding import Embedding, Lookup

BATCH_SIZE = 256
# However low the effort, it trains on this many rows. Half of the rows are augmented.
MIN_ROWS = 1500
# Each row trains on this many classes, drawn by probability. Rare classes keep a minimum weight.
CLASSES_PER_ROW, MIN_CLASS_WEIGHT = 4, 0.02
# One selection in this many is perturbed at random, for requests that set a threshold or budget.
RANDOM_EVERY = 8
# Rows that need more features than this beyond a large selection are few, and slow to extend.
MAX_ADDED = 3
# The loss is relative to the size of a row's effects plus this constant, in units of the scale.
LOSS_OFFSET = 0.3
# The weight of the efficiency loss: the effects' sum is known exactly.
EFFICIENCY_WEIGHT = 0.5
# A floor on the scale, for models whose predictions barely vary.
MIN_SCALE = 0.01
STATISTICS_ROWS = 5000
# A user model may change at any bin, so each code learns this many numbers of its own.
DETAILS = 1


class Examples(NamedTuple):
    codes: Tensor
    predictions: Tensor
    toward: Tensor
    """[rows, classes for each row]"""
    sampled: Tensor
    """[rows, columns, classes for each row]"""
    masks: Tensor | None = None


def fit_effects(
    table: TrainingTable, target: Target, trained: Trained, base: Tensor
) -> EffectNetwork:
    """A network for the effects within a selection, trained on realistic selections."""
    outcome, predictor, lookup = table.outcome, trained.predictor, trained.predictor.embedding
    assert isinstance(lookup, Lookup)
    count = max(MIN_ROWS, int(table.config.effect_rows * min(table.effort, 4)))
    real = table.codes[table.draw(count // 2)]
    codes = torch.cat(
        [real, augmented_rows(table, predictor.used, table.resampled_codes, count // 2)]
    )
    masks = _masks(table, target, trained, codes)
    masked = outcome.distribution(predictor.outputs(codes, masks))
    toward = _training_classes(masked, len(base))
    sampled = ShapleySampler(predictor, outcome, table.resampled_codes).effects(
        codes, masks, toward, table.config.effect_permutations
    )
    examples = Examples(codes, masked, toward, sampled, masks)
    return _fit(table, lookup, examples, base, table.config.effect_steps)


def fit_shap(model: FullModel, classes: int, is_bundled: bool) -> EffectNetwork:
    """A network for the full model's SHAP values. `classes` is 1 for regression."""
    table, baseline = model.table, model.baseline
    sources, sampled = model.sample(classes if classes > 2 else 1)
    codes = table.codes.gather(0, sources)
    # The network is told the full prediction as it is served.
    if is_bundled and table.query:
        base = table.targets[table.by_weight(torch.arange(table.rows))].mean(0)
        full = torch.cat([table.query(part) for part in sources.split(CHUNK_ROWS)])
        full = full.where(full.isfinite(), base)
    else:
        base = table.outcome.distribution(baseline.outputs(table.resampled_codes)).mean(0)
        full = table.outcome.distribution(baseline.outputs(codes))
    toward = _training_classes(full, classes)
    examples = Examples(codes, full, toward, sampled.take_along_dim(toward[:, None], 2))
    details = DETAILS if table.query else 0
    return _fit(
        table, _lookup_of_read(model), examples, base[:classes], table.config.shap_steps, details
    )


def _fit(
    table: TrainingTable,
    lookup: Lookup,
    examples: Examples,
    base: Tensor,
    usual_steps: int,
    details: int = 0,
) -> EffectNetwork:
    codes, predictions, toward, sampled, masks = examples
    totals = predictions.gather(1, toward) - base[toward]
    scale = max(float(totals[:, 0].square().mean().sqrt()), MIN_SCALE)
    network = EffectNetwork(lookup, table.resampled_codes[:STATISTICS_ROWS], base, scale, details)
    steps = usual_steps * table.effort * toward.shape[1] ** 0.5
    rate, decay = table.config.learning_rate, table.config.predictor_decay
    optimizer = OneCycleAdamW(network.parameters(), int(steps), rate, decay)
    for _ in optimizer:
        rows = torch.randint(len(codes), (BATCH_SIZE,))
        # The minimum of two draws, so that likelier classes are trained on more often.
        which = torch.randint(toward.shape[1], (2, BATCH_SIZE)).amin(0)
        mask = None if masks is None else masks[rows]
        effects = network(codes[rows], predictions[rows], toward[rows, which], mask) / scale
        error = (effects - sampled[rows, :, which] / scale).square().sum(1)
        error += EFFICIENCY_WEIGHT * (effects.sum(1) - totals[rows, which] / scale).square()
        optimizer.step((error / (effects.detach().abs().sum(1) + LOSS_OFFSET)).mean())
    return network


def _lookup_of_read(model: FullModel) -> Lookup:
    """The baseline's embedding, and an untrained one for columns that it does not read."""
    known = model.baseline.embedding
    assert isinstance(known, Lookup)
    if known.used.equal(model.read):
        return known
    lookup = Embedding(model.table.columns, model.read, known.channels - 2, detailed=True).frozen()
    ours, theirs = (
        torch.isin(one.used, other.used)[one.digits.owners].repeat_interleave(one.digits.sizes)
        for one, other in [(lookup, known), (known, lookup)]
    )
    lookup.vectors[ours] = known.vectors[theirs]
    return lookup


def _training_classes(masked: Tensor, classes: int) -> Tensor:
    if classes <= 2:
        return torch.zeros(len(masked), 1, dtype=torch.long)
    return torch.multinomial(masked + MIN_CLASS_WEIGHT / classes, min(classes, CLASSES_PER_ROW))


@torch.no_grad()
def _masks(table: TrainingTable, target: Target, trained: Trained, codes: Tensor) -> Tensor:
    """The selector's masks, extended as `until_agreed` does, with some perturbed at random."""
    outcome, columns = table.outcome, len(trained.predictor.used)

    def predict(inputs: Inputs, rows: Indices, masks: Mask) -> Floats:
        some, shown = torch.from_numpy(inputs[rows]), torch.from_numpy(masks).float()
        return outcome.distribution(trained.predictor.outputs(some, shown)).numpy()

    probabilities = torch.cat([trained.selector(part) for part in codes.split(8192)]).numpy()
    selected, inputs = probabilities > 0.5, codes.numpy()
    usual = int(np.quantile(selected.sum(1), 0.9))
    masked = predict(inputs, np.arange(len(codes)), selected)
    full = outcome.distribution(trained.baseline.outputs(codes)).numpy()
    budget = usual + MAX_ADDED
    state = inputs, probabilities, selected, masked, full, full
    extend_greedily(Search(target, predict, np.ones(columns, dtype=bool), budget, *state))

    masks = torch.from_numpy(selected).float()
    others = masks[::RANDOM_EVERY]
    hidden, added = torch.rand(2, len(others), 1) ** 2
    others.copy_(torch.bernoulli(torch.where(others > 0, 1 - hidden, added)))
    return masks
