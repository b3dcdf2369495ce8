"""The selector, which ranks an image's patches by what they tell the predictor."""

import torch
from torch import Tensor, nn

from invase_training.methods.image.backbone import GRID, PATCHES
from invase_training.methods.image.views import Views
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.optimization import Descent

BATCH, RATE, RIDGE = 128, 1e-2, 0.03
# Most patches tell little, so scores start low. Their offset moves this many times as fast.
START, OFFSET_GAIN = -2, 5
# The share of a patch's score that comes from the patches beside it.
NEIGHBOURS = 0.4


class PatchSelector(nn.Module):
    """Gives each patch a score: the log-odds that it alone would tell the predictor the answer.

    One set of weights serves all classes. A selector that scored patches for the class that it
    already knows would pick grass to say "dog".
    """

    def __init__(self, whole: Views) -> None:
        super().__init__()
        mean, std = whole.statistics()
        self.mean, self.std = mean[1], std[1]
        self.weights = nn.Parameter(torch.zeros(len(self.mean)))
        self.offset = nn.Parameter(torch.zeros(()))
        places = torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)).float()
        beside = (torch.cdist(places, places, p=1) == 1).float()
        self.blend = (1 - NEIGHBOURS) * torch.eye(PATCHES) + NEIGHBOURS * beside / beside.sum(0)

    def worth(self, patches: Tensor) -> Tensor:
        weights = self.weights / self.std
        return patches @ weights - self.mean @ weights + OFFSET_GAIN * self.offset + START

    def forward(self, features: Tensor) -> Tensor:
        """Patches that lie together show a thing better than scattered ones do."""
        return self.worth(features[:, 1:]) @ self.blend

    def to_onnx(self, graph: Graph, features: str) -> str:
        patches = graph.op("Slice", features, [1], [1 + PATCHES], [1])
        worth = graph.op("MatMul", patches, self.weights / self.std)
        return graph.op("MatMul", graph.op("Add", worth, self.worth(0 * self.mean)), self.blend)

    def fit(self, whole: Views, images: Tensor, masks: Tensor, told: Tensor, steps: int) -> None:
        """Each mask of one of `images` told the predictor the share `told` of what all does.

        A mask's odds of telling are modelled as the sum of its patches' odds.
        """
        sizes = masks.sum(1, keepdim=True)
        places = masks.byte().argsort(dim=1, descending=True, stable=True)[:, : sizes.max()]
        is_hidden = torch.arange(places.shape[1]) >= sizes
        descent = Descent(self.parameters(), steps, RATE)
        for _ in descent:
            some = torch.randint(len(told), (BATCH,))
            patches = whole.features[images[some, None], 1 + places[some]].float()
            odds = self.worth(patches).masked_fill(is_hidden[some], -torch.inf).logsumexp(1)
            loss = nn.functional.binary_cross_entropy_with_logits(odds, told[some])
            descent.step(loss + RIDGE * self.weights.square().sum())
