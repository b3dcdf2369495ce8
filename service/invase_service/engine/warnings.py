"""The warnings that come with explanations and predictions."""

from collections.abc import Collection, Iterable
from heapq import nsmallest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.data.batch import Batch
from invase_service.engine.json_columns import JsonColumn, of_values
from invase_service.errors import printable

MAX_UNKNOWN_KEYS = 10
MESSAGES = {
    "empty_selection": "No feature was selected: the masked prediction is the same for any "
    "instance.",
    "extended": "Features were added until the two predictions agreed, so this selection depends "
    "on hidden values too.",
    "label_differs": "The selected features alone give another label than all features do.",
    "prediction_mismatch": "The supplied prediction differs from that of the model in the bundle, "
    "so the reasons may describe another model.",
    "untrained_mask": "This predictor was trained on its own selector's masks only.",
    "weak_model": "The audit found this model no better than guessing.",
    "goal_met": "The instance reaches the goal already.",
    "no_counterfactual": "No allowed changes were found that reach the goal.",
    "unconstrained": "Nobody has said which features can change, so an option may be impossible, "
    "such as a lower age. Give constraints, or `change` in the wording.",
    "unusual_combination": "The only options found combine categories that training never saw "
    "together.",
    "surrogate_only": "The options were checked on a surrogate, so check them on your own model.",
}
# Every code. The others' messages name a value, and are written where they arise.
MEANINGS = {
    "unknown_key": "A key that is not a feature was ignored.",
    "unseen_category": "Training never saw this category. The message names any substitute.",
    "unexpected_missing": "Training saw no missing value here. The message names any substitute.",
    "out_of_range": "The value is far outside the training range. The networks use the nearest "
    "end, but a user model gets the value itself.",
    "empty_text": "The text has no words.",
    "truncated": "The text is so long that only its first words were read.",
    "inferred_scale": "The image uses only part of its 16-bit range, so its scale was inferred.",
    **MESSAGES,
}


class Warnings(dict[int, list[dict[str, Any]]]):
    """Each instance's warnings as JSON, under its index. One that has none is absent."""

    def add(self, rows: Iterable[int], code: str, message: str, feature: str | None = None) -> None:
        warning = {"feature": feature, "code": code, "message": message}
        for row in rows:
            self.setdefault(row, []).append(warning)

    def flag(self, flagged: NDArray[Any], code: str) -> None:
        """Gives one of the `MESSAGES` to each instance whose entry is true."""
        self.add(flagged.nonzero()[0].tolist(), code, MESSAGES[code])

    def in_words(self, rows: int) -> NDArray[np.object_]:
        """Each instance's warnings as one text, which is empty if it has none."""
        texts = np.full(rows, "", dtype=object)
        texts[list(self)] = [" ".join(map(_in_words, warnings)) for warnings in self.values()]
        return texts

    def to_texts(self, rows: int) -> JsonColumn:
        texts = [b"[]"] * rows
        for row, text in zip(self, of_values(self.values()), strict=True):
            texts[row] = text
        return texts

    def by_row(self, rows: int) -> list[list[dict[str, Any]]]:
        return [self.get(row, []) for row in range(rows)]


def _in_words(warning: dict[str, Any]) -> str:
    feature, message = warning["feature"], warning["message"]
    return str(message) if feature is None else f"{printable(feature)}: {message}"


def unknown_key_warnings(batch: Batch, known: Collection[str]) -> Warnings:
    warnings = Warnings()
    message = "The model has no such feature, so it was ignored."
    for rows, keys in batch.surplus:
        for key in nsmallest(MAX_UNKNOWN_KEYS, (str(key) for key in keys if key not in known)):
            warnings.add(rows, "unknown_key", message, printable(key))
    return warnings
