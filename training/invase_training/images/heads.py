"""The small networks on top of the backbone's features."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from invase_training.core.descent import Descent
from invase_training.core.outcomes import Classes

# Each picture gives many patches, so this many are enough for a mean and a spread.
STATISTICS_PICTURES = 500
# A head's weights start small, so that it begins near the prior with its attention spread evenly.
START_SCALE = 0.1
# Taken off a hidden patch's attention score. It is finite, so an empty mask gives no NaN.
HIDDEN_HANDICAP = 1e4
# Lets the confidence that depends on the scores' strength move further in a short training.
STRENGTH_GAIN = 3
# A head is nearly linear and often has few pictures, so batches are small and the decay is firm.
HEAD_BATCH, HEAD_RATE, HEAD_DECAY = 64, 4e-3, 0.1
# The summary's weights are dearer, so that the patches carry the evidence wherever they can.
SUMMARY_PRICE = 3
# The side of the square of patches that count as neighbours. A larger one blurs small things.
NEIGHBOURHOOD = 3
# Worth is evidence to a learnt power, between this and one more. It starts in proportion.
MIN_POWER = 0.5
# The selector has two weights, so a short, fast descent serves.
SELECTOR_STEPS, SELECTOR_RATE = 150, 0.2


class Standardise(nn.Module):
    """The summary vector and the patches' vectors, each by statistics of their own."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        sample = features[:STATISTICS_PICTURES]
        summary, patches = sample[:, :1].float(), sample[:, 1:].float()

        def statistic(name: str) -> Tensor:
            first, rest = (getattr(part, name)((0, 1), keepdim=True) for part in (summary, patches))
            return torch.cat([first, rest.expand(-1, patches.shape[1], -1)], 1)

        self.mean, self.std = statistic("mean"), statistic("std") + 1e-4

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) / self.std


class Head(nn.Module):
    """Class scores from the summary and from the visible patches, pooled by attention.

    The summary suits a picture of one large thing; attention finds a small one among clutter.
    """

    def __init__(self, standardise: Standardise, prior: Tensor) -> None:
        super().__init__()
        self.standardise, self.prior = standardise, prior
        width = standardise.mean.shape[-1]
        self.attend, self.summary = nn.Linear(width, 1), nn.Linear(width, len(prior))
        self.vote = nn.Linear(width, len(prior))
        # A few patches warrant less confidence than many, and faint scores are mostly noise.
        self.confidence = nn.Parameter(torch.zeros(3))
        for layer in (self.attend, self.summary, self.vote):
            layer.weight.data.mul_(START_SCALE)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        vectors = self.standardise(features)
        visible = torch.ones_like(vectors[:, 1:, 0]) if mask is None else mask.float()
        weights = (self.attend(vectors[:, 1:])[..., 0] + HIDDEN_HANDICAP * (visible - 1)).softmax(1)
        pooled = (weights[:, None] @ vectors[:, 1:])[:, 0]
        size = visible.sum(1, keepdim=True)
        scores: Tensor = self.summary(vectors[:, 0]) + self.vote(pooled)
        strength = scores.amax(1, keepdim=True) - scores.mean(1, keepdim=True)
        base, by_size, by_strength = self.confidence
        scale: Tensor = (
            base + by_size * (size + 1).log() + STRENGTH_GAIN * by_strength * strength.tanh()
        ).exp()
        return self.prior + size.clamp(max=1) * scale * scores

    @torch.no_grad()
    def outputs(self, features: Tensor, masks: Tensor) -> Tensor:
        return torch.cat(
            [self(f, m) for f, m in zip(features.split(256), masks.split(256), strict=True)]
        )

    def contributions(self, features: Tensor) -> Tensor:
        """What each patch of a whole picture adds to the likeliest class's lead over the others."""
        patches = self.standardise(features)[:, 1:]
        votes = self.vote(patches)
        likeliest = self(features).argmax(1)[:, None, None].expand(-1, votes.shape[1], 1)
        lead: Tensor = votes.gather(2, likeliest)[..., 0] - votes.mean(2)
        weights: Tensor = self.attend(patches)[..., 0].softmax(1)
        return lead * weights

    def fit(
        self, features: Tensor, masks: Tensor, targets: Tensor, ridge: float, steps: int
    ) -> Self:
        outcome = Classes(len(self.prior))
        descent = Descent(self.parameters(), steps, HEAD_RATE, HEAD_DECAY)
        for _ in descent:
            rows = torch.randint(len(features), (HEAD_BATCH,))
            loss = outcome.cross_entropy(targets[rows], self(features[rows], masks[rows])).mean()
            summary_size = self.summary.weight.square().sum()
            size = SUMMARY_PRICE * summary_size + self.vote.weight.square().sum()
            descent.step(loss + ridge * size)
        return self


class PatchSelector(nn.Module):
    """Gives each patch a worth, and selects down the ranking while a patch repays the penalty.

    The ranking is by what a patch adds to the baseline's own answer. Ranking by what persuades the
    predictor would pick grass to say "dog", since the selector knows the answer already.

    The divergence left by a set of patches is modelled as information / (1 + their worth)². Under
    that model this is the exact minimiser of INVASE's objective, so trying a penalty costs nothing,
    whereas each sample for a policy gradient would cost a run of the backbone.
    """

    def __init__(self, baseline: Head, information: float, budget: int | None) -> None:
        super().__init__()
        self.baseline, self.information, self.budget = baseline, information, budget
        self.scale, self.power = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.penalty = 1.0

    def evidence(self, features: Tensor) -> Tensor:
        """Contributions, favoured where their neighbours have some too: things span patches."""
        own = self.baseline.contributions(features).clamp_min(0)
        side = math.isqrt(int(own.shape[1]))
        grid = own.reshape(-1, 1, side, side)
        around = nn.functional.avg_pool2d(grid, NEIGHBOURHOOD, stride=1, padding=NEIGHBOURHOOD // 2)
        return (own * around.flatten(1)).sqrt()

    def worth(self, evidence: Tensor) -> Tensor:
        return self.scale.exp() * (evidence + 1e-12) ** (MIN_POWER + self.power.sigmoid())

    def gains(self, features: Tensor) -> Tensor:
        """In nats: what each patch adds to those that are worth more."""
        worth = self.worth(self.evidence(features))
        better = (worth[:, None, :] > worth[:, :, None]).float()
        before = 1 + (better * worth[:, None, :]).sum(2)
        gains = self.information * (before**-2 - (before + worth) ** -2)
        return gains if self.budget is None else gains * (better.sum(2) < self.budget)

    def forward(self, features: Tensor) -> Tensor:
        gains = self.gains(features)
        return gains / (gains + self.penalty)

    def fit(self, evidence: Tensor, masks: Tensor, left: Tensor) -> None:
        """From trials: each mask left the share `left` of its picture's information unexplained."""
        descent = Descent([self.scale, self.power], SELECTOR_STEPS, SELECTOR_RATE)
        for _ in descent:
            total = (self.worth(evidence) * masks).sum(1)
            descent.step(((1 + total) ** -2 - left).square().mean())
