"""Which columns the served networks read."""

import torch
from torch import Tensor

from invase_training.core.progress import say
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import Teacher

# Up to this many columns all are kept, so that any of them can be tried with `keep`.
NARROW = 32
MAX_USED = 128
# In a wider table each column is redrawn in so many rows, to see how far the teacher moves. Those
# that move it least are left out, until together they come to this share of the information.
SCREENED_ROWS, LEFT_OUT_SHARE = 400, 0.01


def screen(problem: TrainingTable, teacher: Teacher) -> Tensor:
    # A column that a caller's model ignores must not stand in for one that it reads.
    offered = sorted(teacher.columns()) if problem.ask else problem.all_columns.tolist()
    if 0 < len(offered) <= NARROW:
        return torch.tensor(offered)
    outcome, codes = problem.outcome, problem.cases[:SCREENED_ROWS]
    reference = outcome.coarsened(outcome.output_for(teacher(codes)))
    moves = torch.zeros(len(problem.columns))
    for column in sorted(teacher.columns()):
        # Rare values are drawn more often and weighted less, so that a decisive one is not missed.
        seen, counts = problem.seen_codes(column)
        redrawn = codes.clone()
        drawn = torch.multinomial(counts.sqrt(), len(codes), replacement=True)
        redrawn[:, column] = seen[drawn]
        moved = outcome.distribution(outcome.coarsened(outcome.output_for(teacher(redrawn))))
        weights = counts[drawn].sqrt()
        moves[column] = outcome.divergence(moved, reference).clamp_min(0) @ weights / weights.sum()
    information = outcome.divergence(outcome.distribution(reference), problem.prior).mean()
    needed = moves.sort().values.cumsum(0) > LEFT_OUT_SHARE * information.clamp_min(0)
    count = int(needed.sum().clamp(1, MAX_USED))
    say(f"Screening kept {count} of {len(moves)} columns")
    return moves.topk(count).indices.sort().values
