"""A user model given as a Python function, such as `predict` or `predict_proba`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import Label, Target
from invase_service.errors import InvaseError, printable, quote
from invase_service.parsing.cells import category_text, is_null
from invase_training.core.progress import say
from invase_training.core.settings import Task
from invase_training.data.raw import RawTable
from invase_training.data.targets import Labels, as_label, read_probabilities, read_target

Model = Callable[[Any], Any]
# It is only run on augmented rows if it reproduces its outputs for this many reordered rows.
REPEATED_ROWS, REPEAT_TOLERANCE = 30, 1e-3


def call_model(
    model: Model, frame: Any, dropped: Sequence[str], task: Task, test: Any = None
) -> Labels:
    """The labels of a `test` frame's rows follow those of the first."""
    if not hasattr(frame, "dtypes") or not (test is None or hasattr(test, "dtypes")):
        raise InvaseError(
            "A model can only be called on a frame. Read the data into pandas or polars first."
        )
    frame = frame[[column for column in frame.columns if str(column) not in dropped]]
    frames = [frame] if test is None else [frame, _same_columns(test, frame)]
    labels = _labels(model, [(model(one), len(one)) for one in frames], task)
    user_model = CallableModel(model, frame, labels.target, int(labels.present.argmax()))
    if error := user_model.repeat_error(labels):
        say(f"Warning: the model {error}, so only its outputs for the given rows are learnt.")
    else:
        labels.query = user_model.query
    return labels


@dataclass
class CallableModel:
    model: Model
    frame: Any
    target: Target
    usual_row: int
    """The row that supplies the model's input columns that are not features, such as an id."""

    def query(self, rows: Mapping[str, Indices]) -> Floats:
        count = len(next(iter(rows.values())))
        usual = np.full(count, self.usual_row)
        columns = {c: _take(self.frame[c], rows.get(str(c), usual)) for c in self.frame.columns}
        outputs = np.asarray(self.model(type(self.frame)(columns))).reshape(count, -1)
        classes = self.target.classes
        if not classes or outputs.shape[1] > 1:
            return outputs.astype(np.float64)
        if classes == [0, 1] and outputs.dtype.kind == "f":
            return np.concatenate([1 - outputs, outputs], 1)
        indices = {category_text(label): index for index, label in enumerate(classes)}
        found = [-1 if is_null(a) else indices.get(category_text(a), -1) for a in outputs[:, 0]]
        return np.vstack([np.eye(len(classes)), np.full(len(classes), np.nan)])[found]

    def repeat_error(self, labels: Labels) -> str | None:
        """Why the model cannot be queried, if so. It may just look up outputs by row index."""
        training_rows = int(labels.present[: len(self.frame)].sum())
        some = np.linspace(training_rows - 1, 0, REPEATED_ROWS).astype(np.intp)
        rows = np.flatnonzero(labels.present)[some]
        try:
            again = self.query({str(column): rows for column in self.frame.columns})
        # It is the user's code, and may raise anything.
        except Exception as error:
            return f"fails on rows in another order ({printable(repr(error), 120)})"
        first = labels.values[some]
        margin = REPEAT_TOLERANCE * abs(first).max()
        if again.shape != first.shape or not np.allclose(again, first, rtol=0, atol=margin):
            return "gives other outputs for the same rows in another order"
        return None


def _take(column: Any, rows: Indices) -> Any:
    """Of a pandas or polars series, in its own dtype."""
    return column.take(rows).reset_index(drop=True) if hasattr(column, "iloc") else column[rows]


def _same_columns(test: Any, frame: Any) -> Any:
    for column in frame.columns:
        if column not in test.columns:
            raise InvaseError(f"--test: the model needs the column {quote(str(column))} there too.")
    return test[list(frame.columns)]


def _labels(model: Model, responses: list[tuple[Any, int]], task: Task) -> Labels:
    """Each response comes with the number of rows that it is for."""
    parts = []
    for response, rows in responses:
        outputs = np.asarray(response)
        if outputs.ndim not in (1, 2) or len(outputs) != rows:
            raise InvaseError(f"The model gave shape {outputs.shape} for {rows:,} rows.")
        parts.append(outputs.reshape(rows, -1))
    columns = np.concatenate(parts).T
    names = [f"prediction {i}" for i in range(len(columns))] if len(columns) > 1 else ["prediction"]
    table = RawTable.of({name: c.tolist() for name, c in zip(names, columns, strict=True)})
    estimator = getattr(model, "__self__", None)
    known = getattr(estimator, "classes_", None)
    if len(columns) > 1:
        return read_probabilities(table, names, _classes(response, known, len(columns)))
    # A scikit-learn estimator says which it is, so its outputs need not be guessed at.
    if task == "auto" and hasattr(estimator, "get_params") and model.__name__ == "predict":
        task = "regression" if known is None else "classification"
    return read_target(table, names[0], task, imitates=True)


def _classes(response: Any, known: Any, count: int) -> list[Label]:
    """The columns of a frame name them, or else an estimator's `classes_` does."""
    for names in (getattr(response, "columns", None), known):
        if names is not None and len(names) == count:
            return [as_label(name) for name in names]
    return list(range(count))
