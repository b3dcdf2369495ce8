"""Simple functions of columns and of the target, for the score tests that screen a table."""

import torch
from torch import Tensor

from invase_service.modalities.table.encoding import FIRST_VALUE, MISSING
from invase_training.data.encoded_table import TrainingTable
from invase_training.nn.outcomes import Gaussian
from invase_training.nn.tabular.embedding import Column

# How many shapes `shape_table` gives.
SHAPES = 4
# Steps lie between this many quantiles. More fit a threshold better, but give chance more tries.
STEPS = 16
# Each class that is tested costs a regression, so only the commonest are.
MAX_DIRECTIONS = 4
# Standardised ranks span about 3.5, so this makes one and a half waves: unlike a slope or a bowl.
WAVE_FREQUENCY = 2.7


def target_directions(problem: TrainingTable, rows: Tensor) -> Tensor:
    """The target, or the chances of the classes commonest in `rows`: [directions, all rows]."""
    targets = problem.targets
    if isinstance(problem.outcome, Gaussian) or problem.outcome.width == 2:
        targets = targets[:, :1]
    else:
        targets = targets[:, targets[rows].sum(0).argsort(descending=True)[:MAX_DIRECTIONS]]
    return targets.T


def shape_table(column: Column) -> Tensor:
    """For each code: a slope, a bowl, a wave and a gap; or marks of the commonest categories."""
    codes = torch.arange(len(column.counts))
    if column.centres is None:
        commonest = column.counts.argsort(descending=True, stable=True)
        shapes = [codes == commonest[min(rank, len(commonest) - 1)] for rank in range(SHAPES)]
    else:
        score, rank, _ = column.scales()
        shapes = [score, score.square(), (WAVE_FREQUENCY * rank).sin(), codes == MISSING]
    return _standardised(column, torch.stack([shape.float() for shape in shapes], 1))


def fine_shape_table(column: Column) -> Tensor:
    """Those shapes, then curves of the raw value and steps at quantiles; or more categories."""
    codes = torch.arange(len(column.counts))[:, None]
    if column.centres is None:
        more = (codes == column.counts.argsort(descending=True, stable=True)[SHAPES:STEPS]).float()
    else:
        _, _, value = column.scales()
        curves = [
            value,
            value.square(),
            value.abs(),
            value.relu().square(),
            (-value).relu().square(),
        ]
        more = torch.column_stack([*curves, steps(column)])
    return torch.cat([shape_table(column), _standardised(column, more)], 1)


def steps(column: Column) -> Tensor:
    """For each code of an ordered column, whether it lies above each of some quantiles."""
    below = column.counts[FIRST_VALUE:].cumsum(0)
    cuts = torch.searchsorted(below, below[-1] * torch.arange(1, STEPS) / STEPS).unique()
    return torch.arange(len(column.counts))[:, None].gt(cuts + FIRST_VALUE)


def column_shapes(column: Column, codes: Tensor) -> Tensor:
    """The shapes of these rows, standardised among them."""
    shapes = shape_table(column)[codes]
    return (shapes - shapes.mean(0)) / shapes.std(0).clamp_min(1e-3)


def _standardised(column: Column, table: Tensor) -> Tensor:
    shares = column.counts / column.counts.sum()
    centred = table - shares @ table
    spread = (shares @ centred.square()).sqrt()
    return torch.where(spread > 1e-4, centred / spread, 0)
