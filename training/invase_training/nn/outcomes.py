"""What the networks predict: a distribution over classes, or a Gaussian over a number.

A network's `output` is unconstrained. A `distribution` is one row of probabilities, or a mean and a
standard deviation. An observed label is a distribution too (one-hot, or with zero variance), so one
loss serves both supervised learning and distillation.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_service.evaluation.metrics import LEAST_PROBABILITY, LOG_STD_RANGE
from invase_training.nn.onnx_graph import Graph

# Every row holds a probability for each class, in training and in a response.
MAX_CLASSES = 200
# In standard deviations of the target. No feature is selected for a much smaller effect.
RESOLUTION = 0.1
# Rows added to each class's count (Jeffreys' prior), so that a class with none stays possible.
PSEUDO_COUNT = 0.5


class Outcome(ABC):
    width: int
    max_information = math.inf
    """In nats. Penalties are shares of the information, but of no more than this."""

    @abstractmethod
    def distribution(self, output: Tensor) -> Tensor: ...

    @abstractmethod
    def distribution_to_onnx(self, graph: Graph, output: str) -> str: ...

    @abstractmethod
    def cross_entropy(self, target: Tensor, output: Tensor) -> Tensor:
        """Nats per row."""

    @abstractmethod
    def output_for(self, distribution: Tensor) -> Tensor:
        """The inverse of `distribution`."""

    @abstractmethod
    def prior(self, targets: Tensor) -> Tensor:
        """The best output that ignores every feature."""

    def with_noise_floor(self, output: Tensor) -> Tensor:
        """`output` with a noise floor, so that negligible differences do not justify a feature."""
        return output

    def floored(self, distribution: Tensor) -> Tensor:
        """`with_noise_floor`, for a distribution."""
        return self.distribution(self.with_noise_floor(self.output_for(distribution)))

    def divergence(self, target: Tensor, output: Tensor) -> Tensor:
        """KL(target || output) per row."""
        entropy = self.cross_entropy(target, self.output_for(target))
        return self.cross_entropy(target, output) - entropy


@dataclass
class Classes(Outcome):
    width: int
    # A nat costs as much accuracy among many classes as between two.
    max_information = math.log(2)

    def distribution(self, output: Tensor) -> Tensor:
        return output.softmax(-1)

    def distribution_to_onnx(self, graph: Graph, output: str) -> str:
        return graph.op("Softmax", output)

    def cross_entropy(self, target: Tensor, output: Tensor) -> Tensor:
        # Over a short last axis this is several times faster than log_softmax.
        return output.logsumexp(-1) - (target * output).sum(-1)

    def output_for(self, distribution: Tensor) -> Tensor:
        return distribution.clamp_min(LEAST_PROBABILITY).log()

    def prior(self, targets: Tensor) -> Tensor:
        counts = targets.sum(0) + PSEUDO_COUNT
        return self.output_for(counts / (len(targets) + PSEUDO_COUNT * self.width))


@dataclass
class Gaussian(Outcome):
    """Over the standardised target; the manifest holds its centre and scale."""

    width: int = 2

    def distribution(self, output: Tensor) -> Tensor:
        return torch.stack([output[..., 0], output[..., 1].clamp(*LOG_STD_RANGE).exp()], -1)

    def distribution_to_onnx(self, graph: Graph, output: str) -> str:
        std = graph.op("Exp", graph.op("Clip", graph.column(output, 1), *LOG_STD_RANGE))
        return graph.op("Concat", graph.column(output, 0), std, axis=1)

    def cross_entropy(self, target: Tensor, output: Tensor) -> Tensor:
        # Straight-through gradient, so that a log standard deviation past the clamp can recover.
        log_std = output[..., 1]
        log_std = log_std + (log_std.clamp(*LOG_STD_RANGE) - log_std).detach()
        std = target[..., 1].clamp_min(math.exp(LOG_STD_RANGE[0]))
        error = (target[..., 0] - output[..., 0]).square() + std.square()
        # Above the ceiling the gradient only lowers it, or a large error would raise it for ever.
        weighing = log_std.where(output[..., 1] <= LOG_STD_RANGE[1], log_std.detach())
        return log_std + 0.5 * error * (-2 * weighing).exp()

    def output_for(self, distribution: Tensor) -> Tensor:
        log_std = distribution[..., 1].log().clamp(*LOG_STD_RANGE)
        return torch.stack([distribution[..., 0], log_std], -1)

    def prior(self, targets: Tensor) -> Tensor:
        return self.output_for(torch.stack([targets[:, 0].mean(), targets[:, 0].std()]))

    def with_noise_floor(self, output: Tensor) -> Tensor:
        # With the tiny variance of a noiseless target, any approximation error would count.
        std = (self.distribution(output)[..., 1].square() + RESOLUTION**2).sqrt()
        return torch.stack([output[..., 0], std.log()], -1)
