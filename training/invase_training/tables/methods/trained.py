"""What every method returns."""

from dataclasses import dataclass, field

from torch import nn

from invase_service.bundle.manifest import CurvePoint
from invase_training.tables.layers.gated import ColumnNetwork


@dataclass
class Trained:
    """Three frozen networks over the same used columns."""

    selector: nn.Module
    """From codes to the used columns' selection probabilities."""
    predictor: ColumnNetwork
    baseline: ColumnNetwork
    penalty: float
    curve: list[CurvePoint] = field(default_factory=list)
