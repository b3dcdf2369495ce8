"""The classifier on the backbone's features, which is the baseline, predictor or evaluator."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from invase_training.core.descent import Descent, draw
from invase_training.core.outcomes import Classes
from invase_training.images.views import Views

# A head is the mean of this many members, each of which is kept from its own share of the pictures.
FOLDS = 4
# A head takes the one of these that does best on the pictures that its members were kept from.
RIDGES = (0.002, 0.02, 0.2)
# Beside the patches' votes. The summary's are dearer, so that patches carry what evidence they can.
SUMMARY_PRICE, ATTENTION_PRICE = 3, 0.1
# Taken off a hidden patch's attention score. It is finite, so an empty mask gives no NaN.
HIDDEN_HANDICAP = 1e4
# A head is nearly linear and often has few pictures, so batches are small and the decay is firm.
BATCH, RATE, DECAY = 64, 4e-3, 0.1
# Views of more patches than this are batched apart, so that the others need little padding.
SMALL_VIEW = 12
# The few weights of the calibration take a short, fast descent.
CALIBRATION_STEPS, CALIBRATION_RATE, CALIBRATION_BATCH = 150, 0.1, 1024


class Reading(NamedTuple):
    """What each member makes of each view."""

    scores: Tensor
    """[views, members, classes]: the votes of whatever the member attends to."""
    presence: Tensor
    """[views, members]: the log-odds that anything telling is in view."""
    size: Tensor
    """[views, 1]: how many patches are in view."""


class Head(nn.Module):
    """Scores from the summary and from the visible patches, pooled by attention.

    The summary suits a picture of one large thing; attention finds a small one among clutter. Most
    small views of a small thing miss it, so a head also judges whether anything is in view. If
    not, it answers from the prior and from how much it has seen to be empty.
    """

    def __init__(self, views: Views, prior: Tensor, members: int) -> None:
        super().__init__()
        self.prior, (self.mean, self.std) = prior, views.statistics()
        width, classes = self.mean.shape[1], len(prior)
        self.attend = nn.Parameter(torch.zeros(members, width))
        self.notice = nn.Parameter(torch.zeros(members, width))
        self.summary_votes = nn.Parameter(torch.zeros(members, width, classes))
        self.patch_votes = nn.Parameter(torch.zeros(members, width, classes))
        self.bias = nn.Parameter(torch.zeros(members, classes))
        self.absence = nn.Parameter(torch.zeros(members, classes))
        # The scores' sharpness, its growth with a view's size, the presence's, and its offset.
        self.calibration = nn.Parameter(torch.zeros(members, 4))

    def read(self, features: Tensor, mask: Tensor) -> Reading:
        summary, patches = (features[:, 0] - self.mean[0]) / self.std[0], features[:, 1:]
        # It is quicker to standardise the weights and the pooled vectors than every patch.
        attend = self.attend / self.std[1]
        attention = (patches @ attend.T - attend @ self.mean[1]).transpose(1, 2)
        attention = attention + HIDDEN_HANDICAP * (mask[:, None] - 1)
        pooled = (attention.softmax(2) @ patches - self.mean[1]) / self.std[1]
        scores = summary @ self.summary_votes + pooled.transpose(0, 1) @ self.patch_votes
        presence = attention.logsumexp(2) + summary @ self.notice.T
        return Reading(scores.transpose(0, 1) + self.bias, presence, mask.sum(1, keepdim=True))

    def answer(self, reading: Reading) -> Tensor:
        """[views, members, classes]: the logarithms of probabilities."""
        scores, presence, size = reading
        sharp, by_size, sure, offset = self.calibration.T
        seen = self.prior + (sharp + by_size * ((size + 1) / 5).log()).exp()[..., None] * scores
        unseen = self.prior + self.absence * size[..., None] / 8
        presence = (sure.exp() * presence + 3 * offset)[..., None]
        if MODE == "gate":
            return (unseen + presence.sigmoid() * (seen - self.prior)).log_softmax(2)
        either = (
            logsigmoid(presence) + seen.log_softmax(2),
            logsigmoid(-presence) + unseen.log_softmax(2),
        )
        return torch.stack(either).logsumexp(0)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Class probabilities."""
        shown = torch.ones_like(features[:, 1:, 0]) if mask is None else mask
        return self.answer(self.read(features, shown)).mean(1).softmax(1)

    @torch.no_grad()
    def outputs(self, views: Views) -> Tensor:
        return self.answer(self.read_all(views)).mean(1)

    @torch.no_grad()
    def unbiased_outputs(self, views: Views) -> Tensor:
        """For views of the training pictures, each by the member that was kept from its picture."""
        return self.answer(self.read_all(views))[torch.arange(len(views)), _folds(views)]

    @torch.no_grad()
    def read_all(self, views: Views) -> Reading:
        parts = [self.read(*chunk) for chunk in views.chunks()]
        return Reading(*map(torch.cat, zip(*parts, strict=True)))

    def weight_sizes(self) -> Tensor:
        """[members]"""
        summary, patches, attend, notice = (
            weights.square().flatten(1).sum(1)
            for weights in (self.summary_votes, self.patch_votes, self.attend, self.notice)
        )
        return SUMMARY_PRICE * (summary + ATTENTION_PRICE * notice) + patches + ATTENTION_PRICE * attend

    def keep(self, members: Tensor) -> None:
        for name, weights in list(self.named_parameters()):
            setattr(self, name, nn.Parameter(weights.detach()[members]))


