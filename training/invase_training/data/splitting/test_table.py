"""Appends the `--test` table to the training table, so that both get the same labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from invase_service.arrays import Indices
from invase_service.bundle.manifest import Feature, Spelling
from invase_service.data.batch import Batch, Dialect, match_columns
from invase_service.engine.warnings import Warnings
from invase_service.errors import InvalidInput, InvaseError, quote
from invase_service.modalities.table.encoding import TableEncoder
from invase_service.readers.source import ReadOptions
from invase_training.data.raw import RawTable, load_table, take

# For each `Spelling` field, the pattern of the values that it affects.
_AFFECTED_VALUES = {
    "decimal": re.compile(r"\d[.,]\d"),
    "day_first": re.compile(r"^\s*\d\d?[/.-]\d\d?[/.-]\d"),
}


def with_test_rows(
    table: RawTable, data: Any, wanted: Sequence[str], options: ReadOptions
) -> RawTable:
    """Columns that the test table lacks are empty in its rows. `wanted` must not be among them."""
    try:
        test = load_table(data, wanted, options)
    except InvaseError as error:
        raise InvaseError(f"--test: {error}") from None
    parts, spellings, lacking = {}, dict(table.spellings), []
    for name, training in table.parts.items():
        try:
            [other] = match_columns([name], list(test.parts))
        except InvalidInput:
            parts[name] = [*training, [None] * len(test.places)]
            lacking.append(name)
        else:
            parts[name] = training + test.parts[other]
            spellings[name] = _shared_spelling(table, name, test, other)
    joined = replace(
        table,
        parts=parts,
        places=np.concatenate([table.places, test.places]).astype(np.int64),
        spellings=spellings,
        notes=table.notes + [f"--test: {note}" for note in test.notes],
        is_typed=table.is_typed and test.is_typed,
        test_rows=len(test.places),
        test_place=test.place,
        not_in_test=lacking,
    )
    require_in_test(joined, wanted)
    return joined


def encode_test_rows(table: RawTable, feature: Feature, rows: Indices) -> Indices:
    """Encodes test rows as the service would. They were not used to fit the feature."""
    batch = Batch([take(table.values(feature.name), rows)], Dialect(spellings=table.spellings))
    try:
        return TableEncoder([feature]).encode(batch, Warnings()).codes[:, 0]
    except InvalidInput as error:
        errors = [
            f"Column {quote(feature.name)}, {table.where(rows[int(path[1])])}: {detail}."
            for path, detail in error.faults
        ]
        raise InvaseError("\n".join(errors)) from None


def require_in_test(table: RawTable, names: Iterable[str]) -> None:
    """Raises an error that lists those of `names` that the test table lacks."""
    if absent := [quote(name) for name in names if name in table.not_in_test]:
        raise InvaseError(f"--test: the test table has no column {', '.join(absent)}.")


def _shared_spelling(table: RawTable, name: str, test: RawTable, other: str) -> Spelling:
    shared = {}
    for part, pattern in _AFFECTED_VALUES.items():
        training, tested = (
            getattr(s, part) for s in (table.spellings[name], test.spellings[other])
        )
        if training == tested or tested is None or not _any_match(test, other, pattern):
            continue
        if training is not None and _any_match(table, name, pattern):
            raise InvaseError(
                f"--test: the two tables write {quote(name)} with different decimal marks or "
                "date orders. Save both alike."
            )
        shared[part] = tested
    return table.spellings[name].model_copy(update=shared)


def _any_match(table: RawTable, name: str, pattern: re.Pattern[str]) -> bool:
    return any(isinstance(value, str) and pattern.search(value) for value in table.values(name))
