"""The small networks on top of the backbone's features."""

import torch
from torch import Tensor, nn

from invase_training.descent import Descent
from invase_training.outcomes import Classes


class Standardise(nn.Module):
    """The summary vector and the patches' vectors, each by statistics of their own."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        summary, patches = features[:500, :1].float(), features[:500, 1:].float()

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
        # A few patches warrant less confidence than many.
        self.confidence = nn.Parameter(torch.zeros(2))
        for layer in (self.attend, self.summary, self.vote):
            layer.weight.data.mul_(0.1)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        vectors = self.standardise(features)
        visible = torch.ones_like(vectors[:, 1:, 0]) if mask is None else mask.float()
        weights = (self.attend(vectors[:, 1:])[..., 0] + 1e4 * (visible - 1)).softmax(1)
        pooled = (weights[:, None] @ vectors[:, 1:])[:, 0]
        size = visible.sum(1, keepdim=True)
        scale = (self.confidence[0] + self.confidence[1] * (size + 1).log()).exp()
        scores: Tensor = self.summary(vectors[:, 0]) + self.vote(pooled)
        return self.prior + size.clamp(max=1) * scale * scores

    @torch.no_grad()
    def outputs(self, features: Tensor, masks: Tensor) -> Tensor:
        return torch.cat(
            [self(f, m) for f, m in zip(features.split(256), masks.split(256), strict=True)]
        )

    def fit(self, features: Tensor, masks: Tensor, targets: Tensor, steps: int) -> None:
        outcome, weights = Classes(len(self.prior)), [self.summary.weight, self.vote.weight]
        descent = Descent(self.parameters(), steps, 4e-3, decay=0.1)
        for _ in descent:
            rows = torch.randint(len(features), (64,))
            loss = outcome.cross_entropy(targets[rows], self(features[rows], masks[rows])).mean()
            # The summary is dearer: with few pictures it is the easier of the two to memorise with.
            price = (30 * weights[0].square().sum() + 10 * weights[1].square().sum()) / len(
                features
            )
            descent.step(loss + price)


class PatchSelector(nn.Module):
    """Gives each patch a worth, and selects down the ranking while a patch repays the penalty.

    The divergence left by a set of patches is modelled as information / (1 + their worth)². Under
    that model this is the exact minimiser of INVASE's objective, so trying a penalty costs nothing,
    whereas each sample for a policy gradient would cost a run of the backbone.
    """

    def __init__(self, standardise: Standardise, information: float, budget: int | None) -> None:
        super().__init__()
        self.standardise, self.information, self.budget = standardise, information, budget
        width = standardise.mean.shape[-1]
        self.score = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(width, 32), nn.GELU(), nn.Linear(32, 1)
        )
        self.penalty = 1.0

    def worth(self, features: Tensor) -> Tensor:
        scores: Tensor = self.score(self.standardise(features)[:, 1:])[..., 0]
        return (5 * ((scores - 2) / 5).tanh()).exp()

    def gains(self, features: Tensor) -> Tensor:
        """In nats: what each patch adds to those that are worth more."""
        worth = self.worth(features)
        better = (worth[:, None, :] > worth[:, :, None]).float()
        before = 1 + (better * worth[:, None, :]).sum(2)
        gains = self.information * (before**-2 - (before + worth) ** -2)
        return gains if self.budget is None else gains * (better.sum(2) < self.budget)

    def forward(self, features: Tensor) -> Tensor:
        gains = self.gains(features)
        return gains / (gains + self.penalty)

    def fit(self, features: Tensor, rows: Tensor, masks: Tensor, left: Tensor, steps: int) -> None:
        """Mask i, on the picture rows[i], left the share left[i] of its information unexplained."""
        self.train()
        descent = Descent(self.parameters(), steps, 2e-3, decay=0.3)
        for _ in descent:
            trials = torch.randint(len(rows), (64,))
            total = (self.worth(features[rows[trials]]) * masks[trials]).sum(1)
            descent.step(nn.functional.binary_cross_entropy((1 + total) ** -2, left[trials]))
        self.eval()
