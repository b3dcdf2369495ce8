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
from invase_training.core.graph import Graph
from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.gated import ColumnNetwork

# The longest chain of features that decide on each other. Each round is a pass of the network.
ROUNDS = 4
# Each row costs a pass of the predictor for every flip. More of either is steadier but slower.
BATCH = 192
MAX_FLIPS = 12
# In penalties, for each round that a feature waits. Waiting must save at least this much, or the
# selector would drop x2 from x1·x2 on the few rows where x1 is near zero.
WAITING_PRICE = 0.05
# The order has few weights and must settle within one fit, so it moves faster than the network.
RATE, ORDER_RATE = 1e-2, 0.15
# The order's gradient is the noisier, so it gets a small share of a step that is clipped as one.
ORDER_WEIGHT = 0.1
# A bonus for an undecided order, which fades to nothing, so that other orders are tried first.
ORDER_ENTROPY = 0.15
# A fit keeps this share of the order's scores, to loosen what an earlier penalty settled on.
ORDER_KEPT = 0.3
# Masks are drawn from sharpened logits, or two interchangeable columns would each cover for the
# other's absence.
SHARPENING = 3
# A feature's least chance of being in a mask while warming up. Both of a pair are then mostly seen.
WARM_UP_CHANCE = 0.9
# In penalties. No gain counts for more, so that a few rows cannot swamp a batch. The price of going
# over the budget rises to the same height, so that in the end no gain repays it.
MAX_WORTH = 300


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

    def to_onnx(self, graph: Graph, codes: str) -> str:
        network, rounds = self.network, self.round_scores.argmax(1)
        vectors = graph.call(network.embedding, codes)
        # The first round sees nothing, so its answer is a constant.
        first = network.from_vectors(torch.zeros(1, len(rounds), network.embedding.channels), None)
        zeros = graph.op("Mul", graph.op("ReduceSum", vectors, [2], keepdims=0), 0.0)
        logits = graph.op("Add", zeros, first * (rounds == 0))
        for current in range(1, self.round_count):
            shown = graph.floats(graph.op("Greater", logits, 0.0))
            proposed = network.from_vectors_to_onnx(graph, vectors, shown)
            logits = graph.op("Where", rounds == current, proposed, logits)
        return graph.op("Sigmoid", logits)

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
    selector.round_scores.data.mul_(ORDER_KEPT)
    groups = [
        {"params": selector.network.parameters()},
        {"params": [selector.round_scores], "lr": ORDER_RATE},
    ]
    descent = Descent(groups, steps, RATE)
    for done in descent:
        codes = game.codes[torch.randint(len(game.codes), (BATCH,))]
        # Each row is played under two sampled orders, and each is the other's baseline.
        order = torch.distributions.Categorical(logits=selector.round_scores, validate_args=False)
        rounds = order.sample(torch.Size([2, BATCH]))
        vectors = selector.network.embedding(codes).repeat(2, 1, 1)
        logits = selector.logits(vectors, rounds.flatten(0, 1)).view(2, BATCH, -1)

        chances = (SHARPENING * logits[0].detach()).sigmoid()
        mask = torch.bernoulli(chances.clamp_min(WARM_UP_CHANCE) if done < warm_up else chances)
        gains, measured = game.gains(codes, mask)
        price = torch.ones_like(mask)
        if budget is not None:
            price += MAX_WORTH**done * (mask.sum(1, keepdim=True) - mask >= budget)
        worth = (gains / penalty - price).clamp(max=MAX_WORTH) * measured

        # A logistic loss weighted by what is at stake. Its best logit is positive exactly where the
        # mean gain exceeds the price and, unlike the raw gradient's, does not die when saturated.
        loss = (worth.abs() * nn.functional.softplus(-worth.sign() * logits)).mean()
        if done >= warm_up:
            cost = -(worth * (logits > 0)).sum(2) / measured.float().mean()
            order_loss = ((cost - cost.flip(0)) * order.log_prob(rounds).sum(2)).mean()
            order_loss += WAITING_PRICE * (order.probs * torch.arange(ROUNDS)).sum()
            bonus = ORDER_ENTROPY * (1 - done) ** 2 * order.entropy().sum()
            loss = loss + ORDER_WEIGHT * (order_loss - bonus)
        descent.step(loss)