MODE = "mix"


def fit_head(views: Views, targets: Tensor, prior: Tensor, steps: int) -> Head:
    """`targets` has a row for each picture. The members for all ridges are trained at once."""
    outcome, targets, folds = Classes(len(prior)), targets[views.pictures], _folds(views)
    members = torch.arange(len(RIDGES) * FOLDS).view(len(RIDGES), FOLDS)
    ridges = torch.tensor(RIDGES).repeat_interleave(FOLDS)
    head = Head(views, prior, members.numel())
    is_small = views.masks.sum(1) <= SMALL_VIEW
    descent = Descent(head.parameters(), steps, RATE, DECAY)
    for _ in descent:
        alike = (is_small == is_small[torch.randint(len(views), ())]).nonzero()[:, 0]
        some = draw(alike, BATCH)
        losses = outcome.cross_entropy(targets[some, None], head.answer(head.read(*views.take(some))))
        may_learn = folds[some, None] != members.flatten() % FOLDS
        descent.step(((losses * may_learn).sum(0) / may_learn.sum(0).clamp_min(1) + ridges * head.weight_sizes()).mean())
    losses = _calibrate(head, views, targets)
    head.losses = losses
    head.keep(members[losses.argmin()])
    return head


def _calibrate(head: Head, views: Views, targets: Tensor) -> Tensor:
    """Sets each member's confidence by the pictures it was kept from. Gives each ridge's loss."""
    outcome, folds, reading = Classes(len(head.prior)), _folds(views), head.read_all(views)
    # So many pictures cannot show that errors are rarer than about one in as many.
    targets = targets.lerp(head.prior.softmax(0), 1 / len(views.pictures.unique()))
    # A ridge's members share one correction, so that all the pictures go into it.
    correction = nn.Parameter(torch.zeros(len(RIDGES), 4))
    learnt = head.calibration.detach()
    del head.calibration

    def losses(some: Tensor) -> Tensor:
        head.calibration = learnt + correction.repeat_interleave(FOLDS, 0)
        answers = head.answer(Reading(*(part[some] for part in reading)))
        unbiased = answers.unflatten(1, (-1, FOLDS))[torch.arange(len(some)), :, folds[some]]
        return outcome.cross_entropy(targets[some, None], unbiased).mean(0)

    descent = Descent([correction], CALIBRATION_STEPS, CALIBRATION_RATE)
    for _ in descent:
        descent.step(losses(torch.randperm(len(views))[:CALIBRATION_BATCH]).sum())
    with torch.no_grad():
        final = losses(torch.arange(len(views)))
    head.calibration = nn.Parameter(head.calibration)
    return final


def _folds(views: Views) -> Tensor:
    return views.pictures % FOLDS
