"""Runs a bundled user model on raw values, in the same way for training and for serving."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, cast

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Feature, Manifest
from invase_service.data.batch import Values
from invase_service.engine.networks import ShapValues
from invase_service.engine.warnings import Warnings
from invase_service.errors import MAX_ERRORS, ErrorDetail, InvalidInput, printable, quote
from invase_service.user_models.converters import CodeConverter, converter_for
from invase_service.user_models.layout import MODEL_FILES, ModelLayout, Scores
from invase_service.user_models.links import softmax, through_link
from invase_service.user_models.runtimes import RUNTIMES, Columns, Runtime

# One call's limits. The rows also bound the search for one that the model fails on.
MAX_BATCH_ROWS, MAX_BATCH_BYTES = 2048, 2**26


class UserModel:
    """A user model of any library, with the conversion of its inputs and outputs."""

    def __init__(self, runtime: Runtime, layout: ModelLayout, features: Sequence[Feature]) -> None:
        self.layout, self.runtime, self.names = layout, runtime, layout.columns
        positions = {feature.name: position for position, feature in enumerate(features)}
        if set(self.names) != positions.keys():
            raise ValueError("the manifest does not describe the user model's inputs")
        self.positions = [positions[name] for name in self.names]
        self.converters = [
            converter_for(features[positions[name]], entry, layout.categories.get(name))
            for entry in layout.inputs
            for name in entry.columns
        ]
        needed = runtime.size if layout.bytes_per_row is None else layout.bytes_per_row
        affordable = max(1, MAX_BATCH_BYTES // max(1, needed))
        self.batch_rows = layout.batch or min(MAX_BATCH_ROWS, affordable)

    @classmethod
    def open(cls, manifest: Manifest, files: Mapping[str, bytes], threads: int) -> Self | None:
        """The bundle's user model, if it has one."""
        if "model" not in manifest.input.layout:
            return None
        layout = ModelLayout.model_validate(manifest.input.layout["model"])
        classes = len(manifest.target.classes)
        fitting = {"value": (1, 0), "probability": (1, 2), "logit": (1, 2)}
        if (layout.width, classes) != fitting.get(layout.scores, (classes, classes)):
            raise ValueError("the manifest's target does not fit the user model's outputs")
        runtime = RUNTIMES[layout.library](files[MODEL_FILES[layout.library]], threads)
        return cls(runtime, layout, manifest.features)

    def predict(self, read: Sequence[Values]) -> Floats:
        """Returns probabilities or a value for every row, or raises `InvalidInput`."""
        columns, invalid = self.to_inputs(read)
        if invalid.any():
            raise InvalidInput(
                [
                    ErrorDetail(("instances", row, self.names[i]), self.requirement(i))
                    for row, i in np.argwhere(invalid)[:MAX_ERRORS].tolist()
                ]
            )
        parts: list[Floats] = [np.empty((0, self.layout.width))]
        for part, error in self.attempts(columns):
            if error:
                raise InvalidInput([ErrorDetail(("instances", sum(map(len, parts))), error)])
            parts.append(part)
        outputs = interpret(np.concatenate(parts), self.layout.scores)
        if failed := np.flatnonzero(np.isnan(outputs).any(1))[:MAX_ERRORS].tolist():
            detail = "the model gives no finite output for this row"
            raise InvalidInput([ErrorDetail(("instances", row), detail) for row in failed])
        return outputs

    def outputs(self, columns: Columns) -> Floats:
        """Probabilities or a value for converted inputs, with NaN for a row that it fails on."""
        return interpret(self.scores(columns), self.layout.scores)

    def scores(self, columns: Columns) -> Floats:
        """As `outputs`, but as the model gives them, before they are interpreted."""
        return np.concatenate([part for part, _ in self.attempts(columns)])

    def shap(self, read: Sequence[Values], toward: Indices, classes: int) -> ShapValues:
        """Exact SHAP values of rows that `predict` has accepted, in the order of the features."""
        assert self.layout.link
        columns, order = self.to_inputs(read)[0], np.argsort(self.positions)
        row_bytes = 8 * (len(columns) + 1) * self.layout.width
        size = max(1, min(MAX_BATCH_ROWS, MAX_BATCH_BYTES // row_bytes))
        parts = []
        for start in range(0, len(toward), size):
            some = slice(start, start + size)
            values = self.runtime.contributions([column[some] for column in columns], self.layout)
            values = values[..., [*order, -1]]
            parts.append(through_link(values, self.layout.link, toward[some], classes))
        return ShapValues(*map(np.concatenate, zip(*parts, strict=True)))

    def warn_of_unknown(self, read: Sequence[Values], warnings: Warnings) -> None:
        """Warns of categories that the training table had, but that the model has no code for."""
        for name, at, convert in zip(self.names, self.positions, self.converters, strict=True):
            for row in convert.unknown(read[at]) if isinstance(convert, CodeConverter) else ():
                if not any(warning["feature"] == name for warning in warnings.get(row, ())):
                    message = f"Your model does not know {quote(read[at][row])}, so it is missing."
                    warnings.add([row], "unseen_category", message, name)

    def requirement(self, column: int) -> str:
        return f"the model needs {self.converters[column].need} here"

    def to_inputs(self, read: Sequence[Values]) -> tuple[Columns, Mask]:
        """Converts `EncodedTable.read` to inputs, with a mask of the values that do not fit."""
        read = list(read)
        for name in self.layout.percent_points:
            at = self.positions[self.names.index(name)]
            read[at] = np.round(100 * np.asarray(read[at], np.float64), 12)
        pairs = list(zip(self.converters, self.positions, strict=True))
        if len(read[0]) == 1:
            columns = [convert.convert_one(read[position][0]) for convert, position in pairs]
            if not any(column is None for column in columns):
                return cast(Columns, columns), np.zeros((1, len(columns)), bool)
        converted = [convert(read[position]) for convert, position in pairs]
        return [values for values, _ in converted], np.stack(
            [invalid for _, invalid in converted], 1
        )

    def attempts(self, columns: Columns) -> Iterator[tuple[Floats, str | None]]:
        """Yields each batch's scores. A failing row is yielded alone, with its error message."""
        size = self.batch_rows
        for start in range(0, len(columns[0]), size):
            yield from self._run_bisecting([column[start : start + size] for column in columns])

    def _run_bisecting(self, columns: Columns) -> Iterator[tuple[Floats, str | None]]:
        rows = len(columns[0])
        try:
            scores = self.runtime.run(columns, self.layout).reshape(rows, self.layout.width)
        # The libraries' errors share no base class but this one.
        except Exception as error:
            cause = printable(str(error).rpartition("Status Message: ")[2].strip(), 200)
        else:
            yield scores, None
            return
        if rows == 1:
            yield np.full((1, self.layout.width), np.nan), f"the model fails on this row ({cause})"
        else:
            yield from self._run_bisecting([column[: rows // 2] for column in columns])
            yield from self._run_bisecting([column[rows // 2 :] for column in columns])


def interpret(scores: Floats, kind: Scores) -> Floats:
    """Each class's probability, or the value. It is NaN where a score is not finite."""
    scores = np.where(np.isfinite(scores), scores, np.nan)
    if kind == "value":
        return scores
    if kind == "probability":
        scores = np.concatenate([1 - scores, scores], 1)
    if kind == "logit":
        scores = np.concatenate([np.zeros_like(scores), scores], 1)
    if kind in ("logit", "logits"):
        scores = softmax(scores)
    return scores.clip(0, 1)
