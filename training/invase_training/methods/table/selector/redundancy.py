"""Breaking ties between redundant columns consistently, so that the choice is stable over seeds."""

import torch
from torch import Tensor

from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.summed import SummedNetwork

# Two columns are redundant if the predictions from each alone correlate this strongly.
MIN_CORRELATION = 0.85
# The earlier column is preferred, unless the other's predictions have this many times the variance.
VARIANCE_RATIO = 1.15
# The other is selected only where its log gain is this much higher.
REDUNDANCY_PENALTY = 0.5
ROWS = 1000


def redundancy_penalties(predictor: SummedNetwork, outcome: Outcome, codes: Tensor) -> Tensor:
    """What to subtract from each column's log gain."""
    terms = predictor.terms(predictor.indices(codes[:ROWS]))
    marginal = outcome.distribution(predictor.outputs(terms))
    centred = (marginal - marginal.mean(0)).transpose(0, 1).flatten(1)
    variances = centred.square().sum(1)
    redundant = (torch.atleast_2d(torch.corrcoef(centred)) > MIN_CORRELATION).triu(1)
    later_wins = variances > VARIANCE_RATIO * variances[:, None]
    is_lesser: Tensor = (redundant & later_wins).any(1) | (redundant & ~later_wins).any(0)
    return REDUNDANCY_PENALTY * is_lesser
