"""An amortised explainer: a network that gives every feature's effect in one pass.

An effect is the feature's centred embedding times coefficients that depend on the whole row.
The true effects have nearly that form, so a small network learns them quickly.
"""

import torch
from torch import Tensor, nn

from invase_training.nn.onnx_graph import Graph
from invase_training.nn.tabular.embedding import Lookup
from invase_training.nn.tabular.gated import GatedBody

WIDTH, WIDTH_PER_CLASS, MAX_WIDTH = 64, 4, 256
# A floor for standardising, so that a nearly constant channel's rare values are not inflated.
MIN_STD = 0.3
# A constant channel, since a feature at its mean still has an effect through interactions.
CONSTANT = 0.5


class EffectNetwork(nn.Module):
    """For regression or two classes it learns output 0. The second class's effects are negated."""

    def __init__(
        self, lookup: Lookup, codes: Tensor, base: Tensor, scale: float, details: int = 0
    ) -> None:
        """`scale` is the typical distance of a prediction from `base`.

        Each code also learns `details` numbers of its own, for what `lookup` does not tell apart.
        """
        super().__init__()
        self.lookup, self.base, self.scale = lookup, base, scale
        vectors = lookup(codes)
        digit = torch.repeat_interleave(lookup.digits.sizes)
        # A column's digits are summed, so only its first carries the mean and the constant.
        owner, is_first = lookup.digits.owners[digit], digit[:, None] < len(lookup.used)
        stds = vectors.std(0).clamp_min(MIN_STD)
        centred = (lookup.vectors - vectors.mean(0)[owner] * is_first) / stds[owner]
        centred = torch.cat([centred, CONSTANT * is_first], 1)
        self.centred = Lookup(lookup.used, lookup.offsets, centred, lookup.digits)
        self.details = nn.Parameter(torch.zeros(len(centred), details))

        classes = len(base)
        self.learnt = torch.arange(classes) * (classes > 2)
        self.signs = torch.tensor([1.0, -1.0]) if classes == 2 else torch.ones(classes)
        self.one_hot = torch.eye(classes)
        inputs = len(lookup.used) * (lookup.channels + details) + 2 * classes + 2
        width = min(MAX_WIDTH, max(WIDTH, WIDTH_PER_CLASS * classes))
        start = torch.cat([torch.zeros(self.centred.channels), torch.ones(details)])
        self.body = GatedBody(inputs, width, start.repeat(len(lookup.used)))

    def forward(
        self, codes: Tensor, prediction: Tensor, toward: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        """[rows, used columns]. A `mask` covers the used columns, and `prediction` is under it."""
        indices = self.lookup.indices(codes)
        seen, vectors = self.lookup.at(indices), self.centred.at(indices)
        if self.details.numel():
            details = self.details.gather(0, indices.view(-1, 1).expand(-1, self.details.shape[1]))
            details = self.lookup.digits.joined(details.view(*indices.shape, -1))
            seen, vectors = torch.cat([seen, details], 2), torch.cat([vectors, details], 2)
        if mask is not None:
            seen, vectors = seen * mask[..., None], vectors * mask[..., None]
        one_hot = self.one_hot[self.learnt[toward]]
        deltas = (prediction[:, : len(self.base)] - self.base) / self.scale
        total = (deltas * one_hot).sum(1, keepdim=True)
        context = [seen.flatten(1), deltas, one_hot, total, total.square()]
        coefficients = self.body(torch.cat(context, 1)).view_as(vectors)
        effects: Tensor = (coefficients * vectors).sum(2) * (self.signs * self.scale / 2)[
            toward, None
        ]
        return effects

    def to_onnx(
        self, graph: Graph, codes: str, prediction: str, toward: str, mask: str | None = None
    ) -> str:
        op = graph.op
        lookup, centred = (
            Lookup(one.used, one.offsets, torch.cat([one.vectors, self.details], 1), one.digits)
            for one in (self.lookup, self.centred)
        )
        one_hot = op("Gather", self.one_hot[self.learnt], toward)
        reached = op("Slice", prediction, [0], [len(self.base)], [1])
        deltas = op("Div", op("Sub", reached, self.base), self.scale)
        total = op("MatMul", op("Mul", deltas, one_hot), torch.ones(len(self.base), 1))
        seen = op("Flatten", graph.call(lookup, codes, mask))
        context = op("Concat", seen, deltas, one_hot, total, op("Mul", total, total), axis=1)
        vectors = graph.call(centred, codes, mask)
        coefficients = op("Reshape", graph.call(self.body, context), op("Shape", vectors))
        # ReduceSum's order of adding, and so its result, would vary with the batch.
        sums = op("MatMul", op("Mul", coefficients, vectors), torch.ones(centred.channels, 1))
        effects = op("Flatten", sums)
        return op("Mul", effects, op("Gather", (self.signs * self.scale / 2)[:, None], toward))
