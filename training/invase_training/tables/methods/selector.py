"""A selector that cannot peek, and its training against a frozen predictor.

It decides in rounds. Each feature belongs to one round, and is chosen or passed over on the values
that earlier rounds chose. A hidden value never reaches it, so cannot shape the selection.

The objective is INVASE's: KL(baseline || predictor) + penalty · |selection|. Its gradient for one
feature's probability is the penalty less that feature's gain, and the gain is measured by flipping
the feature in a sampled mask. Which round a feature belongs to is learnt by REINFORCE.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from invase_training.core.descent import Descent
from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.gated import ColumnNetwork

ROUNDS = 4
BATCH = 192
MAX_FLIPS = 12
# In penalties, for each round that a feature waits. Waiting must save at least this much, or the
# selector would drop x2 from x1·x2 on the few rows where x1 is near zero.
WAITING_PRICE = 0.05


class RoundSelector(nn.Module):
    def __init__(self, network: ColumnNetwork) -> None:
        super().__init__()
        self.network = network
        self.round_scores = nn.Parameter(torch.zeros(len(network.used), ROUNDS))
        self.round_count = ROUNDS

    def forward(self, codes: Tensor) -> Tensor:
        """Selection probabilities of the used columns."""
        return self.logits(self.network.embedding(codes), self.round_scores.argmax(1)).sigmoid()

    def logits(self, vectors: Tensor, rounds: Tensor) -> Tensor:
        # The first round sees nothing, so one row serves for all.
        first = self.network.from_vectors(vectors.new_zeros(1, *vectors.shape[1:]), None)
        logits = torch.where(rounds == 0, first, torch.zeros_like(vectors[..., 0]))
        for current in range(1, self.round_count):
            proposed = self.network.from_vectors(vectors, (logits > 0).float())
            logits = torch.where(rounds == current, proposed, logits)
        return logits

    def freeze(self) -> None:
        self.network.freeze()
        self.round_count = int(self.round_scores.argmax(1).max()) + 1


@dataclass
class Game:
    """What a selector is trained against."""

    predictor: ColumnNetwork
    outcome: Outcome
    codes: Tensor

    @torch.no_grad()
    def gains(self, codes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """What each feature adds to the rest of `mask`, in nats, and which were measured."""
        flipped = torch.rand(mask.shape).argsort(1)[:, :MAX_FLIPS]
        flips = nn.functional.one_hot(flipped, mask.shape[1])
        masks = torch.cat([mask[:, None], (mask[:, None] - flips).abs()], 1)
        output = self.predictor.from_vectors(self.predictor.embedding(codes)[:, None], masks)
        output = self.outcome.coarsened(output)
        had = mask.gather(1, flipped).bool()[..., None]
        more = torch.where(had, output[:, :1], output[:, 1:])
        less = torch.where(had, output[:, 1:], output[:, :1])
        # This has the mean of the fall in KL from the baseline, and far less noise.
        gains = self.outcome.divergence(self.outcome.distribution(more), less)
        return torch.zeros_like(mask).scatter(1, flipped, gains), flips.sum(1)


def fit_selector(
    selector: RoundSelector,
    game: Game,
    penalty: float,
    steps: int,
    warm_up: float = 0.0,
    budget: int | None = None,
) -> None:
    """For the first `warm_up` of the steps masks are nearly full, so that pairs are not missed."""
    # Loosen the order that an earlier penalty settled on.
    selector.round_scores.data.mul_(0.3)
    groups = [
        {"params": selector.network.parameters()},
        {"params": [selector.round_scores], "lr": 0.15},
    ]
    descent = Descent(groups, steps, 1e-2)
    for done in descent:
        codes = game.codes[torch.randint(len(game.codes), (BATCH,))]
        # Each row is played under two sampled orders, and each is the other's baseline.
        order = torch.distributions.Categorical(logits=selector.round_scores, validate_args=False)
        rounds = order.sample(torch.Size([2, BATCH]))
        vectors = selector.network.embedding(codes).repeat(2, 1, 1)
        logits = selector.logits(vectors, rounds.flatten(0, 1)).view(2, BATCH, -1)

        # Sharpened, or two interchangeable columns would each cover for the other's absence.
        chances = (3 * logits[0].detach()).sigmoid()
        mask = torch.bernoulli(chances.clamp_min(0.9) if done < warm_up else chances)
        gains, measured = game.gains(codes, mask)
        price = torch.ones_like(mask)
        if budget is not None:
            price += 300**done * (mask.sum(1, keepdim=True) - mask >= budget)
        worth = (gains / penalty - price).clamp(max=300) * measured

        # A logistic loss weighted by what is at stake. Its best logit is positive exactly where the
        # mean gain exceeds the price and, unlike the raw gradient's, does not die when saturated.
        loss = (worth.abs() * nn.functional.softplus(-worth.sign() * logits)).mean()
        if done >= warm_up:
            cost = -(worth * (logits > 0)).sum(2) / measured.float().mean()
            order_loss = ((cost - cost.flip(0)) * order.log_prob(rounds).sum(2)).mean()
            order_loss += WAITING_PRICE * (order.probs * torch.arange(ROUNDS)).sum()
            loss = loss + 0.1 * (order_loss - 0.15 * (1 - done) ** 2 * order.entropy().sum())
        descent.step(loss)
