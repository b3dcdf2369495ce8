"""Instances on their way in: rows, frames, files and tensors all become named columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Spelling
from invase_service.errors import MAX_ERRORS, ErrorDetail, InvalidInput, nearest, quote
from invase_service.parsing.cells import fold

Values = Sequence[Any] | NDArray[Any]
# Looking for a near match is slow, so only the first faults get one, from the first spare columns.
_HINTS, _SURPLUS_COMPARED = 3, 200


@dataclass(frozen=True)
class Dialect:
    """How the source of some values writes them."""

    strict: bool = False
    """Rows have a null of their own, so there NaN and mistyped values are faults, not gaps."""
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    """A file's own decimal marks and date orders, which overrule the training file's."""


LENIENT, STRICT = Dialect(), Dialect(strict=True)


@dataclass(frozen=True)
class Batch:
    """A column of raw values for each input of a model, in the model's order."""

    columns: Sequence[Values]
    dialect: Dialect = LENIENT
    surplus: Sequence[tuple[Sequence[int], Collection[Any]]] = ()
    """Instances that came with more than the model's inputs: their indices, and their keys."""
    supplied: Sequence[Any] | None = None
    """The caller's own prediction for each instance, not yet checked."""

    def __len__(self) -> int:
        return len(self.columns[0])


def listed(values: Values) -> list[Any]:
    items: list[Any] = values.tolist() if isinstance(values, np.ndarray) else list(values)
    return items


def from_rows(rows: Sequence[Any], names: Sequence[str]) -> Batch:
    try:
        if not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
            raise TypeError
        picked = list(map(itemgetter(*names), rows))
    except (KeyError, TypeError):
        raise InvalidInput(_row_faults(rows, names)) from None
    columns = [picked] if len(names) == 1 else list(zip(*picked, strict=True))
    surplus = [([index], row) for index, row in enumerate(rows) if len(row) > len(names)]
    return Batch(columns or [()] * len(names), STRICT, surplus)


def from_columns(
    present: Sequence[str], read: Callable[[int], Values], names: Sequence[str]
) -> Batch:
    """`read` gives the values of one of the `present` columns, by its index."""
    found = match_columns(names, present)
    indices = {name: index for index, name in enumerate(present)}
    columns = [read(indices[name]) for name in found]
    return Batch(columns, surplus=[(range(len(columns[0])), set(present) - set(found))])


def match_columns(names: Sequence[str], present: Sequence[str]) -> list[str]:
    """For each name, the one column that has it, overlooking padding and case where need be."""
    counts, folded = Counter(present), defaultdict(list)
    for column in present:
        folded[fold(column)].append(column)
    faults: list[ErrorDetail] = []
    found, exact = [], set(names)
    for name in names:
        matches = [name] * counts[name] or [c for c in folded[fold(name)] if c not in exact]
        if len(matches) != 1:
            detail = "more than one column is" if matches else "no column is"
            hint = "" if matches or len(faults) >= _HINTS else _near(name, present, exact)
            faults.append(ErrorDetail(("columns", name), f"{detail} named {quote(name)}{hint}"))
        found += matches
    if faults:
        raise InvalidInput(faults)
    return found


def _row_faults(rows: Sequence[Any], names: Sequence[str]) -> list[ErrorDetail]:
    faults: list[ErrorDetail] = []
    for index, row in enumerate(rows):
        if len(faults) >= MAX_ERRORS:
            break
        if not isinstance(row, Mapping):
            faults.append(
                ErrorDetail(("instances", index), "an instance must be an object of features")
            )
            continue
        for name in names:
            if name not in row:
                keys = islice(row, len(names) + _SURPLUS_COMPARED)
                hint = _near(name, keys, set(names)) if len(faults) < _HINTS else ""
                detail = f"{quote(name)} is absent{hint}; send null if it is unknown"
                faults.append(ErrorDetail(("instances", index, name), detail))
    return faults


def _near(name: str, present: Iterable[Any], taken: Collection[str]) -> str:
    """A remark on the spare column that is most like an absent one, if any is."""
    spare = (key for key in present if isinstance(key, str) and key not in taken)
    found = nearest(name, islice(spare, _SURPLUS_COMPARED))
    return f" (but there is {quote(found)})" if found else ""
