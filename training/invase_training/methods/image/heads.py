"""The classifier on the backbone's features, which is the baseline, predictor or evaluator."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from invase_training.methods.image.backbone import PATCHES
from invase_training.methods.image.views import Views
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.optimization import Descent, draw
from invase_training.nn.outcomes import Classes

# A head is the mean of this many members, each of which is kept from its own share of the images.
FOLDS = 4
# The price of the votes' squares. The summary's are dearer, so that patches carry what they can.
RIDGE, SUMMARY_PRICE, ATTENTION_PRICE = 0.02, 3, 0.1
# Taken off a hidden patch's attention score. It is finite, so an empty mask gives no NaN.
HIDDEN_HANDICAP = 1e4
# A head is nearly linear and often has few images, so batches are small and the decay is firm.
BATCH, RATE, DECAY = 64, 4e-3, 0.1
# Views of more patches than this are batched apart, so that the others need little padding.
SMALL_VIEW = 12
# The few weights of the calibration take a short, fast descent.
CALIBRATION_STEPS, CALIBRATION_RATE, CALIBRATION_BATCH = 150, 0.1, 1024
# Sizes are measured in this many patches, and the presence's offset moves this many times as fast.
USUAL_SIZE, OFFSET_GAIN = 6, 3


class HeadInput(NamedTuple):
    """What each member makes of each view."""

    scores: Tensor
    """[views, members, classes]: the votes of whatever the member attends to."""
    presence: Tensor
    """[views, members]: the log-odds that anything telling is in view."""
    size: Tensor
    """[views, 1]: how many patches are in view."""


class Head(nn.Module):
    """Scores from the summary and from the visible patches, pooled by attention.

    The summary suits an image of one large thing; attention finds a small one among clutter. Most
    small views of a small thing miss it, so a head also judges whether anything is in view. If
    not, it answers from the prior and from how much it has seen to be empty.
    """

    def __init__(self, views: Views, prior: Tensor) -> None:
        super().__init__()
        self.prior, (self.mean, self.std) = prior, views.statistics()
        width, classes = self.mean.shape[1], len(prior)
        self.attend = nn.Parameter(torch.zeros(FOLDS, width))
        self.notice = nn.Parameter(torch.zeros(FOLDS, width))
        self.summary_votes = nn.Parameter(torch.zeros(FOLDS, width, classes))
        self.patch_votes = nn.Parameter(torch.zeros(FOLDS, width, classes))
        self.bias = nn.Parameter(torch.zeros(FOLDS, classes))
        self.absence = nn.Parameter(torch.zeros(classes))
        # The scores' sharpness and its growth with size, then the presence's sharpness and offset.
        self.calibration = nn.Parameter(torch.zeros(4))

    def read(self, features: Tensor, mask: Tensor) -> HeadInput:
        summary, patches = (features[:, 0] - self.mean[0]) / self.std[0], features[:, 1:]
        # It is quicker to standardise the weights and the pooled vectors than every patch.
        attend = self.attend / self.std[1]
        attention = (patches @ attend.T - attend @ self.mean[1]).transpose(1, 2)
        attention = attention + HIDDEN_HANDICAP * (mask[:, None] - 1)
        pooled = (attention.softmax(2) @ patches - self.mean[1]) / self.std[1]
        scores = summary @ self.summary_votes + pooled.transpose(0, 1) @ self.patch_votes
        presence = attention.logsumexp(2) + summary @ self.notice.T
        return HeadInput(scores.transpose(0, 1) + self.bias, presence, mask.sum(1, keepdim=True))

    def answer(self, reading: HeadInput) -> Tensor:
        """[views, members, classes]: the logarithms of probabilities."""
        sharpness, growth, sureness, offset = self.calibration
        size = reading.size[..., None] / USUAL_SIZE
        scale = (sharpness + growth * (size + 1 / USUAL_SIZE).log()).exp()
        is_present = (sureness.exp() * reading.presence + OFFSET_GAIN * offset).sigmoid()
        seen = is_present[..., None] * scale * reading.scores
        explanations: Tensor = (self.prior + size * self.absence + seen).log_softmax(2)
        return explanations

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Class probabilities."""
        shown = torch.ones_like(features[:, 1:, 0]) if mask is None else mask
        return self.answer(self.read(features, shown)).mean(1).softmax(1)

    def to_onnx(self, graph: Graph, features: str, mask: str | None = None) -> str:
        """As `forward`, with the members along the second axis throughout."""
        op, attend = graph.op, self.attend / self.std[1]
        first, patches = (
            op("Slice", features, [0], [1], [1]),
            op("Slice", features, [1], [1 + PATCHES], [1]),
        )
        shown = torch.ones(1, 1, PATCHES) if mask is None else op("Unsqueeze", mask, [1])
        summary = op("Div", op("Sub", first, self.mean[0]), self.std[0])
        attention = op("Sub", op("MatMul", patches, attend.T), attend @ self.mean[1])
        handicaps = op("Mul", op("Sub", shown, 1.0), HIDDEN_HANDICAP)
        attention = op("Add", op("Transpose", attention, perm=[0, 2, 1]), handicaps)
        pooled = op("MatMul", op("Softmax", attention), patches)
        pooled = op("Div", op("Sub", pooled, self.mean[1]), self.std[1])

        def by_member(vectors: str, weights: Tensor) -> str:
            return op("Squeeze", op("MatMul", op("Unsqueeze", vectors, [2]), weights), [2])

        scores = op(
            "Sum",
            by_member(summary, self.summary_votes),
            by_member(pooled, self.patch_votes),
            self.bias,
        )
        presence = op(
            "Add", op("ReduceLogSumExp", attention, [2]), by_member(summary, self.notice[..., None])
        )
        sharpness, growth, sureness, offset = self.calibration
        size = op("Div", op("ReduceSum", shown, [2]), USUAL_SIZE)
        scale = op("Mul", op("Pow", op("Add", size, 1 / USUAL_SIZE), growth), sharpness.exp())
        is_present = op(
            "Sigmoid", op("Add", op("Mul", presence, sureness.exp()), OFFSET_GAIN * offset)
        )
        seen = op("Mul", op("Mul", is_present, scale), scores)
        explanations = op("Sum", self.prior, op("Mul", size, self.absence), seen)
        return op("Softmax", op("ReduceMean", explanations, [1], keepdims=0))

    @torch.no_grad()
    def outputs(self, views: Views) -> Tensor:
        return self.answer(self.read_all(views)).mean(1)

    @torch.no_grad()
    def unbiased_outputs(self, views: Views) -> Tensor:
        """For views of the training images, each by the member that was kept from its image."""
        return self.answer(self.read_all(views))[torch.arange(len(views)), _folds(views)]

    @torch.no_grad()
    def read_all(self, views: Views) -> HeadInput:
        parts = [self.read(*chunk) for chunk in views.chunks()]
        return HeadInput(*map(torch.cat, zip(*parts, strict=True)))

    def weight_size(self) -> Tensor:
        summary = self.summary_votes.square().sum() + ATTENTION_PRICE * self.notice.square().sum()
        patches = self.patch_votes.square().sum() + ATTENTION_PRICE * self.attend.square().sum()
        return (SUMMARY_PRICE * summary + patches) / FOLDS


