"""Teaching an `EffectNetwork` sampled Shapley values, on selections like those that are served."""

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.until_agreed import Search, extend_greedily
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.distillation import augmented_rows
from invase_training.methods.table.effects.network import EffectNetwork
from invase_training.methods.table.effects.sampling import ShapleySampler
from invase_training.methods.table.interfaces import Trained
from invase_training.nn.optimization import Descent
from invase_training.nn.tabular.embedding import Lookup

# Many rows with a rough estimate each teach more than a few exact ones. Half of them are made up.
ROWS, FEWEST_ROWS, WALKS = 18_000, 1500, 8
STEPS, BATCH, RATE, DECAY = 900, 256, 1e-2, 0.05
# Of many classes, each row teaches this many, its likeliest first. The rarest keep this weight.
CLASSES_A_ROW, LEAST_CHANCE = 4, 0.02
# Of every so many selections, one is drawn at random, for callers who set a threshold or a budget.
RANDOM_EVERY = 8
# Rows that need more features than this beyond a large selection are few, and slow to extend.
MOST_ADDED = 3
# Errors count relative to a row's effects, plus this share of a usual prediction's distance.
SMALL_EFFECTS = 0.3
# The effects' sum is known exactly, so it is taught too, with this weight.
SUM_WEIGHT = 0.5
# Where predictions barely vary, their spread is no unit to measure by.
LEAST_SCALE = 0.01
STATISTICS_ROWS = 5000


def fit_effects(
    problem: TrainingTable, target: Target, trained: Trained, base: Tensor
) -> EffectNetwork:
    outcome, predictor, lookup = problem.outcome, trained.predictor, trained.predictor.embedding
    assert isinstance(lookup, Lookup)
    count = max(FEWEST_ROWS, int(ROWS * min(problem.effort, 4)))
    real = problem.codes[problem.draw(count // 2)]
    codes = torch.cat([real, augmented_rows(problem, predictor.used, problem.cases, count // 2)])
    masks = _masks(problem, target, trained, codes)
    masked = outcome.distribution(predictor.outputs(codes, masks))
    toward = _taught_classes(masked, len(base))
    sampled = ShapleySampler(predictor, outcome, problem.cases).effects(codes, masks, toward, WALKS)
    totals = masked.gather(1, toward) - base[toward]

    scale = max(float(totals[:, 0].square().mean().sqrt()), LEAST_SCALE)
    network = EffectNetwork(lookup, problem.cases[:STATISTICS_ROWS], base, scale)
    steps = STEPS * problem.effort * toward.shape[1] ** 0.5
    descent = Descent(network.parameters(), int(steps), RATE, DECAY)
    for _ in descent:
        rows = torch.randint(len(codes), (BATCH,))
        # The lesser of two draws, so that the likelier classes are taught more.
        which = torch.randint(toward.shape[1], (2, BATCH)).amin(0)
        effects = network(codes[rows], masks[rows], masked[rows], toward[rows, which]) / scale
        error = (effects - sampled[rows, :, which] / scale).square().sum(1)
        error += SUM_WEIGHT * (effects.sum(1) - totals[rows, which] / scale).square()
        descent.step((error / (effects.detach().abs().sum(1) + SMALL_EFFECTS)).mean())
    return network


def _taught_classes(masked: Tensor, classes: int) -> Tensor:
    if classes <= 2:
        return torch.zeros(len(masked), 1, dtype=torch.long)
    return torch.multinomial(masked + LEAST_CHANCE / classes, min(classes, CLASSES_A_ROW))


@torch.no_grad()
def _masks(problem: TrainingTable, target: Target, trained: Trained, codes: Tensor) -> Tensor:
    """The selector's own, extended as `until_agreed` does, and some random ones."""
    outcome, columns = problem.outcome, len(trained.predictor.used)

    def predict(inputs: Inputs, rows: Indices, masks: Mask) -> Floats:
        some, shown = torch.from_numpy(inputs[rows]), torch.from_numpy(masks).float()
        return outcome.distribution(trained.predictor.outputs(some, shown)).numpy()

    chances = torch.cat([trained.selector(part) for part in codes.split(8192)]).numpy()
    selected, inputs = chances > 0.5, codes.numpy()
    usual = int(np.quantile(selected.sum(1), 0.9))
    masked = predict(inputs, np.arange(len(codes)), selected)
    full = outcome.distribution(trained.baseline.outputs(codes)).numpy()
    budget = usual + MOST_ADDED
    state = inputs, chances, selected, masked, full, full
    extend_greedily(Search(target, predict, np.ones(columns, dtype=bool), budget, *state))

    masks = torch.from_numpy(selected).float()
    others = masks[::RANDOM_EVERY]
    hidden, added = torch.rand(2, len(others), 1) ** 2
    others.copy_(torch.bernoulli(torch.where(others > 0, 1 - hidden, added)))
    return masks
