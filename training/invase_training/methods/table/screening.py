"""Feature screening: which columns the served networks read."""

import torch
from torch import Tensor

from invase_training.core.progress import say
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import Teacher

# Up to this many columns all are kept, so that any of them can be tried with `keep`.
NARROW = 32
MAX_USED = 128
# A wider table is screened by permutation importance under the teacher, on this many rows. The
# least important columns are dropped, up to this fraction of the information in total.
SCREENED_ROWS, LEFT_OUT_SHARE = 400, 0.01


def screen(table: TrainingTable, teacher: Teacher) -> Tensor:
    # A column that the user model ignores must not become a proxy for one that it reads.
    offered = sorted(teacher.columns()) if table.query else table.all_columns.tolist()
    if 0 < len(offered) <= NARROW:
        return torch.tensor(offered)
    outcome, codes = table.outcome, table.resampled_codes[:SCREENED_ROWS]
    reference = outcome.with_noise_floor(outcome.output_for(teacher(codes)))
    importances = torch.zeros(len(table.columns))
    for column in sorted(teacher.columns()):
        # Importance sampling: rare values are oversampled, so that a decisive one is not missed.
        seen, counts = table.seen_codes(column)
        resampled = codes.clone()
        drawn = torch.multinomial(counts.sqrt(), len(codes), replacement=True)
        resampled[:, column] = seen[drawn]
        perturbed = outcome.distribution(
            outcome.with_noise_floor(outcome.output_for(teacher(resampled)))
        )
        weights = counts[drawn].sqrt()
        importances[column] = (
            outcome.divergence(perturbed, reference).clamp_min(0) @ weights / weights.sum()
        )
    information = outcome.divergence(outcome.distribution(reference), table.prior).mean()
    needed = importances.sort().values.cumsum(0) > LEFT_OUT_SHARE * information.clamp_min(0)
    count = int(needed.sum().clamp(1, MAX_USED))
    say(f"Screening kept {count} of {len(importances)} columns")
    return importances.topk(count).indices.sort().values
