"""Reads the target: class labels, numbers, or a user model's outputs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Indices
from invase_service.bundle.manifest import Label, LabelColumn, Target
from invase_service.data.batch import LENIENT, Values
from invase_service.engine.warnings import Warnings
from invase_service.errors import InvaseError, quote
from invase_service.modalities.table.encoding import FIRST_VALUE, CategoryEncoder
from invase_service.parsing import durations
from invase_service.parsing.cells import ParseError, category_text
from invase_training.core.settings import Task
from invase_training.data.columns import Forced, read_column
from invase_training.data.features import make_feature
from invase_training.data.ordered import FEW_VALUES, ParsedColumn
from invase_training.data.raw import RawTable
from invase_training.nn.outcomes import MAX_CLASSES

# Whole numbers with more distinct values than this are taken for a quantity.
MAX_NUMBERED_CLASSES = 10
# How far probabilities may add up from 1. Saving with two decimals moves each by up to ROUNDING.
SUM_TOLERANCE, ROUNDING = 0.01, 0.005
# The name of a target that has a column for each class.
SEVERAL_COLUMNS = "predictions"

QueryModel = Callable[[Mapping[str, Indices]], NDArray[np.floating]]
"""Runs the user model on augmented rows. The argument gives each feature's source rows.

The result is shaped like `Labels.values`, with NaN where the model gives no output.
"""


class TooManyClasses(InvaseError):
    """The target is over the class limit, which reading more rows cannot change."""


@dataclass
class Labels:
    target: Target
    present: NDArray[np.bool_]
    """Which of the table's rows have a target."""
    values: NDArray[np.floating]
    """For those rows: class probabilities, or one column of numbers."""
    query: QueryModel | None = None
    """Set if the labels come from a user model that can be run on augmented rows."""
    truth: NDArray[np.floating] | None = None
    """A model's true labels for all of the table's rows, laid out as `values`, or NaN."""

    def only(self, kept: NDArray[np.bool_]) -> "Labels":
        """Keeps a subset. `kept` is a mask over the rows that have a target."""
        present = self.present.copy()
        present[self.present] = kept
        return replace(self, present=present, values=self.values[kept])


def read_target(
    table: RawTable, name: str, task: Task, imitates: bool, forced: Forced = None
) -> Labels:
    values = table.values(name)
    reading = _read(table, name, values, forced)
    labels = _labels(table, name, reading, task, imitates)
    if reading.spelling.fractions and not labels.target.classes:
        labels.target = labels.target.model_copy(update={"fractions": True})
    if not imitates:
        classes = list[Label | None](labels.target.classes)
        column = LabelColumn(name=name, spelling=reading.spelling, classes=classes)
        labels.target = labels.target.model_copy(update={"labels": column})
    return labels


def _labels(
    table: RawTable, name: str, reading: ParsedColumn, task: Task, imitates: bool
) -> Labels:
    values = table.values(name)
    if reading.kind == "date":
        raise InvaseError(f"{quote(name)} holds dates. Make it a number, such as a count of days.")
    if reading.kind in durations.READERS:
        reading = _read(table, name, values, "categorical")
        if task == "regression" or (task == "auto" and len(reading.categories) > FEW_VALUES):
            raise InvaseError(f"{quote(name)} holds times. Make it a number, such as of minutes.")
    if reading.numbers is None:
        if task == "regression":
            raise InvaseError(f"{quote(name)} does not hold numbers, which regression needs.")
        return _named_classes(name, values, reading, imitates)
    present = ~np.isnan(reading.numbers)
    numbers = reading.numbers[present]
    distinct, index = np.unique(numbers, return_inverse=True)
    _check_varies(name, distinct.tolist())
    is_whole = bool((distinct % 1 == 0).all())
    if imitates and task != "regression" and not is_whole and 0 <= distinct[0] <= distinct[-1] <= 1:
        target = Target(name=name, task="classification", classes=[0, 1], imitates_model=True)
        return Labels(target, present, np.stack([1 - numbers, numbers], 1))
    few = len(distinct) <= (MAX_NUMBERED_CLASSES if is_whole else 2) or name in table.categorical
    if task == "regression" or (task == "auto" and not few):
        target = Target(name=name, task="regression", imitates_model=imitates)
        return Labels(target, present, numbers[:, None])
    if _are_names(values, reading, table.is_typed):
        return _named_classes(name, values, _read(table, name, values, "categorical"), imitates)
    classes: list[Label] = [int(n) if n % 1 == 0 else n for n in distinct.tolist()]
    return _one_hot(name, classes, present, index, imitates)


