"""The classification head on the backbone's features: the baseline, predictor or evaluator."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from invase_training.methods.image.backbone import PATCHES
from invase_training.methods.image.views import Views
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.optimization import OneCycleAdamW, draw
from invase_training.nn.outcomes import Classes

# A head is a cross-validation ensemble: each of this many members holds out one fold.
FOLDS = 4
# The L2 penalty and its multipliers. The CLS token's is higher, so that the head relies on patches.
RIDGE, CLS_PENALTY, ATTENTION_PENALTY = 0.02, 3, 0.1
# Subtracted from a hidden patch's attention logit. It is finite, so an empty mask gives no NaN.
MASK_OFFSET = 1e4
# A head is nearly linear and often has few images, so batches are small and decay is strong.
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 64, 4e-3, 0.1
# Views of more patches than this are batched apart, so that the others need little padding.
SMALL_VIEW = 12
# Calibration has few parameters, so it takes few steps at a high learning rate.
CALIBRATION_STEPS, CALIBRATION_RATE, CALIBRATION_BATCH = 150, 0.1, 1024
# The unit of view size, in patches, and the learning-rate multiplier of the presence offset.
USUAL_SIZE, OFFSET_GAIN = 6, 3


class HeadOutput(NamedTuple):
    """Each member's uncalibrated outputs for each view."""

    scores: Tensor
    """[views, members, classes]: class logits from the attention-pooled features."""
    presence: Tensor
    """[views, members]: the log-odds that anything informative is in view."""
    size: Tensor
    """[views, 1]: how many patches are in view."""


