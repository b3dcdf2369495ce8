"""Training a `StepSelector` to predict gains, on states from its own rollouts, as in DAgger."""

import math

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import SelectorData
from invase_training.methods.table.selector.steps import StepSelector
from invase_training.nn.optimization import OneCycleAdamW, draw
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.summed import SummedNetwork

# Rollouts go on to this fraction of the selector's penalty, since a lower one may be chosen.
ROLLOUT_THRESHOLD = 0.05
# A floor on gains, as a share of the information.
MIN_GAIN = 1e-5
# Below the first effort it would select at random. Above the second, only the steps increase.
MIN_EFFORT, MAX_ROWS_EFFORT = 0.25, 4


class SelectorTrainer:
    """Holds a selector and a replay buffer of the states that its rollouts have visited."""

    def __init__(self, table: TrainingTable, data: SelectorData, unit: float) -> None:
        self._config, self._outcome, self._unit = table.config, table.outcome, unit
        self._predictor, self._codes = SummedNetwork(data.predictor), data.codes
        self._effort = max(table.effort, MIN_EFFORT)
        self.rows = int(table.config.round_rows * min(self._effort, MAX_ROWS_EFFORT))
        self._buffer: list[tuple[Tensor, Tensor, Tensor]] = []
        start = (unit * data.screened.importance / 2).log()
        self.selector = StepSelector(self._predictor.lookup, start, table.config.selector_width)

    def train_round(self, priority: Tensor, steps: int, decay: float) -> None:
        """Rolls out with `priority`, which may differ by row, and refits on every state so far."""
        config, selector, batch = self._config, self.selector, draw(self._codes, self.rows)
        rows, masks = self._states(batch, priority)
        now = gains(self._predictor, self._outcome, batch[rows], masks)
        last = gains(self._predictor, self._outcome, batch, torch.ones_like(masks[: len(batch)]))
        targets = now.lerp(last[rows], config.lookahead) / self._unit + MIN_GAIN
        self._buffer.append((selector.lookup.indices(batch)[rows], masks, targets))
        indices, masks, targets = map(torch.cat, zip(*self._buffer, strict=True))
        optimizer = OneCycleAdamW(
            selector.parameters(), int(steps * self._effort), config.learning_rate, decay
        )
        for _ in optimizer:
            rows = torch.randint(len(indices), (config.selector_batch,))
            index, mask, target = (part.index_select(0, rows) for part in (indices, masks, targets))
            log_gains = selector.log_gains(selector.lookup.at(index), mask)
            # The Tweedie loss is least at the mean, as a squared error is, but it is more accurate
            # on small gains. That separates a weak feature from one that is irrelevant in this row.
            root = ((log_gains - math.log(self._unit)) / 2).exp()
            optimizer.step(((root + target / root) * (1 - mask)).sum(1).mean())

    def _states(self, codes: Tensor, priority: Tensor) -> tuple[Tensor, Tensor]:
        """Row numbers, and for each the mask after a random number of steps of its rollout."""
        columns, threshold = self.selector.columns, torch.full((len(codes), 1), ROLLOUT_THRESHOLD)
        noise = self._config.exploration * torch.randn(len(codes), columns)
        probabilities = self.selector.rollout(codes, threshold, priority, noise)
        rows = torch.arange(len(codes)).repeat(self._config.states_per_row)
        lengths = (probabilities > threshold).sum(1, keepdim=True).clamp(max=columns - 1)[rows]
        steps = probabilities.argsort(1, descending=True).argsort(1)[rows]
        return rows, (steps < (torch.rand(len(rows), 1) * (lengths + 1)).floor()).float()


@torch.no_grad()
def gains(predictor: SummedNetwork, outcome: Outcome, codes: Tensor, masks: Tensor) -> Tensor:
    """[rows, used columns]: the gain of showing a hidden feature, or loss of hiding a shown one.

    The KL from the better-informed prediction to the other has the same mean as the reduction in KL
    from the baseline, and far less variance.
    """
    found = []
    chunk_size = max(1, predictor.CHUNK_SIZE // masks.shape[1])
    for batch, shown in zip(
        codes.split(chunk_size), masks[..., None].split(chunk_size), strict=True
    ):
        terms = predictor.terms(predictor.indices(batch))
        total = (terms * shown).sum(1, keepdim=True)
        outputs = predictor.outputs(torch.cat([total, total + terms * (1 - 2 * shown)], 1))
        outputs = outcome.with_noise_floor(outputs)
        more = torch.where(shown > 0, outputs[:, :1], outputs[:, 1:])
        less = torch.where(shown > 0, outputs[:, 1:], outputs[:, :1])
        found.append(outcome.divergence(outcome.distribution(more), less).clamp_min(0))
    return torch.cat(found)
