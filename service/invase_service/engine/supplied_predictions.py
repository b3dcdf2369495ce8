"""Predictions that a request supplies with its instances, to explain in place of the full ones."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Target
from invase_service.data.batch import listed, match_columns
from invase_service.data.dtypes import column_values, library_of
from invase_service.data.tables import Table, table_of
from invase_service.engine.predictions import class_index
from invase_service.errors import MAX_ERRORS, ErrorDetail, InvalidInput, quote
from invase_service.parsing.cells import NUMBER_TYPES, ParseError

# Probabilities that were rounded to two places may miss 1 by this much. They are scaled to fit,
# unless they miss it by no more than 32-bit arithmetic does.
SUM_TOLERANCE, ROUNDING = 0.015, 1e-6
# Predictions that were rounded to this many places still count as the model's own. With many
# classes, their errors can add up to more than `SUM_TOLERANCE`.
DECIMALS, ROUNDING_ERROR = 3, 0.0005
# In the target's standard deviations. It keeps a divergence finite in 32 bits.
MAX_DISTANCE = 1e6


def predictions_error(detail: str, *path: str | int) -> InvalidInput:
    return InvalidInput([ErrorDetail(("predictions", *path), detail)])


def check_count(supplied: Sequence[Any] | None, instances: int) -> None:
    if supplied is not None and len(supplied) != instances:
        raise predictions_error(
            f"must hold one for each instance: {instances:,}, and not {len(supplied):,}"
        )


def gather(predictions: Any, instances: Table | list[Any]) -> tuple[list[Any] | None, list[str]]:
    """What Python callers pass, as a request's list, and the frame's columns that it came from."""
    if predictions is None:
        return None, []
    names = column_names(predictions)
    is_tuple = isinstance(predictions, tuple)
    if isinstance(instances, Table) and is_tuple and str(predictions) in instances.names:
        names = [str(predictions)]
    if names:
        if isinstance(instances, Table):
            found = find_columns(names, instances.names)
            return _by_row(instances, found), found
        if isinstance(predictions, str):
            raise predictions_error("can name a column only if the instances are a frame")
    if library_of(predictions) == "pyarrow" and hasattr(predictions, "type"):
        predictions = column_values(predictions)
    elif any(hasattr(type(predictions), name) for name in ("columns", "collect")):
        table = table_of(predictions)
        return _by_row(table, find_columns(table.names, table.names)), []
    if hasattr(predictions, "tolist"):
        predictions = predictions.tolist()
    if isinstance(predictions, Mapping | bytes) or not isinstance(predictions, Iterable):
        raise predictions_error("must be a list or an array, with one for each instance")
    return [
        {str(name): share for name, share in one.items()} if isinstance(one, Mapping) else one
        for one in predictions
    ], []


def column_names(predictions: Any) -> list[str]:
    """The columns that a Python caller names. Empty if it passes the predictions themselves."""
    names = [predictions] if isinstance(predictions, str) else predictions
    are_names = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
    return list(names) if are_names else []


def find_columns(names: Sequence[str], present: Sequence[str]) -> list[str]:
    try:
        found = match_columns(names, present)
    except InvalidInput as error:
        raise predictions_error(error.faults[0].detail) from None
    if len(set(found)) < len(found):
        raise predictions_error("a column is named twice")
    return found


def _by_row(table: Table, names: Sequence[str]) -> list[Any]:
    return by_row({name: listed(table.values(table.names.index(name))) for name in names})


def by_row(columns: Mapping[str, Sequence[Any]]) -> list[Any]:
    """One column holds numbers. Several are named after the classes."""
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) if len(row) > 1 else row[0] for row in rows]


def read_predictions(target: Target, supplied: Sequence[Any]) -> Floats:
    """A row of class probabilities for each, or of one value in the target's units."""
    place = cache(partial(class_index, target.classes))
    rows: list[list[float]] = []
    errors: list[ErrorDetail] = []
    for index, one in enumerate(supplied):
        if isinstance(one, np.ndarray):
            one = one.tolist()
        if isinstance(one, list | tuple) and len(one) == 1:
            one = one[0]
        try:
            rows.append(
                _probabilities(target, one, place) if target.classes else [_value(target, one)]
            )
        except InvalidInput as error:
            path, detail = error.faults[0]
            errors.append(ErrorDetail(("predictions", index, *path[1:]), detail))
            if len(errors) == MAX_ERRORS:
                break
    if errors:
        raise InvalidInput(errors)
    return np.array(rows, dtype=np.float64).reshape(len(supplied), len(target.classes) or 1)


def _value(target: Target, one: Any) -> float:
    value = _number(one)
    if abs(value - target.centre) > MAX_DISTANCE * target.scale:
        raise predictions_error(f"{quote(one)} is too far from any value that this model predicts")
    return value


def _probabilities(target: Target, one: Any, place: Callable[[Any], int]) -> list[float]:
    count = len(target.classes)
    if isinstance(one, Mapping):
        named: dict[int, float] = {}
        for name, share in one.items():
            try:
                at = place(name)
            except (LookupError, ParseError) as error:
                raise predictions_error(str(error), name) from None
            if at in named:
                raise predictions_error(f"{quote(name)} names a class for the second time", name)
            named[at] = _probability(share, name)
        shares = [named.get(at, 0.0) for at in range(count)]
    elif isinstance(one, list | tuple):
        if len(one) != count:
            raise predictions_error(
                f"holds {len(one):,} probabilities, and the model has {count} classes"
            )
        shares = [_probability(share, at) for at, share in enumerate(one)]
    elif count != 2:
        raise predictions_error(f"the model has {count} classes, so give the probability of each")
    else:
        share = _probability(one)
        is_first = target.positive is not None and target.classes.index(target.positive) == 0
        return [share, 1 - share] if is_first else [1 - share, share]
    total = math.fsum(shares)
    if not total or abs(total - 1) > max(SUM_TOLERANCE, count * ROUNDING_ERROR):
        raise predictions_error(f"the probabilities add up to {total:.4g}, and not to 1")
    return shares if abs(total - 1) <= ROUNDING else [share / total for share in shares]


def _probability(value: Any, *path: str | int) -> float:
    number = _number(value, *path)
    if not 0 <= number <= 1:
        raise predictions_error(f"{quote(value)} is not a probability, from 0 to 1", *path)
    return number


def _number(value: Any, *path: str | int) -> float:
    if value is None:
        raise predictions_error("the prediction is missing", *path)
    if isinstance(value, bool) or not isinstance(value, NUMBER_TYPES):
        raise predictions_error(f"{quote(value)} is not a number", *path)
    if not (value.bit_length() < 1024 if isinstance(value, int) else math.isfinite(value)):
        raise predictions_error(f"{quote(value)} is not a finite number", *path)
    return float(value)
