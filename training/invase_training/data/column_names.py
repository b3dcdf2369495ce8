"""Resolves a frame's column labels, which may be any Python objects, to column names."""

import os
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from invase_service.data.tables import Table, table_of
from invase_service.errors import InvalidInput, InvaseError
from invase_training.core.request import Request

_COLUMN_OPTIONS = {"target", "predictions", "drop", "categorical", "numeric", "model_inputs"}
_COLUMN_OPTIONS |= {"time", "group", "weight"}


def with_names(request: Request) -> Request:
    """Loads in-memory data, and turns every column option into a list of names."""
    if request.test is not None and not isinstance(request.test, str | os.PathLike):
        request = replace(request, test=_frame_or_table(in_memory(request.test)))
    if isinstance(request.data, str | os.PathLike):
        return request
    table = in_memory(request.data)
    named: dict[str, Any] = {
        field.name: _names(table, field.name, given)
        for field in fields(request)
        if field.name in _COLUMN_OPTIONS
        and (given := getattr(request, field.name)) is not None
        and not callable(given)
    }
    return replace(request, data=_frame_or_table(table), **named)


def in_memory(data: Any) -> Table:
    try:
        return table_of(data)
    except InvalidInput as error:
        raise InvaseError(f"The data cannot be read: {error.faults[0].detail}.") from None


def _frame_or_table(table: Table) -> Any:
    return table if table.frame is None else table.frame


def _names(table: Table, option: str, given: Any) -> list[str]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    if is_one or (isinstance(given, tuple) and _matching_names(table, given)):
        given = [given]
    given = list(given)
    if option in ("target", "predictions") and len(given) > len(table.labels):
        raise InvaseError(
            f"{option} must name a column, and not hold its values. Add them to the table first."
        )
    return [name for label in given for name in _matching_names(table, label) or [str(label)]]


def _matching_names(table: Table, label: Any) -> list[str]:
    """As in pandas, a label of the top level stands for all the columns under it."""
    start = label if isinstance(label, tuple) else (label,)
    if str(label) in table.names:
        return [str(label)]
    return [
        str(other)
        for other in table.labels
        if start and isinstance(other, tuple) and other[: len(start)] == start
    ]
