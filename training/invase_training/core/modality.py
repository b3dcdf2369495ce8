"""The interface between the training pipeline and a modality: table, text or image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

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
    ModelSource,
    PretrainedWeights,
    Split,
    Target,
)
from invase_service.engine.engine import Engine
from invase_service.engine.networks import Networks
from invase_training.core.ties import SplitConstraints
from invase_training.nn.outcomes import Outcome

Evaluator = Callable[[Tensor, Tensor], Tensor]
"""From encoded instances and a mask for each, to outputs."""


@dataclass
class Description:
    """What is known about the data before training."""

    input: Input
    features: list[Feature]
    left_out: dict[str, str]
    target: Target
    rows: int
    """The number of instances for training and validation."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Files that are copied into the bundle unchanged."""
    split: Split | None = None
    findings: list[Finding] = field(default_factory=list)
    """Findings about the data, which are added to the audit's."""
    groups: dict[str, FeatureGroup] = field(default_factory=dict)
    pretrained: PretrainedWeights | None = None
    model_source: ModelSource | None = None
    has_exact_shap: bool = False
    unseen_pairs: list[tuple[int, int, int, int]] = field(default_factory=list)


@dataclass
class UserModelOutputs:
    """What the audit knows about the user model, apart from its held-out outputs."""

    asked: bool
    truth: Tensor | None
    """The true labels, laid out as the outputs are. NaN marks an instance without one."""
    left_out: dict[str, Indices]
    """Each row's bin, for every left-out column that the user model might use."""


@dataclass
class HeldOut:
    """The instances that only the audit sees, in random order."""

    inputs: Inputs
    targets: Tensor
    fixed_ranking: Tensor | None = None
    """Ranks the features for the global selection. The default is the selection rates."""
    user_outputs: Floats | None = None
    """The outputs of a bundled user model, as in `Encoded`."""
    model: UserModelOutputs | None = None
    """Set if `targets` are a user model's outputs."""
    ties: SplitConstraints | None = None
    weights: Floats | None = None
    """Sample weights with mean 1, or None if unweighted."""
    values: Callable[[slice], Any] | None = None
    """Gives some instances' `Encoded.values`, which exact SHAP values are computed from."""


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
    shap_base: list[float] = field(default_factory=list)
    """The full model's mean prediction, if a network estimates its SHAP values."""
    unread: frozenset[int] = frozenset()
    """The features that the baseline never reacts to."""
    config: dict[str, Any] | None = None
    """The method's hyperparameters, for the manifest."""


@dataclass(frozen=True)
class ReportNouns:
    """The report's modality-specific wording."""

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
    """A modality's training. The constructor reads, validates and splits the data."""

    description: Description
    held_out: HeldOut
    outcome: Outcome
    prior: Tensor
    """The output that ignores every feature."""
    terms: ReportNouns
    exact_rows: ClassVar[int]
    """The number of instances that the audit computes `exact_effects` for."""
    checks_target_leakage: ClassVar[bool]
    """Whether to check single features for target leakage."""
    sees_everything: ClassVar[bool] = False
    """Whether its selectors must look at the hidden features too. Low stability is then normal."""
    known_by_absence: Sequence[int] = ()
    """Classes defined by the absence of evidence. They are exempt from the fidelity check."""
    fidelity_advice: str | None = None
    """What to do if the selections lose much, where other settings would not help."""
    reference_rows = 0
    """After `fit`, the number of instances that `reference_shap` can afford."""

    def reference_shap(self, rows: Indices, toward: Indices) -> Floats:
        """Sampled Shapley values [rows, features] of the full model, in standardised units.

        `rows` are positions in `held_out`, and `toward` is each one's class, or 0 for a number.
        """
        raise NotImplementedError

    def resample_hidden(self, inputs: Inputs, selected: Mask) -> Inputs:
        """Replaces hidden values with those of the previous row. Rows are in random order."""
        kept = np.expand_dims(selected, tuple(range(selected.ndim, inputs.ndim)))
        return np.where(kept, inputs, np.roll(inputs, 1, 0))

    def selection_items(self, selected: Mask) -> tuple[list[str], Mask]:
        """The names that the audit reports selection rates for, and a mask of them per instance."""
        return [feature.name for feature in self.description.features], selected

    def phrases(self, engine: Engine) -> dict[str, list[Highlighted]]:
        """The most frequent phrases among the reasons, keyed by the quantity that they affect."""
        return {}

    @abstractmethod
    def fit(self) -> Fitted:
        """Trains the baseline, the predictor and the selector."""

    @abstractmethod
    def fit_evaluator(self) -> Evaluator:
        """Trains a predictor on random masks, independently of the selector."""

    @abstractmethod
    def exact_effects(
        self, served: Networks, inputs: Inputs, mask: Mask, toward: Indices
    ) -> Floats:
        """Reference values for the served effects, from a slower and more exact computation."""
