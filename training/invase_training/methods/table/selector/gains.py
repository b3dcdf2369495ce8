"""Training a `StepSelector` to predict information gains, on states from its own rollouts."""

import torch
from torch import Tensor

from invase_training.methods.table.selector.steps import StepSelector
from invase_training.nn.optimization import OneCycleAdamW, draw
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.summed import SummedNetwork

# Rollouts and fitting alternate, as in DAgger. Each round adds this many rows' states to a buffer.
ROWS_PER_ROUND, STATES_PER_ROW = 3000, 4
# Strong weight decay keeps the gains smooth, so that two seeds stop at the same steps.
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 256, 1e-2, 0.4
# A feature in an interaction gains nothing alone. It is credited with this fraction of its
# leave-one-out gain, since the penalty is paid for two features.
INTERACTION_SHARE = 0.5
# The standard deviation of noise on the log gains in rollouts, so that nearby states are covered.
EXPLORATION_NOISE = 0.7
# The probability that a rollout gives a proposed switch its precedence.
SWITCH_PROBABILITY = 0.7
# Rollouts stop at this fraction of the information unit, a little below any likely penalty.
MIN_PENALTY = 0.001
# A floor on gains, as a fraction of that unit.
MIN_GAIN = 1e-5
# Below the first effort it would select at random. Above the second, only the steps increase.
MIN_EFFORT, MAX_ROWS_EFFORT = 0.25, 4


class SelectorTrainer:
    """Holds a selector and a replay buffer of every state that its rollouts have visited."""

    def __init__(
        self, predictor: SummedNetwork, outcome: Outcome, codes: Tensor, unit: float, effort: float
    ) -> None:
        self._predictor, self._outcome, self._codes, self._unit = predictor, outcome, codes, unit
        self._effort = max(effort, MIN_EFFORT)
        self._buffer: list[tuple[Tensor, Tensor, Tensor]] = []
        self.sample, self.leave_one_out_gains = self._draw()
        first = gains(predictor, outcome, self.sample, 0 * self.leave_one_out_gains)
        usual = torch.stack([first.mean(0), self.leave_one_out_gains.mean(0)]) + MIN_GAIN * unit
        self.selector = StepSelector(predictor.lookup, usual.log())

    def train_round(self, steps: int) -> None:
        """Rolls out and refits. Switches are enabled at random, so any can be dropped later."""
        batch, last = self._draw() if self._buffer else (self.sample, self.leave_one_out_gains)
        kept = (torch.rand(last.shape) < SWITCH_PROBABILITY).float()
        rows, masks = _rollout_states(self.selector, batch, MIN_PENALTY * self._unit, kept)
        now = gains(self._predictor, self._outcome, batch[rows], masks)
        targets = torch.stack([now, last[rows]], 1) / self._unit + MIN_GAIN
        self._buffer.append((self.selector.lookup.indices(batch)[rows], masks, targets))
        indices, masks, targets = map(torch.cat, zip(*self._buffer, strict=True))
        _fit_gains(self.selector, indices, masks, targets, self._unit, int(steps * self._effort))

    def _draw(self) -> tuple[Tensor, Tensor]:
        """A round's rows, and each feature's share of its leave-one-out gain."""
        batch = draw(self._codes, int(ROWS_PER_ROUND * min(self._effort, MAX_ROWS_EFFORT)))
        everything = torch.ones(len(batch), len(self._predictor.lookup.used))
        return batch, INTERACTION_SHARE * gains(self._predictor, self._outcome, batch, everything)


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


@torch.no_grad()
def _rollout_states(
    selector: StepSelector, codes: Tensor, penalty: float, switches: Tensor
) -> tuple[Tensor, Tensor]:
    """Rows, and masks sampled from their rollouts. `switches` marks those enabled in each row."""
    vectors, steps = selector.lookup(codes), torch.full((len(codes), selector.columns), torch.inf)
    rows, noise = torch.arange(len(codes)), EXPLORATION_NOISE * torch.randn(steps.shape)
    precedence = selector.precedence * switches
    for step in range(selector.columns):
        shown = steps[rows].isfinite()
        marginal, joint = selector.log_gains(vectors[rows], shown.float()).unbind(1)
        score = (marginal.maximum(joint) + noise[rows]).masked_fill(shown, -torch.inf)
        early = precedence[rows] * (joint.exp() > selector.penalty)
        choice = (score - selector.redundancy_penalties + early).argmax(1)
        steps[rows, choice] = step
        rows = rows[score.amax(1).exp() > penalty]
    rows = torch.arange(len(codes)).repeat(STATES_PER_ROW)
    lengths = steps.isfinite().sum(1, keepdim=True).clamp(max=selector.columns - 1)[rows]
    return rows, (steps[rows] < (torch.rand(len(rows), 1) * (lengths + 1)).floor()).float()


def _fit_gains(
    selector: StepSelector, indices: Tensor, masks: Tensor, targets: Tensor, unit: float, steps: int
) -> None:
    """Regresses on the gains with two losses that are both minimised at the mean.

    The Poisson loss quickly learns a large, rare gain. The Tweedie loss is more accurate on small
    gains, which separates a weak feature from one that is irrelevant in this row.
    """
    optimizer = OneCycleAdamW(selector.parameters(), steps, LEARNING_RATE, WEIGHT_DECAY)
    log_unit = torch.tensor(unit).log()
    for _ in optimizer:
        rows = torch.randint(len(indices), (BATCH_SIZE,))
        predicted = selector.log_gains(selector.lookup.at(indices[rows]), masks[rows]) - log_unit
        (marginal, joint), true = predicted.unbind(1), targets[rows]
        loss = (
            marginal.exp()
            - true[:, 0] * marginal
            + (joint / 2).exp()
            + true[:, 1] * (-joint / 2).exp()
        )
        optimizer.step((loss * (1 - masks[rows])).sum(1).mean())
