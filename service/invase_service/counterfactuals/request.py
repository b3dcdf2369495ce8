"""What a request for counterfactuals asks: its goal, its limits, and what may change."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, get_args

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Change, Feature, Manifest, Target
from invase_service.data.batch import STRICT
from invase_service.engine.predictions import class_index
from invase_service.engine.warnings import Warnings
from invase_service.errors import ErrorDetail, InvalidInput, quote, suggest
from invase_service.modalities.table.encoding import FIRST_VALUE, CategoryEncoder
from invase_service.modalities.table.values import OrderedReader
from invase_service.parsing.cells import NUMBER_TYPES, ParseError

# The most changes in an option, and the most options for an instance.
MAX_CHANGES = MAX_COUNT = 10
_FIXED_KINDS = ("date", "text")


def _invalid(detail: str, *path: str | int) -> InvalidInput:
    return InvalidInput([ErrorDetail(path, detail)])


@dataclass(frozen=True)
class Goal:
    """A class, by its index, or the bounds of a value."""

    target: Target
    label: int | None = None
    at_least: float = -math.inf
    at_most: float = math.inf

    def margin(self, predictions: Floats) -> Floats:
        """How far each row is inside the goal. A value's margin is in standard deviations."""
        target = self.target
        if self.label is None:
            values = predictions[:, 0]
            inside: Floats = (
                np.minimum(values - self.at_least, self.at_most - values) / target.scale
            )
            return inside
        logs = np.log(np.maximum(predictions, 1e-30, dtype=np.float64))
        margin: Floats = logs[:, self.label] - np.delete(logs, self.label, 1).max(1)
        if target.positive is None:
            return margin
        odds = math.log(target.cutoff / (1 - target.cutoff))
        return margin - (odds if target.classes[self.label] == target.positive else -odds)

    def is_met(self, prediction: Mapping[str, Any]) -> bool:
        """Whether a prediction, as a response gives it, reaches the goal."""
        if self.label is None:
            return bool(self.at_least <= prediction["value"] <= self.at_most)
        return bool(prediction["label"] == self.target.classes[self.label])


@dataclass(frozen=True)
class Constraint:
    """The new values that a feature may take."""

    change: Change = "any"
    low: float = -math.inf
    high: float = math.inf
    categories: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Query:
    goal: Goal
    constraints: tuple[Constraint, ...]
    """One for each feature."""
    max_changes: int
    count: int
    is_constrained: bool
    """Whether the wording or the request says anything about what can change."""


def read_query(
    manifest: Manifest, goal: Any, constraints: Any = None, max_changes: Any = 3, count: Any = 1
) -> Query:
    """Raises `InvalidInput`, which points to the part that is wrong."""
    if manifest.input.kind != "table":
        raise _invalid("only a model of tables has counterfactuals", "goal")
    if not manifest.abilities.reasons:
        raise _invalid(
            "this model was trained before there were counterfactuals; retrain it", "goal"
        )
    for name, number, most in [
        ("max_changes", max_changes, MAX_CHANGES),
        ("count", count, MAX_COUNT),
    ]:
        if (
            isinstance(number, bool)
            or not isinstance(number, Integral)
            or not 1 <= int(number) <= most
        ):
            raise _invalid(f"must be a whole number from 1 to {most}", name)
    given = {} if constraints is None else constraints
    if not isinstance(given, Mapping):
        raise _invalid(
            "must be an object with a constraint under each feature's name", "constraints"
        )
    known = {*manifest.feature_names, *manifest.left_out}
    for name in given:
        if name not in known:
            hint = suggest(str(name), manifest.feature_names)
            raise _invalid(f"{quote(name)} is not a feature.{hint}", "constraints", str(name))
    read = tuple(_constraint(feature, given.get(feature.name)) for feature in manifest.features)
    is_constrained = any(f.change or given.get(f.name) is not None for f in manifest.features)
    return Query(_goal(manifest.target, goal), read, int(max_changes), int(count), is_constrained)


def _goal(target: Target, goal: Any) -> Goal:
    if target.classes:
        try:
            return Goal(target, class_index(target.classes, goal))
        except ParseError:
            raise _invalid("must be one of the classes", "goal") from None
        except LookupError as error:
            raise _invalid(str(error), "goal") from None
    if not isinstance(goal, Mapping) or not goal or goal.keys() - {"at_least", "at_most"}:
        raise _invalid(
            'this model predicts a number, so give {"at_least": x} or {"at_most": x}', "goal"
        )
    for key, bound in goal.items():
        is_number = isinstance(bound, NUMBER_TYPES) and not isinstance(bound, bool)
        if not (is_number and abs(bound) < 10**300):
            raise _invalid("must be a finite number", "goal", key)
    found = Goal(target, None, **{key: float(bound) for key, bound in goal.items()})
    if found.at_least > found.at_most:
        raise _invalid("at_least is above at_most", "goal")
    return found


def _constraint(feature: Feature, given: Any) -> Constraint:
    """The wording's constraint, narrowed by the request's."""
    path = "constraints", feature.name
    worded = feature.change or (None if feature.shown else "fixed")
    if given is None:
        return Constraint(worded or ("fixed" if feature.kind in _FIXED_KINDS else "any"))
    if isinstance(given, Collection) and not isinstance(given, str | bytes | Mapping):
        given = list(given)
    if given == "fixed":
        return Constraint("fixed")
    is_wider = isinstance(given, str) and given in get_args(Change) and given != worded
    if worded == "fixed" or (worded in ("up", "down") and is_wider):
        raise _invalid(
            f"the model's wording allows only '{worded}', and a request cannot widen that", *path
        )
    default = Constraint(worded or "any")
    if feature.categories is None:
        if isinstance(given, Mapping) and given and not given.keys() - {"min", "max"}:
            return _with_range(default, feature, given)
        if isinstance(given, str) and given in get_args(Change):
            return replace(default, change=given)  # type: ignore[arg-type]
        raise _invalid("must be 'fixed', 'up', 'down', 'any', or an object with min or max", *path)
    if isinstance(given, list) and given:
        codes = CategoryEncoder(feature).encode(given, STRICT, {}, Warnings())[0]
        for index, code in enumerate(codes):
            if code < FIRST_VALUE:
                hint = suggest(str(given[index]), feature.categories)
                raise _invalid(
                    f"{quote(given[index])} is not a known category.{hint}", *path, index
                )
        return Constraint(
            categories=tuple(feature.categories[code - FIRST_VALUE] for code in sorted(codes))
        )
    if given != "any":
        raise _invalid(
            "must be 'fixed', 'any', or a list of categories, which have no order", *path
        )
    return default


def _with_range(default: Constraint, feature: Feature, given: Mapping[str, Any]) -> Constraint:
    reader, bounds = OrderedReader(feature.name, feature.kind, feature.spelling), {}
    for key, value in given.items():
        if value is None:
            continue
        try:
            bounds[key] = reader.read_one(value, STRICT)
            if math.isnan(bounds[key]):
                raise ParseError("is read as missing, so it is not a bound")
        except ParseError as error:
            raise _invalid(f"{quote(value)} {error}", "constraints", feature.name, key) from None
    low, high = bounds.get("min", -math.inf), bounds.get("max", math.inf)
    if low > high:
        raise _invalid("min is above max", "constraints", feature.name)
    return replace(default, low=low, high=high)
