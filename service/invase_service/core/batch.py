"""Instances on their way in: rows, frames, files and tensors all become named columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from numpy.typing import NDArray

from invase_service.bundle.manifest import Spelling
from invase_service.core.cells import fold
from invase_service.errors import MAX_FAULTS, Fault, InvalidInput, printable, quote

Values = Sequence[Any] | NDArray[Any]
Warnings = defaultdict[int, list[dict[str, Any]]]

MAX_UNKNOWN_KEYS = 10


def warning(feature: str | None, code: str, message: str) -> dict[str, Any]:
    return {"feature": feature, "code": code, "message": message}


@dataclass
class Batch:
    """A column of raw values for each input of a model, in the model's order."""

    columns: Sequence[Values]
    strict: bool = False
    """Rows have a null of their own, so there NaN and mistyped values are faults, not gaps."""
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    """A file's own decimal marks and date orders, which overrule the training file's."""
    max_text: int | None = None
    """The most characters in a category that is not known."""
    warnings: Warnings = field(default_factory=lambda: defaultdict(list))

    def __len__(self) -> int:
        return len(self.columns[0])


def from_rows(rows: Sequence[Any], names: Sequence[str], known: Collection[str]) -> Batch:
    """Keys that are not `known` get a warning."""
    try:
        if not all(type(row) is dict or isinstance(row, Mapping) for row in rows):
            raise TypeError
        picked = list(map(itemgetter(*names), rows))
    except (KeyError, TypeError):
        raise InvalidInput(_row_faults(rows, names)) from None
    columns = [picked] if len(names) == 1 else list(zip(*picked, strict=True))
    batch = Batch(columns or [()] * len(names), strict=True)
    for index, row in enumerate(rows):
        if len(row) > len(names) and (unknown := _unknown_keys(row, known)):
            batch.warnings[index] += unknown
    return batch


def from_frame(frame: Any, names: Sequence[str], known: Collection[str]) -> Batch:
    """A pandas or polars frame."""
    labels = list(frame.columns)
    present = [str(label) for label in labels]
    return from_columns(present, lambda index: series_values(frame[labels[index]]), names, known)


def from_columns(
    present: Sequence[str],
    read: Callable[[int], Values],
    names: Sequence[str],
    known: Collection[str],
) -> Batch:
    """`read` gives the values of one of the `present` columns, by its index."""
    found = match_columns(names, present)
    indices = {name: index for index, name in enumerate(present)}
    batch = Batch([read(indices[name]) for name in found])
    if unknown := _unknown_keys(present, {*known, *found}):
        for index in range(len(batch)):
            batch.warnings[index] += unknown
    return batch


def series_values(series: Any) -> Values:
    """Numbers as an array, which is quick; anything else as Python objects, which is exact."""
    if str(series.dtype).lower().startswith(("float", "int", "uint")):
        array: NDArray[Any] = series.to_numpy()
        is_whole = "int" in str(series.dtype).lower()
        if array.dtype.kind in ("iu" if is_whole else "f"):
            return array
    values: list[Any] = series.to_list()
    return values


def match_columns(names: Sequence[str], present: Sequence[str]) -> list[str]:
    """For each name, the one column that has it, overlooking padding and case where need be."""
    counts, folded = Counter(present), defaultdict(list)
    for column in present:
        folded[fold(column)].append(column)
    found, faults, exact = [], [], set(names)
    for name in names:
        matches = [name] * counts[name] or [c for c in folded[fold(name)] if c not in exact]
        if len(matches) != 1:
            detail = "more than one column is" if matches else "no column is"
            faults.append(Fault(("columns", name), f"{detail} named {quote(name)}"))
        found += matches
    if faults:
        raise InvalidInput(faults)
    return found


def _unknown_keys(row: Collection[Any], known: Collection[str]) -> list[dict[str, Any]]:
    unknown = sorted(str(key) for key in row if key not in known)[:MAX_UNKNOWN_KEYS]
    message = "The model has no such feature, so it was ignored."
    return [warning(printable(key), "unknown_key", message) for key in unknown]


def _row_faults(rows: Sequence[Any], names: Sequence[str]) -> list[Fault]:
    faults: list[Fault] = []
    for index, row in enumerate(rows):
        if len(faults) >= MAX_FAULTS:
            break
        if not isinstance(row, Mapping):
            faults.append(Fault(("instances", index), "an instance must be an object of features"))
            continue
        faults += [
            Fault(
                ("instances", index, name), f"{quote(name)} is absent; send null if it is unknown"
            )
            for name in names
            if name not in row
        ]
    return faults
