"""From the labels that a Python caller gives, which may be any objects, to columns' names."""

import os
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from invase_service.data.tables import Table, table_of
from invase_service.errors import InvalidInput, InvaseError
from invase_training.core.request import Request

_NAMING = {"target", "predictions", "drop", "categorical", "numeric", "model_inputs"}
_NAMING |= {"time", "group", "weight"}


def with_names(request: Request) -> Request:
    """The request with its data in memory, and a list of names for each option that has any."""
    if request.test is not None and not isinstance(request.test, str | os.PathLike):
        request = replace(request, test=_frame_or_table(in_memory(request.test)))
    if isinstance(request.data, str | os.PathLike):
        return request
    table = in_memory(request.data)
    named: dict[str, Any] = {
        field.name: _names(table, field.name, given)
        for field in fields(request)
        if field.name in _NAMING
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
    if is_one or (isinstance(given, tuple) and _under(table, given)):
        given = [given]
    given = list(given)
    if option in ("target", "predictions") and len(given) > len(table.labels):
        raise InvaseError(
            f"{option} must name a column, and not hold its values. Add them to the table first."
        )
    return [name for label in given for name in _under(table, label) or [str(label)]]


def _under(table: Table, label: Any) -> list[str]:
    """As in pandas, a label of the top level stands for all the columns under it."""
    start = label if isinstance(label, tuple) else (label,)
    if str(label) in table.names:
        return [str(label)]
    return [
        str(other)
        for other in table.labels
        if start and isinstance(other, tuple) and other[: len(start)] == start
    ]