def fit_head(views: Views, targets: Tensor, prior: Tensor, steps: int) -> Head:
    """`targets` has a row for each image."""
    head, outcome = Head(views, prior), Classes(len(prior))
    targets, may_learn = targets[views.images], _folds(views)[:, None] != torch.arange(FOLDS)
    is_small = views.masks.sum(1) <= SMALL_VIEW
    descent = Descent(head.parameters(), steps, RATE, DECAY)
    for _ in descent:
        alike = is_small == is_small[torch.randint(len(views), ())]
        some = draw(alike.nonzero()[:, 0], BATCH)
        explanations = head.answer(head.read(*views.take(some)))
        losses = outcome.cross_entropy(targets[some, None], explanations)
        descent.step(losses[may_learn[some]].mean() + RIDGE * head.weight_size())
    _calibrate(head, views, targets)
    return head


def _calibrate(head: Head, views: Views, targets: Tensor) -> None:
    """Sets the head's confidence by how its members do on the images they were kept from."""
    outcome, folds, reading = Classes(len(head.prior)), _folds(views), head.read_all(views)
    # So many images cannot show that errors are rarer than about one in as many.
    targets = targets.lerp(head.prior.softmax(0), 1 / len(views.images.unique()))
    descent = Descent([head.calibration, head.absence], CALIBRATION_STEPS, CALIBRATION_RATE)
    for _ in descent:
        some = torch.randperm(len(views))[:CALIBRATION_BATCH]
        explanations = head.answer(HeadInput(*(part[some] for part in reading)))
        unbiased = explanations[torch.arange(len(some)), folds[some]]
        descent.step(outcome.cross_entropy(targets[some], unbiased).mean())


def _folds(views: Views) -> Tensor:
    return views.images % FOLDS
