"""The selector, which ranks an image's patches by how informative they are to the predictor."""

import torch
from torch import Tensor, nn

from invase_training.methods.image.backbone import GRID, PATCHES
from invase_training.methods.image.views import Views
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.optimization import OneCycleAdamW

BATCH_SIZE, LEARNING_RATE, RIDGE = 128, 1e-2, 0.03
# Most patches are uninformative, so scores start low. The offset learns this many times as fast.
INITIAL_LOGIT, OFFSET_GAIN = -2, 5
# Spatial smoothing: the fraction of a patch's score that comes from its four neighbours.
NEIGHBOUR_WEIGHT = 0.4


class PatchSelector(nn.Module):
    """Scores each patch by the log-odds that it alone would recover the full prediction.

    All classes share one set of weights. That makes it harder, but not impossible, for the choice
    of patches to encode the class.
    """

    def __init__(self, whole: Views) -> None:
        super().__init__()
        mean, std = whole.statistics()
        self.mean, self.std = mean[1], std[1]
        self.weights = nn.Parameter(torch.zeros(len(self.mean)))
        self.offset = nn.Parameter(torch.zeros(()))
        positions = torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)).float()
        adjacent = (torch.cdist(positions, positions, p=1) == 1).float()
        self.smoothing = (1 - NEIGHBOUR_WEIGHT) * torch.eye(
            PATCHES
        ) + NEIGHBOUR_WEIGHT * adjacent / adjacent.sum(0)

    def logits(self, patches: Tensor) -> Tensor:
        weights = self.weights / self.std
        return patches @ weights - self.mean @ weights + OFFSET_GAIN * self.offset + INITIAL_LOGIT

    def forward(self, features: Tensor) -> Tensor:
        """Smoothed scores, since adjacent patches show an object better than scattered ones."""
        return self.logits(features[:, 1:]) @ self.smoothing

    def to_onnx(self, graph: Graph, features: str) -> str:
        patches = graph.op("Slice", features, [1], [1 + PATCHES], [1])
        logits = graph.op("MatMul", patches, self.weights / self.std)
        return graph.op(
            "MatMul", graph.op("Add", logits, self.logits(0 * self.mean)), self.smoothing
        )

    def fit(
        self, whole: Views, images: Tensor, masks: Tensor, recovered: Tensor, steps: int
    ) -> None:
        """`recovered` is the fraction of its image's information that each mask gave the predictor.

        This is multiple-instance learning: a mask's odds are the sum of its patches' odds.
        """
        sizes = masks.sum(1, keepdim=True)
        positions = masks.byte().argsort(dim=1, descending=True, stable=True)[:, : sizes.max()]
        is_hidden = torch.arange(positions.shape[1]) >= sizes
        optimizer = OneCycleAdamW(self.parameters(), steps, LEARNING_RATE)
        for _ in optimizer:
            batch = torch.randint(len(recovered), (BATCH_SIZE,))
            patches = whole.features[images[batch, None], 1 + positions[batch]].float()
            odds = self.logits(patches).masked_fill(is_hidden[batch], -torch.inf).logsumexp(1)
            loss = nn.functional.binary_cross_entropy_with_logits(odds, recovered[batch])
            optimizer.step(loss + RIDGE * self.weights.square().sum())
