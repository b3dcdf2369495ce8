"""The interface that each kind of input fills. The pipeline never asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import (
    Abilities,
    CurvePoint,
    Feature,
    FeatureGroup,
    Input,
    Split,
    Target,
)
from invase_service.engine.engine import Engine
from invase_service.engine.networks import Networks
from invase_training.core.ties import Ties
from invase_training.nn.outcomes import Outcome

Evaluator = Callable[[Tensor, Tensor], Tensor]
"""From encoded instances and a mask for each, to outputs."""


@dataclass
class Description:
    """What reading the data settled, before anything is trained."""

    input: Input
    features: list[Feature]
    left_out: dict[str, str]
    target: Target
    rows: int
    """How many may be fitted and chosen on."""
    files: dict[str, bytes] = field(default_factory=dict)
    """What goes into the bundle as it was given."""
    split: Split | None = None
    findings: list[Finding] = field(default_factory=list)
    """Doubts about the data, which join the audit's."""
    groups: dict[str, FeatureGroup] = field(default_factory=dict)


@dataclass
class UserModelOutputs:
    """What is known of a caller's own model, beside its outputs for the held-out instances."""

    asked: bool
    truth: Tensor | None
    """The true labels, laid out as the outputs are. NaN marks an instance without one."""
    left_out: dict[str, Indices]
    """For each column that it may use and that is no feature, the groups of like values."""


@dataclass
class HeldOut:
    """The instances that only the audit sees, in random order."""

    inputs: Inputs
    targets: Tensor
    fixed_ranking: Tensor | None = None
    """Scores whose greatest make the global selection. Without them, the selection rates do."""
    own: Floats | None = None
    """The answers of a caller's model that is in the bundle, as in `Encoded`."""
    model: UserModelOutputs | None = None
    """Where `targets` are a model's outputs."""
    ties: Ties | None = None
    weights: Floats | None = None
    """How much each counts in a score, if not all alike. Their mean is 1."""


@dataclass
class Network:
    """A network as it will be served, with many examples of its inputs to check the export on."""

    module: nn.Module
    examples: dict[str, Tensor]
    free_axes: int = 1
    """How many of the inputs' first axes may have any length."""


@dataclass
class Fitted:
    networks: dict[str, Network]
    penalty: float
    curve: list[CurvePoint]
    base: list[float]
    """The prediction that effects start from."""
    abilities: Abilities = field(default_factory=Abilities)
    unread: frozenset[int] = frozenset()
    """The features that the baseline never reacts to."""


@dataclass(frozen=True)
class ReportNouns:
    """How the report speaks of a kind of input."""

    instance: str
    features: str
    fixed_selection: str
    """The selection that is the same for every instance, which the model's should beat."""
    stability: str
    """What a stability under 100% means."""
    reading: str | None = None
    """How the data was read, where a list of the features would not say it."""
    grid: int | None = None
    """The number of features along a side, if they lie on a square."""


class Highlighted(NamedTuple):
    """A phrase that is often a reason."""

    words: list[str]
    effects: list[float]
    """Each word's mean."""
    rows: int


class TrainingModality(ABC):
    """Making one reads and splits the data, and rejects what cannot be trained on."""

    description: Description
    held_out: HeldOut
    outcome: Outcome
    prior: Tensor
    """The output that ignores every feature."""
    terms: ReportNouns
    exact_rows: ClassVar[int]
    """For how many instances the audit can afford `exact_effects`."""
    can_give_away: ClassVar[bool]
    """Whether one feature could hold the answer by mistake, as a column filled in later does."""
    sees_everything: ClassVar[bool] = False
    """Whether its selectors must look at the hidden features too. Low stability is then normal."""
    known_by_absence: Sequence[int] = ()
    """The classes that no selection can show. What theirs lose is not held against the model."""
    fidelity_advice: str | None = None
    """What to do if the selections lose much, where other settings would not help."""

    def redrawn(self, inputs: Inputs, selected: Mask) -> Inputs:
        """Hidden values taken from the row before, which is a random other."""
        kept = np.expand_dims(selected, tuple(range(selected.ndim, inputs.ndim)))
        return np.where(kept, inputs, np.roll(inputs, 1, 0))

    def tallied(self, selected: Mask) -> tuple[list[str], Mask]:
        """What the audit counts in the held-out selections, and which selections hold each."""
        return [feature.name for feature in self.description.features], selected

    def phrases(self, engine: Engine) -> dict[str, list[Highlighted]]:
        """For the report, under what their effects are in."""
        return {}

    @abstractmethod
    def fit(self) -> Fitted:
        """Trains the baseline, the predictor and the selector."""

    @abstractmethod
    def fit_evaluator(self) -> Evaluator:
        """A second predictor. It learns the baseline under random masks, and meets no selector."""

    @abstractmethod
    def exact_effects(
        self, served: Networks, inputs: Inputs, mask: Mask, toward: Indices
    ) -> Floats:
        """What the served effects estimate, worked out as finely as the audit can afford."""
