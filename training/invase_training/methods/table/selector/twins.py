"""Settling which of two near-equivalent columns is taken, so that chance does not."""

import torch
from torch import Tensor

from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.summed import SummedNetwork

# Columns are twins if the predictions from each alone correlate this well.
LEAST_CORRELATION = 0.85
# The twin that stands first in the table is preferred, unless the other tells this much more.
CLEAR_LEAD = 1.15
# The other is taken only where it gains this much more, in log gain.
HANDICAP = 0.5
ROWS = 1000


def handicaps(predictor: SummedNetwork, outcome: Outcome, codes: Tensor) -> Tensor:
    """What to take from each column's log gain."""
    terms = predictor.terms(predictor.places(codes[:ROWS]))
    alone = outcome.distribution(predictor.outputs(terms))
    moves = (alone - alone.mean(0)).transpose(0, 1).flatten(1)
    told = moves.square().sum(1)
    twins = (torch.atleast_2d(torch.corrcoef(moves)) > LEAST_CORRELATION).triu(1)
    later_wins = told > CLEAR_LEAD * told[:, None]
    is_lesser: Tensor = (twins & later_wins).any(1) | (twins & ~later_wins).any(0)
    return HANDICAP * is_lesser
