"""`--predictions` with `--model`: checks that the ONNX export gives the original's scores."""

from collections.abc import Sequence

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide
from invase_service.errors import InvaseError, quote
from invase_service.parsing.cells import category_text, is_null
from invase_training.core.progress import say
from invase_training.data.columns import read_column
from invase_training.data.raw import RawTable
from invase_training.data.targets import Labels
from invase_training.user_model.matching import listing

# In probability, or as a share of the largest value. Rounding in the file is allowed on top.
TOLERANCE = 1e-3
# Trees compare in float32 once exported, so a rare row falls on the other side of a threshold.
MAX_MISMATCH_SHARE = 0.01


def compare_scores(table: RawTable, names: Sequence[str], labels: Labels) -> None:
    rows, target = np.flatnonzero(labels.present), labels.target
    if len(names) > 1 and len(names) != len(target.classes):
        gives = f"{len(target.classes)} probabilities" if target.classes else "one value"
        raise InvaseError(f"--predictions names {len(names)} columns, and the model gives {gives}.")
    texts = [category_text(label) for label in target.classes]
    for position, name in enumerate(names):
        if len(names) == 1 and (supplied := _as_classes(table, name, rows, texts)) is not None:
            chosen = decide(target, labels.values)
            given, wrong = supplied >= 0, supplied != chosen
            outputs = [quote(target.classes[index]) for index in chosen]
        else:
            named = texts.index(name) if set(names) == set(texts) else position
            computed = labels.values[:, named if len(names) > 1 else _output_index(target, name)]
            numbers = _numbers(table, name, target)[rows]
            given = ~np.isnan(numbers)
            margin = TOLERANCE * (1 if target.classes else abs(computed).max())
            wrong = abs(numbers - computed) > margin + _rounding(numbers[given])
            outputs = [f"{number:.6g}" for number in computed]
        _check_mismatches(table, name, rows, given, wrong & given, outputs)


def _check_mismatches(
    table: RawTable, name: str, rows: Indices, given: Mask, wrong: Mask, outputs: Sequence[str]
) -> None:
    if not given.any():
        raise InvaseError(f"--predictions: {quote(name)} has no values.")
    if wrong.sum() > max(1, MAX_MISMATCH_SHARE * given.sum()):
        first = int(wrong.argmax())
        raise InvaseError(
            f"The model differs from {quote(name)} on {wrong.sum():,} of {given.sum():,} rows. On "
            f"{table.where(rows[first])} it gives {outputs[first]}, and the table has "
            f"{quote(table.values(name)[rows[first]])}. It was converted wrongly, its columns are "
            "in another order (see --model-input), or those are the scores of another model or "
            "class (see --positive)."
        )
    say(f"The model matches {quote(name)} on {(given & ~wrong).sum():,} of {given.sum():,} rows")


def _as_classes(table: RawTable, name: str, rows: Indices, texts: list[str]) -> Indices | None:
    """Each row's class, or -1 for none, if the column holds labels."""
    indices, values = {text: position for position, text in enumerate(texts)}, table.values(name)
    supplied = ["" if is_null(values[row]) else category_text(values[row]) for row in rows]
    if texts and set(supplied) <= {"", *indices}:
        return np.array([indices.get(text, -1) for text in supplied])
    return None


def _output_index(target: Target, name: str) -> int:
    """The index of the model output that a single column of scores holds."""
    if len(target.classes) > 2:
        raise InvaseError(
            f"--predictions: {quote(name)} must hold the model's labels, which are "
            f"{listing(target.classes)}. Or give a column of probabilities for each."
        )
    return -1 if target.positive is None else target.classes.index(target.positive)


def _numbers(table: RawTable, name: str, target: Target) -> Floats:
    reading = read_column(name, table.values(name), table.spellings[name], None, table.where)
    if reading.numbers is None:
        labels = f" or its labels, which are {listing(target.classes)}" * bool(target.classes)
        raise InvaseError(f"--predictions: {quote(name)} must hold the model's scores{labels}.")
    return reading.numbers


def _rounding(numbers: Floats) -> float:
    """Half of the last decimal place that the column uses."""
    exact = (d for d in range(7) if np.allclose(numbers.round(d), numbers, rtol=1e-7, atol=0))
    return 0.5 * 10.0 ** -next(exact, 7)
