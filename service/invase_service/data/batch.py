"""`Batch`: the named columns that rows, dataframes, files and tensors are all converted to."""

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
# Fuzzy matching is slow, so only the first errors get a hint, from the first unused columns.
_MAX_HINTS, _MAX_COMPARED = 3, 200


@dataclass(frozen=True)
class Dialect:
    """The conventions of the source that a batch's values came from."""

    strict: bool = False
    """Whether NaN and wrongly typed values are errors. True for rows, which can hold null."""
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    """The decimal marks and date orders of this file, which override the training file's."""


LENIENT, STRICT = Dialect(), Dialect(strict=True)


@dataclass(frozen=True)
class Batch:
    """A column of raw values for each input of a model, in the model's order."""

    columns: Sequence[Values]
    dialect: Dialect = LENIENT
    surplus: Sequence[tuple[Sequence[int], Collection[Any]]] = ()
    """The indices and keys of instances that have fields the model does not use."""
    supplied: Sequence[Any] | None = None
    """The supplied prediction for each instance, not yet validated."""
    ids: Sequence[str | int] | None = None
    """The caller's id for each instance."""

    def __len__(self) -> int:
        return len(self.columns[0])


def listed(values: Values) -> list[Any]:
    """Convert a column to a list of Python objects."""
    items: list[Any] = values.tolist() if isinstance(values, np.ndarray) else list(values)
    return items


def from_rows(rows: Sequence[Any], names: Sequence[str]) -> Batch:
    """Build a batch from dicts. Raises `InvalidInput` if a row lacks one of `names`."""
    try:
        if not all(issubclass(kind, Mapping) for kind in set(map(type, rows)) - {dict}):
            raise TypeError
        picked = list(map(itemgetter(*names), rows))
    except (KeyError, TypeError):
        raise InvalidInput(_row_errors(rows, names)) from None
    columns = [picked] if len(names) == 1 else list(zip(*picked, strict=True))
    width = len(names)
    surplus = [([index], row) for index, row in enumerate(rows) if len(row) > width]
    return Batch(columns or [()] * len(names), STRICT, surplus)


def from_columns(
    present: Sequence[str], read: Callable[[int], Values], names: Sequence[str]
) -> Batch:
    """Build a batch from a table. `read` returns a column, given its index in `present`."""
    found = match_columns(names, present)
    indices = {name: index for index, name in enumerate(present)}
    columns = [read(indices[name]) for name in found]
    return Batch(columns, surplus=[(range(len(columns[0])), set(present) - set(found))])


def match_columns(names: Sequence[str], present: Sequence[str]) -> list[str]:
    """Find the column for each name: an exact match, or else one that ignores case and padding."""
    counts, folded = Counter(present), defaultdict(list)
    for column in present:
        folded[fold(column)].append(column)
    errors: list[ErrorDetail] = []
    found, exact = [], set(names)
    for name in names:
        matches = [name] * counts[name] or [c for c in folded[fold(name)] if c not in exact]
        if len(matches) != 1:
            detail = "more than one column is" if matches else "no column is"
            hint = "" if matches or len(errors) >= _MAX_HINTS else _name_hint(name, present, exact)
            errors.append(ErrorDetail(("columns", name), f"{detail} named {quote(name)}{hint}"))
        found += matches
    if errors:
        raise InvalidInput(errors)
    return found


def _row_errors(rows: Sequence[Any], names: Sequence[str]) -> list[ErrorDetail]:
    errors: list[ErrorDetail] = []
    for index, row in enumerate(rows):
        if len(errors) >= MAX_ERRORS:
            break
        if not isinstance(row, Mapping):
            errors.append(
                ErrorDetail(("instances", index), "an instance must be an object of features")
            )
            continue
        for name in names:
            if name not in row:
                keys = islice(row, len(names) + _MAX_COMPARED)
                hint = _name_hint(name, keys, set(names)) if len(errors) < _MAX_HINTS else ""
                detail = f"{quote(name)} is absent{hint}; send null if it is unknown"
                errors.append(ErrorDetail(("instances", index, name), detail))
    return errors


def _name_hint(name: str, present: Iterable[Any], taken: Collection[str]) -> str:
    """A hint that names the unused column most similar to the absent one, or an empty string."""
    unused = (key for key in present if isinstance(key, str) and key not in taken)
    found = nearest(name, islice(unused, _MAX_COMPARED))
    return f" (but there is {quote(found)})" if found else ""
