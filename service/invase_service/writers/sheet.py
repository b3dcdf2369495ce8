"""The layout of a table of explanations: its columns and the order of its rows."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import Attribution, Label, Manifest, label_text
from invase_service.data.batch import Values
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Direction, Options
from invase_service.engine.predictions import decide, labels, named_class
from invase_service.errors import ErrorDetail, InvalidInput

Columns = dict[str, Values]

# Each reason adds two columns, even if empty. A model with more features may list them all.
MAX_REASONS = 100


class Sheet:
    """The layout of an output table. Raises `InvalidInput` if the model cannot provide it.

    `reasons` is the number of reasons per row, and `top` keeps only that many rows, ranked by their
    prediction for the class `toward`. `only` keeps the rows that are predicted as that class, and
    `digest` identifies the model.
    """

    def __init__(
        self,
        manifest: Manifest,
        reasons: int | None = None,
        toward: Label | None = None,
        top: int | None = None,
        digest: str | None = None,
        direction: Direction | None = None,
        only: Label | None = None,
    ) -> None:
        # Added to every row, so that a copied row can be traced to its model.
        self.provenance = {"model_digest": digest} if digest else {}
        self.reasons = _validated_count("reasons", reasons, 3)
        self.top = _validated_count("top", top, 200)
        limit = max(MAX_REASONS, len(manifest.features))
        if self.reasons > limit:
            raise InvalidInput([ErrorDetail(("reasons",), f"must be {limit} at most")])
        if toward is not None and not (self.reasons or self.top):
            raise InvalidInput(
                [ErrorDetail(("toward",), "is for reasons or top, so give one of those")]
            )
        self._target, self._toward = manifest.target, toward
        self._class = named_class(self._target, Options(reasons=True, toward=toward).toward)
        self._direction, self._only = direction, None
        if only is not None:
            try:
                self._only = named_class(self._target, Options(reasons=True, toward=only).toward)
            except InvalidInput as error:
                raise InvalidInput([ErrorDetail(("only",), error.faults[0].detail)]) from None

    @property
    def scores_predicted_class(self) -> bool:
        """Whether rows are scored by their predicted class, and not by one fixed class."""
        return self._class is None and self._target.task != "regression"

    def options(
        self,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        until_agreed: bool | None = None,
        attribution: Attribution | None = None,
        is_flat: bool = True,
    ) -> Options:
        """The engine options that this layout needs."""
        toward, direction = self._toward if self.reasons else None, self._direction
        if is_flat and toward is not None:
            direction = direction or "raises"
        # JSON Lines has room for all of a row's reasons, unless a direction narrows them.
        reasons = self.reasons if is_flat or direction else bool(self.reasons)
        return Options(
            threshold,
            max_features,
            contributions,
            reasons,
            toward,
            until_agreed,
            attribution=attribution,
            direction=direction,
        )

    @property
    def drops_rows(self) -> bool:
        return bool(self.top) or self._only is not None

    def check_flat(self, options: Options) -> None:
        """Reject options whose results do not fit in a flat table."""
        if self.reasons and options.contributions:
            detail = "a table of reasons has no column for them; ask for one or the other"
            raise InvalidInput([ErrorDetail(("contributions",), detail)])

    def scores(self, explanations: ExplanationBatch) -> Floats:
        """Each row's ranking score: its probability of the class `toward`, or its prediction.

        It is NaN for a row that `only` leaves out.
        """
        full = explanations.full
        columns = decide(self._target, full) if self._class is None else self._class
        scores: Floats = full[np.arange(len(full)), columns]
        if self._only is None:
            return scores
        return np.where(decide(self._target, full) == self._only, scores, np.nan)

    def columns(self, explanations: ExplanationBatch) -> Columns:
        """The explanation columns. Where a row has fewer reasons, they are None and NaN."""
        reasons, describe = explanations.reasons, explanations.describe
        count = len(explanations.full)
        if reasons is None or describe is None:
            return explanations.to_columns() | self._changes(explanations)
        scores = self.scores(explanations)
        columns: Columns = {"prediction": scores}
        if self._target.task != "regression":
            columns = {"prediction": labels(self._target, explanations.full), "probability": scores}
            columns["toward"] = np.array(self._target.classes)[reasons.toward]
        ranked = reasons.ranked(describe)
        texts, codes = np.full((2, self.reasons, count), None, dtype=object)
        codes[ranked.ranks, ranked.rows] = np.array(reasons.listing.codes, object)[ranked.items]
        effects = np.full((self.reasons, count), np.nan)
        texts[ranked.ranks, ranked.rows] = ranked.texts
        effects[ranked.ranks, ranked.rows] = ranked.effects
        for rank in range(self.reasons):
            if any(reasons.listing.codes):
                columns[f"code_{rank + 1}"] = codes[rank]
            columns[f"reason_{rank + 1}"] = texts[rank]
            columns[f"effect_{rank + 1}"] = effects[rank]
        columns["warnings"] = explanations.warnings.in_words(count)
        return columns | self._changes(explanations)

    def _changes(self, explanations: ExplanationBatch) -> Columns:
        """Each row's best counterfactual in words, and the prediction after it."""
        if explanations.counterfactuals is None:
            return {}
        best = [next(iter(found["options"]), None) for found in explanations.counterfactuals]
        after: list[dict[str, Any]] = [option["prediction"] if option else {} for option in best]
        changes = [option and "; ".join(c["text"] for c in option["changes"]) for option in best]
        columns: Columns = {"changes": np.array(changes, object)}
        if not self._target.classes:
            return columns | {"prediction_after": np.array([p.get("value") for p in after], float)}
        # It is the probability of the same class as before, so that the two can be compared.
        full, classes = explanations.full, list(map(label_text, self._target.classes))
        scored = decide(self._target, full) if self._class is None else [self._class] * len(full)
        probabilities = [
            p["probabilities"][classes[at]] if p else None
            for p, at in zip(after, scored, strict=True)
        ]
        columns["prediction_after"] = np.array([p.get("label") for p in after], object)
        columns["probability_after"] = np.array(probabilities, float)
        return columns


def kept_rows(scores: Floats, top: int) -> Indices:
    """The rows that have a score: all of them in order, or else the `top` highest."""
    rows = np.flatnonzero(~np.isnan(scores))
    return rows[highest(scores[rows], top)] if top else rows


def highest(scores: Floats, count: int) -> Indices:
    """The indices of the `count` highest scores, in descending order. The sort is stable."""
    return np.argsort(-scores, kind="stable")[:count]


def rename_collisions(inputs: Sequence[Any], taken: Collection[str]) -> list[Any]:
    """Prefix `input:` to each input column name that an explanation column has taken."""
    used, names = {*inputs, *taken}, []
    for name in inputs:
        if name in taken:
            while name in used:
                name = f"input:{name}"
            used.add(name)
        names.append(name)
    return names


def _validated_count(name: str, value: Any, example: int) -> int:
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        detail = f"must say how many, as a whole number from 1, such as {example}"
        raise InvalidInput([ErrorDetail((name,), detail)])
    return int(value)
