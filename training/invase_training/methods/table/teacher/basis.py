"""Basis functions of columns and of the target, for the score tests that screen a table."""

import torch
from torch import Tensor

from invase_service.modalities.table.encoding import FIRST_VALUE, MISSING
from invase_training.data.encoded_table import TrainingTable
from invase_training.nn.outcomes import Gaussian
from invase_training.nn.tabular.embedding import Column

# How many basis functions `coarse_basis` gives.
BASIS_SIZE = 4
# Step functions lie between this many quantiles. More locate a threshold better, but add tests.
STEPS = 16
# Each class that is tested costs a regression, so only the commonest are.
MAX_DIRECTIONS = 4
# Standardised ranks span about 3.5, so this gives 1.5 periods: distinct from a line or parabola.
WAVE_FREQUENCY = 2.7


def target_directions(table: TrainingTable, rows: Tensor) -> Tensor:
    """The target, or the commonest classes' probabilities in `rows`: [directions, all rows]."""
    targets = table.targets
    if isinstance(table.outcome, Gaussian) or table.outcome.width == 2:
        targets = targets[:, :1]
    else:
        targets = targets[:, targets[rows].sum(0).argsort(descending=True)[:MAX_DIRECTIONS]]
    return targets.T


def coarse_basis(column: Column) -> Tensor:
    """For each code: linear, quadratic, sine and missing-value terms, or one-hot top categories."""
    codes = torch.arange(len(column.counts))
    if column.centres is None:
        commonest = column.counts.argsort(descending=True, stable=True)
        basis = [codes == commonest[min(rank, len(commonest) - 1)] for rank in range(BASIS_SIZE)]
    else:
        score, rank, _ = column.scales()
        basis = [score, score.square(), (WAVE_FREQUENCY * rank).sin(), codes == MISSING]
    return _standardised(column, torch.stack([function.float() for function in basis], 1))


def fine_basis(column: Column) -> Tensor:
    """The coarse basis, then curves of the raw value and quantile steps, or more categories."""
    codes = torch.arange(len(column.counts))[:, None]
    if column.centres is None:
        more = (
            codes == column.counts.argsort(descending=True, stable=True)[BASIS_SIZE:STEPS]
        ).float()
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
    return torch.cat([coarse_basis(column), _standardised(column, more)], 1)


def steps(column: Column) -> Tensor:
    """For each code of an ordered column, whether it lies above each of some quantiles."""
    below = column.counts[FIRST_VALUE:].cumsum(0)
    cuts = torch.searchsorted(below, below[-1] * torch.arange(1, STEPS) / STEPS).unique()
    return torch.arange(len(column.counts))[:, None].gt(cuts + FIRST_VALUE)


def standardised_basis(column: Column, codes: Tensor) -> Tensor:
    """The coarse basis of these rows, standardised among them."""
    basis = coarse_basis(column)[codes]
    return (basis - basis.mean(0)) / basis.std(0).clamp_min(1e-3)


def _standardised(column: Column, values: Tensor) -> Tensor:
    shares = column.counts / column.counts.sum()
    centred = values - shares @ values
    std = (shares @ centred.square()).sqrt()
    return torch.where(std > 1e-4, centred / std, 0)
