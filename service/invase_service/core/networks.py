"""What the engine needs of a model's networks, whatever kind of input they take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.core.batch import Batch
from invase_service.core.notices import Warnings

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Objects = NDArray[np.object_]
Inputs = NDArray[Any]
"""Encoded instances, one along the first axis for each."""
Detail = Callable[[int, int], Any]
"""Something about one feature of one instance, given the instance's index and the feature's."""
Describe = Callable[[Indices, Indices], tuple[Objects | None, Objects]]
"""For pairs of an instance and a feature: the values as read, if there are any, and sentences."""


@dataclass
class Encoded:
    inputs: Inputs
    details: dict[str, Detail]
    """Fields that this kind of input adds to an explanation, such as a patch's `boxes`."""
    describe: Describe
    own: Floats | None = None
    """From the caller's own model, if there is one: probabilities, or a standardised value."""
    values: Any = None
    """The instances as they were read, in the form that `Networks.count_bins` takes."""
    describe_among: Callable[[Mask], Describe] | None = None
    """Replaces `describe` once the selections are known, where a sentence depends on them."""


class Networks(ABC):
    """A prediction is a row of class probabilities, or a standardised mean and spread."""

    keys: list[str]
    """The keys of an instance."""
    chunk_rows: int
    """How many instances to run at a time, to bound memory."""
    max_candidates: int
    """How many hidden features `until_agreed` can afford to try at each step, unless `Phrasing`."""
    follows_ranking = False
    """Whether it can afford to try none, and so adds them in the order of their probabilities."""
    takes_predictions = False
    """Whether a caller may send predictions along with the instances."""

    def count_bins(self, batches: Sequence[Any], features: Sequence[int]) -> list[Indices]:
        """For each of these features, which have histograms, the instances in each bin."""
        raise NotImplementedError

    @abstractmethod
    def encode(self, batch: Batch, warnings: Warnings) -> Encoded:
        """Raises `InvalidInput`, and adds lesser doubts to `warnings`."""

    @abstractmethod
    def look(self, inputs: Inputs, threshold: float) -> tuple[Floats, Floats]:
        """Selection probabilities and the full prediction, which may share their work."""

    @abstractmethod
    def full(self, inputs: Inputs) -> Floats:
        """The full prediction alone."""

    @abstractmethod
    def masked(self, inputs: Inputs, mask: Mask) -> Floats:
        """The prediction from the features that `mask` shows."""

    @abstractmethod
    def effects(self, inputs: Inputs, mask: Mask, masked: Floats, toward: Indices) -> Floats:
        """Estimates of the shown features' Shapley values in column `toward` of `masked`."""


class Phrasing(ABC):
    """Networks whose features come in phrases, which the engine must not part.

    Their instances differ in length, so a batch's arrays are as wide as its longest.
    """

    @abstractmethod
    def lengths(self, inputs: Inputs) -> Indices:
        """How many features each instance has."""

    @abstractmethod
    def look_within(self, inputs: Inputs, threshold: float, budget: int) -> tuple[Floats, Floats]:
        """`look`, selecting no more than `budget` features."""

    @abstractmethod
    def extended(
        self, inputs: Inputs, selected: Mask, full: Floats, aim: Floats, budget: int
    ) -> Mask:
        """The selections with the phrases that `until_agreed` adds, to bring them near `aim`."""
