"""The names of the categories that a user model takes as codes."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from invase_service.data.batch import listed
from invase_service.errors import InvaseError, printable, quote
from invase_service.parsing.cells import MISSING_NUMBER_WORDS, category_text, is_null
from invase_training.data.raw import RawTable

Categories = dict[str, list[str]]
"""For each column, its categories in the order of their codes."""
REMEDY = (
    "list them in the order of their codes with --model-categories, a JSON file such as "
    '{"column": ["first", "second"]}.'
)


def read_categories(given: Any, table: RawTable) -> Categories:
    """Reads --model-categories, which is a JSON file's path or the equivalent dict."""
    if isinstance(given, str | os.PathLike):
        try:
            given = json.loads(Path(given).read_bytes())
        except (OSError, ValueError) as error:
            cause = printable(str(error), 200)
            raise InvaseError(f"--model-categories: {given} cannot be read: {cause}") from None
    if not isinstance(given, Mapping):
        raise InvaseError("--model-categories must give a list of categories for each column.")
    found = {}
    for name, values in given.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping | set)
        names = as_names(values) if is_list else []
        if not names or len(set(names)) < len(names):
            raise InvaseError(f"--model-categories: {quote(name)} needs a list of distinct names.")
        found[table.column(str(name), "--model-categories")] = names
    return found


def as_names(categories: Iterable[Any]) -> list[str]:
    return [str(value) if isinstance(value, str) else category_text(value) for value in categories]


def distinct_values(table: RawTable, name: str) -> list[str]:
    """A column's values as they are spelt, in sorted order."""
    values = {value for value in listed(table.values(name)) if not is_null(value)}
    return sorted(set(as_names(values)) - {""})


def comparable(names: Iterable[str]) -> set[str]:
    """Without the differences of spelling that readers ignore, and without missing values."""
    return {category_text(name).casefold() for name in names} - MISSING_NUMBER_WORDS


def assign_in_order(
    lists: Sequence[list[str]],
    columns: Sequence[str],
    fits: Callable[[str, list[str] | None], bool],
) -> list[Categories]:
    """Up to two different ways to give each list to a column, keeping both in order.

    `fits` says whether a column can have a list, or can have none.
    """
    ways: list[list[Categories]] = [[{}], *([] for _ in lists)]
    for column in columns:
        may_skip = fits(column, None)
        for used in reversed(range(len(ways))):
            found = ways[used] if may_skip else []
            if used and ways[used - 1] and fits(column, names := lists[used - 1]):
                # Categories that equal their codes need no entry, so where they go cannot matter.
                entry = {} if names == as_names(range(len(names))) else {column: names}
                found = found + [way | entry for way in ways[used - 1] if way | entry not in found]
            ways[used] = found[:2]
    return ways[-1]
