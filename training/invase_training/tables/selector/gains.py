"""Teaching a `StepSelector` what each feature gains, at the steps that its own play reaches."""

import torch
from torch import Tensor

from invase_training.core.descent import Descent
from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.summed import SummedNetwork
from invase_training.tables.selector.steps import StepSelector

# The selector plays and learns in turns, each on this many rows' steps, and remembers them all.
TURNS, ROWS_A_TURN, STATES_A_ROW = 4, 3000, 4
STEPS_A_TURN, BATCH, RATE = 200, 256, 1e-2
# Half of a pair gains nothing alone. It is credited with this share of what it gains as the last
# feature to be shown, since two features are paid for.
PAIR_SHARE = 0.5
# Play is blurred by this much noise in the log gains, so that near misses are learnt too.
EXPLORATION = 0.7
# It goes on down to this share of the unit of information, a little past any likely penalty.
LOWEST_PRICE = 0.001
# Gains under this share of that unit are all the same to it.
LEAST_GAIN = 1e-5


def fit_gains(
    predictor: SummedNetwork, outcome: Outcome, codes: Tensor, unit: float, effort: float
) -> StepSelector:
    count = int(ROWS_A_TURN * min(max(effort, 0.25), 4))
    selector: StepSelector | None = None
    memory: list[tuple[Tensor, Tensor, Tensor]] = []
    for turn in range(TURNS):
        some = codes[torch.randint(len(codes), (count,))]
        everything = torch.ones(count, len(predictor.lookup.used))
        last = PAIR_SHARE * gains(predictor, outcome, some, everything)
        if selector is None:
            first = gains(predictor, outcome, some, 0 * everything)
            start = (torch.stack([first.mean(0), last.mean(0)]) + LEAST_GAIN * unit).log()
            selector = StepSelector(predictor.lookup, start)
        rows, masks = _states(selector, some, LOWEST_PRICE * unit)
        now = gains(predictor, outcome, some[rows], masks)
        memory.append((some[rows], masks, torch.stack([now, last[rows]], 1) / unit + LEAST_GAIN))
        steps = STEPS_A_TURN * max(effort, 0.25) * (2 if turn == TURNS - 1 else 1)
        _learn(selector, *map(torch.cat, zip(*memory, strict=True)), unit, int(steps))
    assert selector
    return selector


@torch.no_grad()
def gains(predictor: SummedNetwork, outcome: Outcome, codes: Tensor, masks: Tensor) -> Tensor:
    """[rows, used columns]: what showing each hidden feature gains, or hiding a shown one loses.

    The KL from the better informed prediction to the other has the same mean as the fall in KL from
    the baseline, and far less noise.
    """
    found = []
    at_once = max(1, predictor.AT_ONCE // masks.shape[1])
    for some, shown in zip(codes.split(at_once), masks[..., None].split(at_once), strict=True):
        terms = predictor.terms(predictor.lookup.places(some))
        total = (terms * shown).sum(1, keepdim=True)
        outputs = predictor.outputs(torch.cat([total, total + terms * (1 - 2 * shown)], 1))
        outputs = outcome.coarsened(outputs)
        more = torch.where(shown > 0, outputs[:, :1], outputs[:, 1:])
        less = torch.where(shown > 0, outputs[:, 1:], outputs[:, :1])
        found.append(outcome.divergence(outcome.distribution(more), less).clamp_min(0))
    return torch.cat(found)


@torch.no_grad()
def _states(selector: StepSelector, codes: Tensor, price: float) -> tuple[Tensor, Tensor]:
    """Rows, and masks that play passes through on them."""
    vectors, steps = selector.lookup(codes), torch.full((len(codes), selector.columns), torch.inf)
    rows, blur = torch.arange(len(codes)), EXPLORATION * torch.randn(steps.shape)
    for step in range(selector.columns):
        shown = steps[rows].isfinite()
        worth = selector.log_gains(vectors[rows], shown.float()).amax(1) + blur[rows]
        best, choice = worth.masked_fill(shown, -torch.inf).max(1)
        steps[rows, choice] = step
        rows = rows[best.exp() > price]
    rows = torch.arange(len(codes)).repeat(STATES_A_ROW)
    lengths = steps.isfinite().sum(1, keepdim=True).clamp(max=selector.columns - 1)[rows]
    return rows, (steps[rows] < (torch.rand(len(rows), 1) * (lengths + 1)).floor()).float()


def _learn(
    selector: StepSelector, codes: Tensor, masks: Tensor, targets: Tensor, unit: float, steps: int
) -> None:
    """Both losses are least at the mean gain.

    Poisson's is quick to learn a large gain that is rare. Tweedie's is careful with small gains,
    which is what tells a faint feature from one that belongs to another rule.
    """
    descent = Descent(selector.parameters(), steps, RATE)
    log_unit = torch.tensor(unit).log()
    for _ in descent:
        rows = torch.randint(len(codes), (BATCH,))
        said = selector.log_gains(selector.lookup(codes[rows]), masks[rows]) - log_unit
        (alone, ahead), true = said.unbind(1), targets[rows]
        loss = (
            alone.exp() - true[:, 0] * alone + (ahead / 2).exp() + true[:, 1] * (-ahead / 2).exp()
        )
        descent.step((loss * (1 - masks[rows])).sum(1).mean())
