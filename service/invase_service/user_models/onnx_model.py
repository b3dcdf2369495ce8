"""Runs the user's ONNX model, in the same way for training and for serving."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from invase_service.arrays import Floats, Mask
from invase_service.bundle.audit_records import Record
from invase_service.bundle.manifest import Feature
from invase_service.data.batch import Values
from invase_service.errors import MAX_ERRORS, ErrorDetail, InvalidInput, printable
from invase_service.runtime.session import Session
from invase_service.user_models.onnx_inputs import InputType, NumberConverter, TextConverter

MODEL_FILE = "model.onnx"
# Bounds the user model's memory, and the search for a row that it fails on.
MAX_BATCH_ROWS = 2048

Columns = list[NDArray[Any]]
"""The model's inputs: one array per column, in the model's order and types."""
Scores = Literal["probabilities", "logits", "probability", "logit", "value"]


class ModelInput(Record):
    name: str
    type: InputType
    columns: list[str] = Field(min_length=1)
    flat: bool = False
    """Whether its shape is [rows], and not [rows, columns]."""
    vocabulary: list[str] = []
    """The texts that the graph compares it with."""


class ModelLayout(Record):
    """How to build the model's inputs and interpret its outputs."""

    inputs: list[ModelInput] = Field(min_length=1)
    outputs: list[str] = Field(min_length=1)
    """A single output, or one per class."""
    scores: Scores
    """A single probability or logit is that of the second of two classes."""
    width: int = Field(ge=1)
    """How many scores a row has."""
    batch: int | None = Field(None, ge=1)
    """The number of rows that it must be given, if that is fixed."""
    cost: int = Field(ge=0)
    """Roughly the microseconds that a row takes."""


class OnnxModel:
    def __init__(self, session: Session, layout: ModelLayout, features: Sequence[Feature]) -> None:
        self.layout, self._session = layout, session
        positions = {feature.name: position for position, feature in enumerate(features)}
        self.names = [name for entry in layout.inputs for name in entry.columns]
        stated = {entry.name: f"tensor({entry.type})" for entry in layout.inputs}
        has = {entry.name: entry.type for entry in session.inputs}
        if stated != has or set(self.names) != positions.keys():
            raise ValueError(f"the manifest does not describe the inputs of {MODEL_FILE}")
        self._positions = [positions[name] for name in self.names]
        self.feeds = [
            TextConverter(features[positions[name]], entry.vocabulary)
            if entry.type == "string"
            else NumberConverter(features[positions[name]], entry.type)
            for entry in layout.inputs
            for name in entry.columns
        ]

    def predict(self, read: Sequence[Values]) -> Floats:
        """Returns probabilities or a value for every row, or raises `InvalidInput`."""
        columns, invalid = self.feed(read)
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

    def requirement(self, column: int) -> str:
        return f"the model needs {self.feeds[column].need} here"

    def feed(self, read: Sequence[Values]) -> tuple[Columns, Mask]:
        """Converts `EncodedTable.read` to inputs, with a mask of the values that do not fit."""
        fed = [
            feed(read[position]) for feed, position in zip(self.feeds, self._positions, strict=True)
        ]
        return [values for values, _ in fed], np.stack([invalid for _, invalid in fed], 1)

    def attempts(self, columns: Columns) -> Iterator[tuple[Floats, str | None]]:
        """Yields each batch's scores. A failing row is yielded alone, with its error message."""
        size = self.layout.batch or MAX_BATCH_ROWS
        for start in range(0, len(columns[0]), size):
            yield from self._run_bisecting([column[start : start + size] for column in columns])

    def _run_bisecting(self, columns: Columns) -> Iterator[tuple[Floats, str | None]]:
        rows = len(columns[0])
        try:
            scores = self.run(columns).reshape(rows, self.layout.width)
        # onnxruntime's errors share no base class but this one.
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

    def run(self, columns: Columns) -> Floats:
        """One call of the model, with no more rows than a fixed batch holds."""
        rows, remaining, feed = len(columns[0]), iter(columns), {}
        size = self.layout.batch or rows
        for entry in self.layout.inputs:
            matrix = np.stack([next(remaining) for _ in entry.columns], 1)
            if size > rows:
                matrix = matrix[np.arange(size) % rows]
            feed[entry.name] = matrix[:, 0] if entry.flat else matrix
        outputs = self._session.run(self.layout.outputs, feed)
        if isinstance(outputs[0], list):
            # A ZipMap, whose classes we keep in sorted order.
            classes = sorted(outputs[0][0])
            outputs = [[[row[label] for label in classes] for row in outputs[0]]]
        scores = [np.asarray(output, np.float64).reshape(size, -1) for output in outputs]
        return np.concatenate(scores, 1)[:rows]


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
        scores = np.exp(scores - scores.max(1, keepdims=True))
        scores /= scores.sum(1, keepdims=True)
    return scores.clip(0, 1)
