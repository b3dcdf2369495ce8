"""A caller's own ids for its instances, which are returned with their results."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from invase_service.data.batch import listed
from invase_service.data.dtypes import column_values
from invase_service.errors import ErrorDetail, InvalidInput, quote

Id = str | int
MAX_ID_LENGTH = 256


def read_ids(given: Any, instances: int) -> list[Id] | None:
    """From a list, an array or a series. Raises `InvalidInput` unless each instance has one."""
    if given is None:
        return None
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InvalidInput([ErrorDetail(("ids",), "must be a list, with one for each instance")])
    ids = listed(column_values(given))
    if len(ids) != instances:
        detail = f"must hold one for each instance: {instances:,}, and not {len(ids):,}"
        raise InvalidInput([ErrorDetail(("ids",), detail)])
    for at, one in enumerate(ids):
        if isinstance(one, Integral) and not isinstance(one, bool) and -(2**63) <= int(one) < 2**64:
            ids[at] = int(one)
        elif not isinstance(one, str) or len(one) > MAX_ID_LENGTH:
            detail = f"is not a 64-bit integer, or a text of up to {MAX_ID_LENGTH} characters"
            raise InvalidInput([ErrorDetail(("ids", at), f"{quote(one)} {detail}")])
    return ids


def identified(results: list[dict[str, Any]], ids: Iterable[Id] | None) -> list[dict[str, Any]]:
    """The results, each with its `id` first."""
    if ids is None:
        return results
    return [{"id": one, **result} for one, result in zip(ids, results, strict=True)]
