"""Answers as a table for people: which columns it has, and which rows come first."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import Label, Manifest
from invase_service.data.batch import Values
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_service.engine.predictions import decide, labels, named_class
from invase_service.errors import ErrorDetail, InvalidInput

Columns = dict[str, Values]

# Each reason adds two columns, filled or not. A model with more features may list them all.
MAX_REASONS = 100


class Sheet:
    """Raises `InvalidInput` for a layout that the model cannot fill."""

    def __init__(
        self,
        manifest: Manifest,
        reasons: int | None = None,
        toward: Label | None = None,
        top: int | None = None,
        digest: str | None = None,
    ) -> None:
        # What every row ends with, so that it can be traced wherever it is copied.
        self.trail = {"model_digest": digest} if digest else {}
        self.reasons, self.top = _count("reasons", reasons, 3), _count("top", top, 200)
        most = max(MAX_REASONS, len(manifest.features))
        if self.reasons > most:
            raise InvalidInput([ErrorDetail(("reasons",), f"must be {most} at most")])
        if toward is not None and not (self.reasons or self.top):
            raise InvalidInput(
                [ErrorDetail(("toward",), "is for reasons or top, so give one of those")]
            )
        self._target, self._toward = manifest.target, toward
        self._class = named_class(self._target, Options(reasons=True, toward=toward).toward)

    @property
    def scores_own_labels(self) -> bool:
        """Whether each row's probability is that of its own label, and not of one class."""
        return self._class is None and self._target.task != "regression"

    def options(
        self,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        until_agreed: bool | None = None,
    ) -> Options:
        """What to ask of the engine."""
        toward = self._toward if self.reasons else None
        return Options(
            threshold, max_features, contributions, bool(self.reasons), toward, until_agreed
        )

    def check_flat(self, options: Options) -> None:
        if self.reasons and options.contributions:
            detail = "a table of reasons has no column for them; ask for one or the other"
            raise InvalidInput([ErrorDetail(("contributions",), detail)])

    def scores(self, explanations: ExplanationBatch) -> Floats:
        """Each row's full probability of the class `toward`, or its value."""
        full = explanations.full
        columns = decide(self._target, full) if self._class is None else self._class
        scores: Floats = full[np.arange(len(full)), columns]
        return scores

    def columns(self, explanations: ExplanationBatch) -> Columns:
        """Those that follow the input's own. A reason that a row lacks is None, its effect NaN."""
        reasons, describe, count = (
            explanations.reasons,
            explanations.describe,
            len(explanations.full),
        )
        if reasons is None or describe is None:
            return explanations.to_columns()
        scores = self.scores(explanations)
        columns: Columns = {"prediction": scores}
        if self._target.task != "regression":
            columns = {"prediction": labels(self._target, explanations.full), "probability": scores}
        ranked = reasons.ranked(
            explanations.selected, describe, self.reasons, self._toward is not None
        )
        texts = np.full((self.reasons, count), None, dtype=object)
        effects = np.full((self.reasons, count), np.nan)
        texts[ranked.ranks, ranked.rows] = ranked.texts
        effects[ranked.ranks, ranked.rows] = ranked.effects
        for rank in range(self.reasons):
            columns[f"reason_{rank + 1}"] = texts[rank]
            columns[f"effect_{rank + 1}"] = effects[rank]
        columns["warnings"] = explanations.warnings.in_words(count)
        return columns


def highest(scores: Floats, count: int) -> Indices:
    """The rows with the highest scores, in that order. Ties keep their order."""
    return np.argsort(-scores, kind="stable")[:count]


def free_names(own: Sequence[Any], taken: Collection[str]) -> list[Any]:
    """The input's column names, with `input:` before any that the answers use."""
    used, names = {*own, *taken}, []
    for name in own:
        if name in taken:
            while name in used:
                name = f"input:{name}"
            used.add(name)
        names.append(name)
    return names


def _count(name: str, value: Any, example: int) -> int:
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        detail = f"must say how many, as a whole number from 1, such as {example}"
        raise InvalidInput([ErrorDetail((name,), detail)])
    return int(value)