class Head(nn.Module):
    """A linear classifier on the CLS token and the attention-pooled visible patches.

    The CLS token suits an image of one large object; attention finds a small one among clutter.
    Most small views miss a small object, so a presence gate scales the logits. When it is closed,
    the prediction depends on the prior and on how many patches were seen to be empty.
    """

    def __init__(self, views: Views, prior: Tensor) -> None:
        super().__init__()
        self.prior, (self.mean, self.std) = prior, views.statistics()
        width, classes = self.mean.shape[1], len(prior)
        self.query = nn.Parameter(torch.zeros(FOLDS, width))
        self.presence_weights = nn.Parameter(torch.zeros(FOLDS, width))
        self.cls_weights = nn.Parameter(torch.zeros(FOLDS, width, classes))
        self.patch_weights = nn.Parameter(torch.zeros(FOLDS, width, classes))
        self.bias = nn.Parameter(torch.zeros(FOLDS, classes))
        self.absence = nn.Parameter(torch.zeros(classes))
        # The logits' log scale and its growth with size, then the gate's log scale and offset.
        self.calibration = nn.Parameter(torch.zeros(4))

    def uncalibrated(self, features: Tensor, mask: Tensor) -> HeadOutput:
        cls, patches = (features[:, 0] - self.mean[0]) / self.std[0], features[:, 1:]
        # It is quicker to standardise the weights and the pooled vectors than every patch.
        query = self.query / self.std[1]
        attention = (patches @ query.T - query @ self.mean[1]).transpose(1, 2)
        attention = attention + MASK_OFFSET * (mask[:, None] - 1)
        pooled = (attention.softmax(2) @ patches - self.mean[1]) / self.std[1]
        scores = cls @ self.cls_weights + pooled.transpose(0, 1) @ self.patch_weights
        presence = attention.logsumexp(2) + cls @ self.presence_weights.T
        return HeadOutput(scores.transpose(0, 1) + self.bias, presence, mask.sum(1, keepdim=True))

    def calibrated(self, raw: HeadOutput) -> Tensor:
        """[views, members, classes]: calibrated log-probabilities."""
        log_scale, growth, gate_log_scale, offset = self.calibration
        size = raw.size[..., None] / USUAL_SIZE
        scale = (log_scale + growth * (size + 1 / USUAL_SIZE).log()).exp()
        is_present = (gate_log_scale.exp() * raw.presence + OFFSET_GAIN * offset).sigmoid()
        gated = is_present[..., None] * scale * raw.scores
        logits: Tensor = (self.prior + size * self.absence + gated).log_softmax(2)
        return logits

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Class probabilities."""
        shown = torch.ones_like(features[:, 1:, 0]) if mask is None else mask
        return self.calibrated(self.uncalibrated(features, shown)).mean(1).softmax(1)

    def to_onnx(self, graph: Graph, features: str, mask: str | None = None) -> str:
        """As `forward`, with the members along the second axis throughout."""
        op, query = graph.op, self.query / self.std[1]
        first, patches = (
            op("Slice", features, [0], [1], [1]),
            op("Slice", features, [1], [1 + PATCHES], [1]),
        )
        shown = torch.ones(1, 1, PATCHES) if mask is None else op("Unsqueeze", mask, [1])
        cls = op("Div", op("Sub", first, self.mean[0]), self.std[0])
        attention = op("Sub", op("MatMul", patches, query.T), query @ self.mean[1])
        offsets = op("Mul", op("Sub", shown, 1.0), MASK_OFFSET)
        attention = op("Add", op("Transpose", attention, perm=[0, 2, 1]), offsets)
        pooled = op("MatMul", op("Softmax", attention), patches)
        pooled = op("Div", op("Sub", pooled, self.mean[1]), self.std[1])

        def by_member(vectors: str, weights: Tensor) -> str:
            return op("Squeeze", op("MatMul", op("Unsqueeze", vectors, [2]), weights), [2])

        scores = op(
            "Sum",
            by_member(cls, self.cls_weights),
            by_member(pooled, self.patch_weights),
            self.bias,
        )
        presence = op(
            "Add",
            op("ReduceLogSumExp", attention, [2]),
            by_member(cls, self.presence_weights[..., None]),
        )
        log_scale, growth, gate_log_scale, offset = self.calibration
        size = op("Div", op("ReduceSum", shown, [2]), USUAL_SIZE)
        scale = op("Mul", op("Pow", op("Add", size, 1 / USUAL_SIZE), growth), log_scale.exp())
        is_present = op(
            "Sigmoid", op("Add", op("Mul", presence, gate_log_scale.exp()), OFFSET_GAIN * offset)
        )
        gated = op("Mul", op("Mul", is_present, scale), scores)
        logits = op("Sum", self.prior, op("Mul", size, self.absence), gated)
        return op("Softmax", op("ReduceMean", logits, [1], keepdims=0))

    @torch.no_grad()
    def outputs(self, views: Views) -> Tensor:
        return self.calibrated(self.uncalibrated_all(views)).mean(1)

    @torch.no_grad()
    def out_of_fold_outputs(self, views: Views) -> Tensor:
        """For views of training images: each from the member that held its image out."""
        return self.calibrated(self.uncalibrated_all(views))[
            torch.arange(len(views)), _folds(views)
        ]

    @torch.no_grad()
    def uncalibrated_all(self, views: Views) -> HeadOutput:
        parts = [self.uncalibrated(*chunk) for chunk in views.chunks()]
        return HeadOutput(*map(torch.cat, zip(*parts, strict=True)))

    def l2_penalty(self) -> Tensor:
        cls = (
            self.cls_weights.square().sum()
            + ATTENTION_PENALTY * self.presence_weights.square().sum()
        )
        patches = self.patch_weights.square().sum() + ATTENTION_PENALTY * self.query.square().sum()
        return (CLS_PENALTY * cls + patches) / FOLDS


def fit_head(views: Views, targets: Tensor, prior: Tensor, steps: int) -> Head:
    """`targets` has a row for each image."""
    head, outcome = Head(views, prior), Classes(len(prior))
    targets, in_training_fold = targets[views.images], _folds(views)[:, None] != torch.arange(FOLDS)
    is_small = views.masks.sum(1) <= SMALL_VIEW
    optimizer = OneCycleAdamW(head.parameters(), steps, LEARNING_RATE, WEIGHT_DECAY)
    for _ in optimizer:
        same_size = is_small == is_small[torch.randint(len(views), ())]
        batch = draw(same_size.nonzero()[:, 0], BATCH_SIZE)
        logits = head.calibrated(head.uncalibrated(*views.take(batch)))
        losses = outcome.cross_entropy(targets[batch, None], logits)
        optimizer.step(losses[in_training_fold[batch]].mean() + RIDGE * head.l2_penalty())
    _calibrate(head, views, targets)
    return head


def _calibrate(head: Head, views: Views, targets: Tensor) -> None:
    """Temperature scaling, fitted on the members' out-of-fold predictions."""
    outcome, folds, raw = Classes(len(head.prior)), _folds(views), head.uncalibrated_all(views)
    # Label smoothing: n images cannot show an error rate below about 1/n.
    targets = targets.lerp(head.prior.softmax(0), 1 / len(views.images.unique()))
    optimizer = OneCycleAdamW([head.calibration, head.absence], CALIBRATION_STEPS, CALIBRATION_RATE)
    for _ in optimizer:
        batch = torch.randperm(len(views))[:CALIBRATION_BATCH]
        logits = head.calibrated(HeadOutput(*(part[batch] for part in raw)))
        out_of_fold = logits[torch.arange(len(batch)), folds[batch]]
        optimizer.step(outcome.cross_entropy(targets[batch], out_of_fold).mean())


def _folds(views: Views) -> Tensor:
    return views.images % FOLDS
