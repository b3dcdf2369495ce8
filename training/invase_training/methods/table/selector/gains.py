"""Teaching a `StepSelector` what each feature gains, at the steps that its own play reaches."""

import torch
from torch import Tensor

from invase_training.methods.table.selector.steps import StepSelector
from invase_training.nn.optimization import Descent, draw
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.summed import SummedNetwork

# The selector plays and learns in turns, each on this many rows' steps, and remembers them all.
ROWS_A_TURN, STATES_A_ROW = 3000, 4
# The strong decay keeps the gains smooth, so that two seeds stop at the same steps.
BATCH, RATE, DECAY = 256, 1e-2, 0.4
# Half of a pair gains nothing alone. It is credited with this share of what it gains as the last
# feature to be shown, since two features are paid for.
PAIR_SHARE = 0.5
# Play is blurred by this much noise in the log gains, so that near misses are learnt too.
EXPLORATION = 0.7
# How often play takes a proposed switch early.
HEEDED_SHARE = 0.7
# It goes on down to this share of the unit of information, a little past any likely penalty.
LOWEST_PRICE = 0.001
# Gains under this share of that unit are all the same to it.
LEAST_GAIN = 1e-5
# With less effort it would select at random. With more it learns longer, but on no more rows.
LEAST_EFFORT, MOST_ROWS_EFFORT = 0.25, 4


class Coach:
    """Holds a selector, and all the states that it has played through."""

    def __init__(
        self, predictor: SummedNetwork, outcome: Outcome, codes: Tensor, unit: float, effort: float
    ) -> None:
        self._predictor, self._outcome, self._codes, self._unit = predictor, outcome, codes, unit
        self._effort = max(effort, LEAST_EFFORT)
        self._memory: list[tuple[Tensor, Tensor, Tensor]] = []
        self.sample, self.last_gains = self._draw()
        first = gains(predictor, outcome, self.sample, 0 * self.last_gains)
        usual = torch.stack([first.mean(0), self.last_gains.mean(0)]) + LEAST_GAIN * unit
        self.selector = StepSelector(predictor.lookup, usual.log())

    def turn(self, steps: int) -> None:
        """Each row is played with only some of the switches, so that any can be dropped."""
        some, last = self._draw() if self._memory else (self.sample, self.last_gains)
        kept = (torch.rand(last.shape) < HEEDED_SHARE).float()
        rows, masks = _states(self.selector, some, LOWEST_PRICE * self._unit, kept)
        now = gains(self._predictor, self._outcome, some[rows], masks)
        targets = torch.stack([now, last[rows]], 1) / self._unit + LEAST_GAIN
        self._memory.append((self.selector.lookup.places(some)[rows], masks, targets))
        places, masks, targets = map(torch.cat, zip(*self._memory, strict=True))
        _learn(self.selector, places, masks, targets, self._unit, int(steps * self._effort))

    def _draw(self) -> tuple[Tensor, Tensor]:
        """A turn's rows, and each feature's share of what it gains as the last to be shown."""
        some = draw(self._codes, int(ROWS_A_TURN * min(self._effort, MOST_ROWS_EFFORT)))
        everything = torch.ones(len(some), len(self._predictor.lookup.used))
        return some, PAIR_SHARE * gains(self._predictor, self._outcome, some, everything)


@torch.no_grad()
def gains(predictor: SummedNetwork, outcome: Outcome, codes: Tensor, masks: Tensor) -> Tensor:
    """[rows, used columns]: what showing each hidden feature gains, or hiding a shown one loses.

    The KL from the better informed prediction to the other has the same mean as the fall in KL from
    the baseline, and far less noise.
    """
    found = []
    at_once = max(1, predictor.AT_ONCE // masks.shape[1])
    for some, shown in zip(codes.split(at_once), masks[..., None].split(at_once), strict=True):
        terms = predictor.terms(predictor.places(some))
        total = (terms * shown).sum(1, keepdim=True)
        outputs = predictor.outputs(torch.cat([total, total + terms * (1 - 2 * shown)], 1))
        outputs = outcome.coarsened(outputs)
        more = torch.where(shown > 0, outputs[:, :1], outputs[:, 1:])
        less = torch.where(shown > 0, outputs[:, 1:], outputs[:, :1])
        found.append(outcome.divergence(outcome.distribution(more), less).clamp_min(0))
    return torch.cat(found)


@torch.no_grad()
def _states(
    selector: StepSelector, codes: Tensor, price: float, switches: Tensor
) -> tuple[Tensor, Tensor]:
    """Rows, and masks that play passes through on them. Each row heeds its own `switches`."""
    vectors, steps = selector.lookup(codes), torch.full((len(codes), selector.columns), torch.inf)
    rows, blur = torch.arange(len(codes)), EXPLORATION * torch.randn(steps.shape)
    precedence = selector.precedence * switches
    for step in range(selector.columns):
        shown = steps[rows].isfinite()
        alone, ahead = selector.log_gains(vectors[rows], shown.float()).unbind(1)
        worth = (alone.maximum(ahead) + blur[rows]).masked_fill(shown, -torch.inf)
        early = precedence[rows] * (ahead.exp() > selector.penalty)
        choice = (worth - selector.handicaps + early).argmax(1)
        steps[rows, choice] = step
        rows = rows[worth.amax(1).exp() > price]
    rows = torch.arange(len(codes)).repeat(STATES_A_ROW)
    lengths = steps.isfinite().sum(1, keepdim=True).clamp(max=selector.columns - 1)[rows]
    return rows, (steps[rows] < (torch.rand(len(rows), 1) * (lengths + 1)).floor()).float()


def _learn(
    selector: StepSelector, places: Tensor, masks: Tensor, targets: Tensor, unit: float, steps: int
) -> None:
    """Both losses are least at the mean gain.

    Poisson's is quick to learn a large gain that is rare. Tweedie's is careful with small gains,
    which is what tells a faint feature from one that belongs to another rule.
    """
    descent = Descent(selector.parameters(), steps, RATE, DECAY)
    log_unit = torch.tensor(unit).log()
    for _ in descent:
        rows = torch.randint(len(places), (BATCH,))
        said = selector.log_gains(selector.lookup.at(places[rows]), masks[rows]) - log_unit
        (alone, ahead), true = said.unbind(1), targets[rows]
        loss = (
            alone.exp() - true[:, 0] * alone + (ahead / 2).exp() + true[:, 1] * (-ahead / 2).exp()
        )
        descent.step((loss * (1 - masks[rows])).sum(1).mean())
