"""What a row of a network's output means: its label, its value in units, and how two differ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Floats, Indices, row_sums
from invase_service.bundle.manifest import Label, Target, label_text
from invase_service.engine.json_columns import (
    JsonColumn,
    of_fields,
    of_named_numbers,
    of_numbers,
    of_values,
)
from invase_service.errors import ErrorDetail, InvalidInput, quote, suggest
from invase_service.parsing.cells import category_text, loose_category

MAX_LISTED = 8
# Class pairs in which the second is the positive class by convention.
_CONVENTIONAL_PAIRS = [["0", "1"], ["false", "true"], ["no", "yes"]]


def class_index(classes: list[Label], name: Label) -> int:
    """The class that a user means, however they spell it. Raises `LookupError` with a remedy."""
    texts, wanted = [category_text(label) for label in classes], category_text(name)
    if wanted in texts:
        return texts.index(wanted)
    alike = [i for i, text in enumerate(texts) if loose_category(text) == loose_category(wanted)]
    if len(alike) == 1:
        return alike[0]
    listed = ", ".join(map(quote, texts[:MAX_LISTED])) + ", …" * (len(texts) > MAX_LISTED)
    hint = suggest(wanted, texts) or f" The classes are {listed}."
    raise LookupError(f"{quote(wanted)} is not a class.{hint}")


def named_class(target: Target, toward: Label | None) -> int | None:
    """The class that reasons push toward, unless that is each row's own label."""
    if toward is None:
        return None if target.positive is None else target.classes.index(target.positive)
    if target.task == "regression":
        raise InvalidInput([ErrorDetail(("toward",), "this model predicts a number, not a class")])
    try:
        return class_index(target.classes, toward)
    except LookupError as error:
        raise InvalidInput([ErrorDetail(("toward",), str(error))]) from None


def positive_class(target: Target) -> int | None:
    """The index of the positive class, if training named one or the classes are conventional."""
    if target.positive is not None:
        return target.classes.index(target.positive)
    texts = [label_text(label).casefold() for label in target.classes]
    return texts.index(max(texts)) if sorted(texts) in _CONVENTIONAL_PAIRS else None


def class_to_show(target: Target, base: list[float]) -> Label | None:
    """Of two classes, people watch the rarer. Of more, the commonest has the most to show."""
    if not target.classes or target.positive is not None:
        return target.positive
    return target.classes[np.argmin(base) if len(base) == 2 else np.argmax(base)]


def decide(target: Target, predictions: Floats) -> Indices:
    """The index of each row's label. A number has no labels, so there it is always 0."""
    if target.task == "regression":
        return np.zeros(len(predictions), dtype=np.intp)
    if target.positive is None:
        likeliest: Indices = predictions.argmax(1)
        return likeliest
    positive = target.classes.index(target.positive)
    return np.where(predictions[:, positive] >= target.cutoff, positive, 1 - positive)


def labels(target: Target, predictions: Floats) -> NDArray[Any]:
    chosen: NDArray[Any] = np.array(target.classes)[decide(target, predictions)]
    return chosen


def divergence(target: Target, full: Floats, masked: Floats) -> Floats:
    """KL(full || masked) for each row."""
    if target.task == "regression":
        ratio: Floats = full[:, 1] / masked[:, 1]
        distance = (full[:, 0] - masked[:, 0]) / masked[:, 1]
        nats: Floats = (ratio**2 + distance**2 - 1) / 2 - np.log(ratio)
    else:
        # A one-vs-all model's probabilities do not add up to 1.
        full, masked = (p / row_sums(p)[:, None] for p in (full, masked))
        nats = row_sums(full * np.log(full / masked))
    floored: Floats = np.maximum(nats, 0)
    return floored


def in_units(target: Target, predictions: Floats) -> Floats:
    if target.task != "regression":
        return predictions
    scaled: Floats = predictions * target.scale + np.array([target.centre, 0])
    return scaled


def prediction_texts(
    target: Target, predictions: Floats, intervals: Floats | None = None
) -> JsonColumn:
    if target.task == "regression":
        fields = {"value": predictions[:, 0], "std": predictions[:, 1], "interval": intervals}
        return of_fields({key: of_numbers(n) for key, n in fields.items() if n is not None})
    classes = of_values(target.classes)
    chosen = [classes[best] for best in decide(target, predictions).tolist()]
    shares = of_named_numbers([label_text(label) for label in target.classes], predictions)
    return of_fields({"label": chosen, "probabilities": shares})
