"""Partial dependence on each part of a date, so that a reason can name the part that mattered."""

import torch
from torch import Tensor

from invase_service.bundle.manifest import Feature
from invase_service.modalities.table.encoding import FIRST_VALUE, MISSING, code_count, digit_sizes
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork

# Each value of each part is tried in this many rows.
ROWS = 128


def with_date_part_effects(
    feature: Feature, index: int, baseline: ColumnNetwork, outcome: Outcome, codes: Tensor
) -> Feature:
    """Adds the effects to a date feature. `index` is its column in `codes`."""
    if not feature.rhythms:
        return feature
    codes = codes[(codes[:, index] % code_count(feature) != MISSING).nonzero()[:ROWS, 0]]
    effects, stride = {}, 1
    for part, size in zip(["time", *feature.rhythms], digit_sizes(feature), strict=False):
        digits = codes[:, index] // stride % size
        tried = codes.repeat(size - FIRST_VALUE, 1, 1)
        tried[..., index] += (torch.arange(FIRST_VALUE, size)[:, None] - digits) * stride
        predicted = outcome.distribution(baseline.outputs(tried.flatten(0, 1)))
        means = predicted.unflatten(0, tried.shape[:2]).mean(1)
        changes = (means - means[digits - FIRST_VALUE].mean(0)).abs()
        # In regression the second output is the standard deviation, which reasons do not explain.
        sizes = changes[:, 0] if changes.shape[1] == 2 else changes.amax(1)
        effects[part] = [round(effect, 4) for effect in sizes.tolist()]
        stride *= size
    return feature.model_copy(update={"pulls": effects})