def read_probabilities(
    table: RawTable, names: Sequence[str], classes: Sequence[Label] | None = None
) -> Labels:
    """One column for each class. Unless `classes` are given, the columns name them."""
    columns = [_read(table, name, table.values(name)).numbers for name in names]
    for name, numbers in zip(names, columns, strict=True):
        if numbers is None or (numbers < 0).any() or (numbers > 1).any():
            raise InvaseError(f"{quote(name)} must hold probabilities, from 0 to 1.")
    probabilities = np.stack([column for column in columns if column is not None], 1)
    present = ~np.isnan(probabilities.sum(1))
    wrong = np.flatnonzero(
        present & (abs(probabilities.sum(1) - 1) > SUM_TOLERANCE + ROUNDING * len(names))
    )
    if len(wrong):
        raise InvaseError(
            f"The probabilities on {table.where(wrong[0])} add up to "
            f"{probabilities[wrong[0]].sum():.3g}, not 1. "
            "Give a --predictions column for every class."
        )
    _check_count(names[0], len(names))
    target = Target(
        name=SEVERAL_COLUMNS,
        task="classification",
        classes=list(classes or names),
        imitates_model=True,
    )
    return Labels(
        target, present, probabilities[present] / probabilities[present].sum(1, keepdims=True)
    )


def as_label(value: object) -> Label:
    """A class of a Python model, in the type that JSON gives it."""
    if isinstance(value, str):
        return str(value)
    text = category_text(value)
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.lstrip("-").isdigit() else text


def _read(table: RawTable, name: str, values: Values, forced: Forced = None) -> ParsedColumn:
    try:
        return read_column(name, values, table.spellings[name], forced, table.where)
    except ParseError as error:
        raise InvaseError(f"{quote(name)} cannot be predicted: a value {error}.") from None


def _are_names(values: Values, reading: ParsedColumn, is_typed: bool) -> bool:
    """Whether labels that look like numbers are text all the same, as 007, 10% and 2⁶⁴ are."""
    texts = {value.strip() for value in values if isinstance(value, str)} - {""}
    has_digits = [text for text in texts if text[0].isdigit()]
    is_padded = any(re.fullmatch(r"0\d+", text) for text in has_digits)
    is_huge = reading.numbers is not None and np.nanmax(abs(reading.numbers)) >= 2**53
    return bool(
        (reading.spelling.unit and texts) or is_huge or is_padded or (is_typed and has_digits)
    )


def _named_classes(name: str, values: Values, reading: ParsedColumn, imitates: bool) -> Labels:
    _check_varies(name, list(reading.categories))
    _check_count(name, len(reading.categories))
    texts = sorted(reading.categories)
    feature = make_feature(name, reading, np.arange(0)).model_copy(update={"categories": texts})
    codes = np.array(CategoryEncoder(feature).encode(values, LENIENT, {}, Warnings())[0])
    classes: list[Label] = [text == "true" if reading.kind == "boolean" else text for text in texts]
    present = codes >= FIRST_VALUE
    return _one_hot(name, classes, present, codes[present] - FIRST_VALUE, imitates)


def _one_hot(
    name: str,
    classes: list[Label],
    present: NDArray[np.bool_],
    index: NDArray[np.intp],
    imitates: bool,
) -> Labels:
    _check_count(name, len(classes))
    target = Target(name=name, task="classification", classes=classes, imitates_model=imitates)
    return Labels(target, present, np.eye(len(classes), dtype=np.float32)[index])


def _check_varies(name: str, distinct: Sequence[object]) -> None:
    if len(distinct) < 2:
        has = f"only one class, {quote(distinct[0])}" if distinct else "no values"
        raise InvaseError(f"The target {quote(name)} has {has}. Training needs two or more.")


def _check_count(name: str, classes: int) -> None:
    if classes > MAX_CLASSES:
        raise TooManyClasses(
            f"The target {quote(name)} has at least {classes:,} classes, and the limit is "
            f"{MAX_CLASSES}. Group them or, if it is a quantity, use --task regression."
        )
