"""How far each part of a date moves the prediction, so that a reason can name the one that did."""

import torch
from torch import Tensor

from invase_service.bundle.manifest import Feature
from invase_service.modalities.table.encoding import FIRST_VALUE, MISSING, code_count, digit_sizes
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.gated import ColumnNetwork

# Each value of each part is tried in this many rows.
ROWS = 128


def with_date_part_effects(
    feature: Feature, place: int, baseline: ColumnNetwork, outcome: Outcome, codes: Tensor
) -> Feature:
    """`place` is the feature's column in `codes`."""
    if not feature.rhythms:
        return feature
    codes = codes[(codes[:, place] % code_count(feature) != MISSING).nonzero()[:ROWS, 0]]
    pulls, stride = {}, 1
    for part, size in zip(["time", *feature.rhythms], digit_sizes(feature), strict=False):
        own = codes[:, place] // stride % size
        tried = codes.repeat(size - FIRST_VALUE, 1, 1)
        tried[..., place] += (torch.arange(FIRST_VALUE, size)[:, None] - own) * stride
        said = outcome.distribution(baseline.outputs(tried.flatten(0, 1)))
        means = said.unflatten(0, tried.shape[:2]).mean(1)
        moves = (means - means[own - FIRST_VALUE].mean(0)).abs()
        # A number's second output is its spread, of which a reason does not speak.
        sizes = moves[:, 0] if moves.shape[1] == 2 else moves.amax(1)
        pulls[part] = [round(pull, 4) for pull in sizes.tolist()]
        stride *= size
    return feature.model_copy(update={"pulls": pulls})
