"""A caller's own model as the teacher."""

import torch
from torch import Tensor

from invase_training.core.progress import say
from invase_training.data.encoded_table import TrainingTable

ROWS_AT_ONCE = 20_000
# To see whether the model reacts to a column, it is changed in this many rows: fewer in a table
# so wide that the rows of all its columns would pass the second number.
PROBED_ROWS, PROBED_IN_ALL, FEWEST_PROBED = 2000, 100_000, 100
# Less than this is rounding, as when a forest's threads add up their trees in another order.
LEAST_REACTION = 1e-7


class UserModelTeacher:
    """It gets real values, never codes: each code stands for the value in one row that has it."""

    def __init__(self, problem: TrainingTable) -> None:
        assert problem.ask
        self._problem, self._ask = problem, problem.ask
        rows = torch.arange(problem.rows)
        self._sources = []
        for codes in problem.codes.T:
            seen, places = codes.unique(return_inverse=True)
            last = torch.zeros_like(seen).scatter_reduce(0, places, rows, "amax")
            self._sources.append((seen, last))
        say("Finding the columns that the model reacts to")
        self._columns = self._probe()

    def __call__(self, codes: Tensor) -> Tensor:
        columns = zip(self._sources, codes.T.contiguous(), strict=True)
        sources = torch.stack([last[torch.searchsorted(seen, c)] for (seen, last), c in columns], 1)
        explanations = torch.cat([self._ask(part) for part in sources.split(ROWS_AT_ONCE)])
        guess = self._problem.outcome.distribution(self._problem.prior)
        return torch.where(explanations.isfinite().all(1, keepdim=True), explanations, guess)

    def columns(self) -> set[int]:
        return self._columns

    def _probe(self) -> set[int]:
        problem = self._problem
        count = max(FEWEST_PROBED, min(PROBED_ROWS, PROBED_IN_ALL // len(problem.columns)))
        codes = problem.codes[torch.arange(count) % problem.rows]
        before, found = self(codes), set()
        for index in range(len(problem.columns)):
            # Every code is as likely, so that a rare value is tried as well.
            changed, (seen, counts) = codes.clone(), problem.seen_codes(index)
            changed[:, index] = seen[torch.multinomial(counts.sign(), count, replacement=True)]
            if (self(changed) - before).abs().max() > LEAST_REACTION:
                found.add(index)
        return found
