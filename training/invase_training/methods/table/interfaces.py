"""What a method is given and what it returns. Each of these can be replaced on its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor, nn

from invase_service.bundle.manifest import Abilities, CurvePoint
from invase_training.core.settings import Settings
from invase_training.data.encoded_table import TrainingTable
from invase_training.nn.tabular.gated import ColumnNetwork


class Teacher(Protocol):
    """The model that is distilled into the baseline and the predictor."""

    def __call__(self, codes: Tensor) -> Tensor:
        """A predictive distribution for each row, real or augmented."""

    def columns(self) -> set[int]:
        """The columns that its predictions may depend on."""


@dataclass(frozen=True)
class Screened:
    """The columns that the networks read, and how the teacher depends on each."""

    used: Tensor
    importance: Tensor
    """The mean divergence that replacing its value causes, as a share of the information."""
    coverage: Tensor
    """The fraction of the rows whose prediction depends on it."""


@dataclass
class SelectorData:
    """What a selector is trained from."""

    predictor: ColumnNetwork
    codes: Tensor
    """Rows to fit on."""
    held_out: Tensor
    """Held-out rows, to choose the penalty on."""
    held_out_targets: Tensor
    """The teacher's distributions for those."""
    screened: Screened


@dataclass
class Selection:
    selector: nn.Module
    """From codes, and a threshold for each row, to the used columns' selection probabilities."""
    penalty: float
    curve: list[CurvePoint]


@dataclass
class Trained:
    """Three frozen networks over the same used columns. Two of them may be one."""

    selector: nn.Module
    predictor: ColumnNetwork
    baseline: ColumnNetwork
    penalty: float
    curve: list[CurvePoint] = field(default_factory=list)
    abilities: Abilities = field(default_factory=Abilities)
    read: set[int] | None = None
    """The columns that the user model depends on, if known."""


Method = Callable[[TrainingTable, Settings], Trained]
SelectorTraining = Callable[[TrainingTable, Settings, SelectorData], Selection]
