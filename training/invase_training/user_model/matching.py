"""Matches the user model's inputs to the table's columns."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from invase_service.errors import InvaseError, quote, suggest
from invase_service.evaluation.model_summary import quote_list
from invase_training.core.progress import say
from invase_training.data.raw import RawTable

MAX_LISTED = 30
_REMEDY = "Name the model's columns with --model-input, once for each and in the model's order."


class Slot(NamedTuple):
    """One of a model's inputs, and how many columns it takes if it says."""

    name: str
    width: int | None


def slots_for(names: Sequence[str] | None, count: int) -> list[Slot]:
    """One for each named column, or else one matrix."""
    return [Slot("matrix", count)] if names is None else [Slot(str(name), 1) for name in names]


def match_slots(
    inputs: Sequence[Slot], table: RawTable, ignored: Mapping[str, str], named: Sequence[str]
) -> list[list[str]]:
    """Each input's columns. `named` is what --model-input said, and `ignored` has the reasons."""
    if not inputs:
        raise InvaseError("--model: the model has no inputs.")
    columns, widths = list(table.parts), [entry.width for entry in inputs]
    free = [column for column in columns if column not in ignored]
    if named:
        taken, how = list(named), "as --model-input says"
    elif len(inputs) == 1 and (widths != [1] or len(free) == 1):
        taken, how = free, "in the table's order, which must be the order it was fitted in"
    elif set(widths) <= {1, None}:
        taken, how = [_by_name(entry.name, free, columns) for entry in inputs], "by name"
    else:
        shapes = ", ".join(f"{quote(e.name)} takes {e.width or 1}" for e in inputs[:MAX_LISTED])
        raise InvaseError(f"The model's inputs do not name their columns: {shapes}. {_REMEDY}")
    counts = [width or (len(taken) if len(inputs) == 1 else 1) for width in widths]
    _check(taken, sum(counts), ignored, bool(named))

    remaining = iter(taken)
    matched = [[next(remaining) for _ in range(count)] for count in counts]
    say(f"The model takes {len(taken):,} column(s), matched {how}")
    for entry, given in zip(inputs, matched, strict=True):
        if given != [entry.name]:
            say(f"  its input {quote(entry.name)} gets {listing(given)}")
    return matched


def listing(names: Iterable[object]) -> str:
    return quote_list(list(names), MAX_LISTED)


def _by_name(name: str, free: Sequence[str], columns: Sequence[str]) -> str:
    """Ignored columns are tried last, so that --drop can resolve an ambiguity."""
    for among in (free, columns):
        found = [c for c in among if name in (c, _sanitised(c))]
        found = found or [c for c in among if _loose(c) == _loose(name)]
        if len(found) > 1:
            raise InvaseError(f"The model's input {quote(name)} may be {listing(found)}. {_REMEDY}")
        if found:
            return found[0]
    raise InvaseError(
        f"No column matches the model's input {quote(name)}.{suggest(name, free)} {_REMEDY}"
    )


def _sanitised(column: str) -> str:
    """As skl2onnx names an input."""
    return re.sub(r"\W|^(?=\d)", "_", column)


def _loose(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold()


def _check(taken: Sequence[str], needed: int, ignored: Mapping[str, str], is_named: bool) -> None:
    for column, count in Counter(taken).items():
        if count > 1:
            raise InvaseError(f"{quote(column)} would feed {count} inputs. {_REMEDY}")
        if ignored.get(column) == "--drop":
            raise InvaseError(
                f"--drop: the model takes {quote(column)}, so it cannot run without it, and "
                "hiding it would put its effect down to other columns."
            )
        if ignored.get(column) in ("--group", "--weight"):
            raise InvaseError(
                f"{ignored[column]}: the model takes {quote(column)}, but a column named there is "
                "no feature. Copy it under another name, and name the copy."
            )
        if column in ignored:
            raise InvaseError(f"The model takes {quote(column)}, so that cannot be its output too.")
    if len(taken) == needed:
        return
    start = f"The model takes {needed:,} column(s), and"
    if is_named:
        raise InvaseError(f"{start} --model-input names {len(taken):,}.")
    if len(taken) > needed:
        hint = "Or leave the others out with --drop."
    else:
        hint = "A column that it takes cannot be dropped, and any encoding must be in the model."
    raise InvaseError(
        f"{start} the table offers {len(taken):,}: {listing(taken)}. {_REMEDY} {hint}"
    )
