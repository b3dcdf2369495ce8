"""What the engine needs from a model. Each modality implements it; the engine never asks which."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from invase_service.arrays import Floats, Indices, Inputs, Mask, Objects
from invase_service.data.batch import Batch
from invase_service.engine.until_agreed import Search, extend_greedily
from invase_service.engine.warnings import Warnings

Detail = Callable[[int, int], Any]
"""A fact about one feature of one instance, given the instance's index and the feature's."""
Describe = Callable[[Indices, Indices], tuple[Objects | None, Objects]]
"""For pairs of an instance and a feature: the values as read, if there are any, and sentences."""


@dataclass
class Encoded:
    """A batch in the form that the networks take, and what is needed to describe it."""

    inputs: Inputs
    details: dict[str, Detail]
    """Fields that this modality adds to an explanation, such as a patch's `boxes`."""
    describe: Describe
    user_outputs: Floats | None = None
    """The user model's probabilities or standardised value, if the bundle has a user model."""
    values: Any = None
    """The instances as they were read. Only the modality looks inside."""
    describe_among: Callable[[Mask], Describe] | None = None
    """Replaces `describe` once the selections are known, where a sentence depends on them."""


class ShapValues(NamedTuple):
    """For each row's class `toward`: a base, and [rows, features] of effects on the prediction."""

    base: Floats
    effects: Floats
    raw_base: Floats | None = None
    raw_effects: Floats | None = None
    """A tree library's own values, in margin units, if the effects are exact."""


class Networks(ABC):
    """Selection, prediction, extension and attribution for one model.

    A prediction is a row of class probabilities, or a standardised mean and standard deviation.
    """

    keys: list[str]
    """The keys of an instance."""
    names: list[str]
    """The names of the features that a selection can hold."""
    chunk_rows: int
    """How many instances to run at a time, to bound memory."""
    part_rows: ClassVar[int | None] = None
    """Where arrays grow with the longest instance, how many instances to encode at a time."""
    takes_predictions: ClassVar[bool] = False
    """Whether a request may supply predictions along with the instances."""
    has_columns: ClassVar[bool] = False
    """Whether its features are a table's columns, which can be tracked and audited by name."""
    variable_length: ClassVar[bool] = False
    """Whether instances differ in their number of features, which are then named by position."""

    @abstractmethod
    def encode(self, batch: Batch, warnings: Warnings) -> Encoded:
        """Raises `InvalidInput` for errors, and adds warnings to `warnings`."""

    @abstractmethod
    def select(self, inputs: Inputs, threshold: float, budget: int) -> tuple[Floats, Floats]:
        """Selection probabilities and the full prediction, which may share their work.

        The engine trims a selection of more than `budget` features, so `budget` may be ignored.
        """

    @abstractmethod
    def full(self, inputs: Inputs) -> Floats:
        """The full prediction alone."""

    @abstractmethod
    def masked(self, inputs: Inputs, mask: Mask) -> Floats:
        """The prediction from the features that `mask` shows."""

    @abstractmethod
    def effects(self, inputs: Inputs, mask: Mask, masked: Floats, toward: Indices) -> Floats:
        """Estimates of the shown features' Shapley values in column `toward` of `masked`."""

    def shap(self, inputs: Inputs, values: Any, full: Floats, toward: Indices) -> ShapValues:
        """Shapley values of `full` over all features, if the manifest's abilities include them.

        `values` is as in `Encoded`. Unlike other methods, this gets a whole batch.
        """
        raise NotImplementedError

    def extend(self, search: Search) -> None:
        """`until_agreed`: adds to the search's selections, and updates its masked predictions."""
        extend_greedily(search)

    def lengths(self, inputs: Inputs) -> Indices | None:
        """Each instance's number of features, if that varies. Arrays are as wide as the longest."""
        return None
