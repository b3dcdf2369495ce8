"""How much the teacher depends on each column, and so which columns the networks read."""

import torch
from torch import Tensor

from invase_training.core.progress import say
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import Screened, Teacher

# Each column takes this many other values in each row. The rows are as many as the budget of
# predictions allows, within the range.
REPLACEMENTS, PREDICTIONS, ROWS_RANGE = 6, 60_000, (70, 400)
# A change in the prediction of less than this share of the information counts as none.
NEGLIGIBLE_SHARE = 0.002


def screen(table: TrainingTable, teacher: Teacher) -> Screened:
    """A column that the teacher ignores is left out, or it could become a proxy for another."""
    config, outcome = table.config, table.outcome
    offered = torch.tensor(sorted(teacher.columns()) or [0])
    fewest, most = ROWS_RANGE
    codes = table.resampled_codes[
        : min(most, max(fewest, PREDICTIONS // REPLACEMENTS // len(offered)))
    ]
    reference = outcome.floored(teacher(codes))
    changes = [_changes(table, teacher, codes, reference, column) for column in offered.tolist()]
    shares = torch.stack(changes, 1) / table.information(reference)
    importance, kept = shares.mean(0), torch.arange(len(offered))
    if len(offered) > config.screen_above:
        count = int((importance.sort().values.cumsum(0) > config.screened_share).sum())
        kept = importance.topk(min(max(count, 1), config.max_columns)).indices.sort().values
    if len(kept) < len(table.columns):
        say(f"Screening kept {len(kept)} of {len(table.columns)} columns")
    coverage = (shares / (shares + NEGLIGIBLE_SHARE)).mean(0)
    return Screened(offered[kept], importance[kept] + NEGLIGIBLE_SHARE / 100, coverage[kept])


def _changes(
    table: TrainingTable, teacher: Teacher, codes: Tensor, reference: Tensor, column: int
) -> Tensor:
    """Each row's mean divergence when its value is replaced. No random numbers are drawn.

    Replacements are evenly spaced quantiles, and each row gets some from across the range. Rare
    values are oversampled and weighted down, so that a decisive one is not missed.
    """
    seen, counts = table.seen_codes(column)
    replaced, weights = codes.repeat(REPLACEMENTS, 1), counts.sqrt()
    ends = weights.cumsum(0)
    drawn = torch.searchsorted(ends, ends[-1] * (torch.arange(len(replaced)) + 0.5) / len(replaced))
    replaced[:, column] = seen[drawn]
    output = table.outcome.output_for(table.outcome.floored(teacher(replaced)))
    changes = table.outcome.divergence(reference.repeat(REPLACEMENTS, 1), output).clamp_min(0)
    return (changes * weights[drawn] / weights[drawn].mean()).view(REPLACEMENTS, -1).mean(0)
