"""Calling a scikit-learn estimator on the table, and converting it to ONNX."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.base import is_classifier, is_regressor
from sklearn.impute import SimpleImputer

from invase_service.data.batch import listed
from invase_service.errors import InvaseError, printable
from invase_service.parsing.cells import category_text, is_null
from invase_training.data.columns import read_column
from invase_training.data.raw import RawTable
from invase_training.user_model.matching import Slot, match_slots, slots_for

# Those that the oldest onnxruntime that we support can run.
OPSETS = {"": 21, "ai.onnx.ml": 3}
# What pandas reads as a missing value in a column of text, among the spellings in common use.
_NULLS = {"", "NA", "N/A", "n/a", "NaN", "nan", "None", "NULL", "null"}


class FrameFunction:
    """The estimator's `predict_proba`, or its `predict`, as a function of a frame."""

    def __init__(self, estimator: Any) -> None:
        if hasattr(estimator, "__sklearn_tags__") and not (
            is_classifier(estimator) or is_regressor(estimator)
        ):
            name = type(estimator).__name__
            raise InvaseError(f"--model: the {name} is neither a classifier nor a regressor.")
        # As on a bound method, from which the classes and the task are read.
        self.__self__ = estimator
        self.__name__ = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
        names = getattr(estimator, "feature_names_in_", None)
        self.names = None if names is None else list(map(str, names))
        self.count: int | None = getattr(estimator, "n_features_in_", None)
        if self.names and (used := _used_columns(estimator)):
            self.names = [name for name in self.names if name in used]
            self.count = len(self.names)

    def __call__(self, frame: pd.DataFrame) -> Any:
        rows: Any = frame if self.names is None else frame.set_axis(self.names, axis=1)
        if self.names is None and self.count is not None:
            rows = frame.to_numpy()
        elif self.names is None and frame.shape[1] == 1:
            rows = frame.iloc[:, 0].fillna("")  # A pipeline that starts with a text vectoriser.
        outputs = getattr(self.__self__, self.__name__)(rows)
        if isinstance(outputs, list) or (
            self.__name__ == "predict" and np.size(outputs) > len(rows)
        ):
            raise InvaseError("--model: this is a multi-output model. Explain one of one target.")
        return outputs

    def columns(
        self, table: RawTable, ignored: Mapping[str, str], named: Sequence[str]
    ) -> list[str]:
        """The table's columns that it takes, in its order."""
        slots = slots_for(self.names, self.count) if self.count else [Slot("matrix", None)]
        return [name for part in match_slots(slots, table, ignored, named) for name in part]

    def frame(self, table: RawTable, columns: list[str], given: Any) -> pd.DataFrame:
        """A frame that it accepts: the `given` one, or else the table as pandas would read it."""
        if isinstance(given, pd.DataFrame) and len(given) == len(table.places):
            frames = [given.rename(columns=str)[columns].reset_index(drop=True)]
        else:
            known = dict(_encoded(self.__self__, pd.Series(columns, self.names or columns)))
            plain = pd.DataFrame({name: _series(table, name, known.get(name)) for name in columns})
            texts = plain.select_dtypes(exclude=["number", "bool"])
            frames = [plain, plain.astype(dict.fromkeys(texts, "category"))]
        causes = []
        for frame in frames:
            try:
                self(frame)
                return frame
            except InvaseError:
                raise
            # It is the user's code, and may raise anything.
            except Exception as error:
                causes.append(printable(repr(error), 400))
        raise InvaseError(f"--model: the model fails on the table: {causes[0]}")


def _used_columns(estimator: Any) -> set[str] | None:
    """The columns that a leading ColumnTransformer keeps, if it picks them all by name."""
    while hasattr(estimator, "steps"):
        estimator = estimator.steps[0][1]
    kept = [taken for _, step, taken in getattr(estimator, "transformers_", ()) if step != "drop"]
    names = [name for taken in kept for name in np.ravel(taken).tolist()]
    return set(names) if all(isinstance(name, str) for name in names) else None


def _encoded(estimator: Any, columns: Any) -> Iterator[tuple[str, list[Any]]]:
    """The texts that its encoders know. `columns` maps its names for the columns to the table's."""
    # Histogram gradient boosting keeps its encoder in a private attribute.
    estimator = getattr(estimator, "_preprocessor", None) or estimator
    if len(lists := getattr(estimator, "categories_", ())) == len(columns):
        for name, known in zip(columns, lists, strict=True):
            if known.dtype.kind in "OU":
                yield name, [word for word in known.tolist() if not is_null(word)]
    for _, step, taken in getattr(estimator, "transformers_", ()):
        if not isinstance(taken, slice) and len(keys := np.ravel(taken)):
            by_name = keys.dtype.kind in "OU"
            found = columns.reindex(keys).dropna() if by_name else columns.iloc[keys]
            yield from _encoded(step, found)
    # After any step but an imputer, the columns may be others.
    for _, step in getattr(estimator, "steps", ()):
        yield from _encoded(step, columns)
        if not isinstance(step, SimpleImputer):
            break


def _series(table: RawTable, name: str, known: list[Any] | None) -> Any:
    values = listed(table.values(name))
    if known:
        # Our reader strips the spaces that pandas keeps, and takes "5%" for a number.
        words = {category_text(word): word for word in known}
        exact = set(known)

        def spell(value: Any) -> Any:
            unknown = np.nan if value in _NULLS else value
            return value if value in exact else words.get(category_text(value), unknown)

        return pd.Series([np.nan if is_null(v) else spell(v) for v in values], dtype=object)
    reading = read_column(name, values, table.spellings[name], None, table.where)
    if reading.kind == "number" and reading.numbers is not None:
        is_whole = (reading.numbers % 1 == 0).all()
        return reading.numbers.astype(np.int64) if is_whole else reading.numbers
    if reading.kind == "boolean" and not reading.missing:
        return [str(value).strip().lower() == "true" for value in values]
    return pd.Series([np.nan if is_null(v) or v in _NULLS else v for v in values], dtype=object)


def exports(function: FrameFunction, frame: pd.DataFrame) -> Iterator[Callable[[], bytes]]:
    """Ways to convert it, most precise first. Any may fail, or give a model that differs."""
    is_text = [
        not all(
            isinstance(value, int | float | np.number)
            for value in column.dropna().unique().tolist()
        )
        for _, column in frame.items()
    ]
    names = function.names or [f"x{at}" for at in range(len(is_text))]
    for number in (DoubleTensorType, FloatTensorType):
        kinds = [StringTensorType if text else number for text in is_text]
        by_column = [(name, kind([None, 1])) for name, kind in zip(names, kinds, strict=True)]
        matrix = [("matrix", kinds[0]([None, len(names)]))]
        for inputs in [matrix, by_column] if len(set(kinds)) == 1 else [by_column]:
            yield lambda inputs=inputs: _convert(function.__self__, inputs)  # type: ignore[misc]


def _convert(estimator: Any, inputs: list[Any]) -> bytes:
    estimator = copy.deepcopy(estimator)
    for step in _steps(estimator):
        # ONNX has no missing text, so the imputer must look for the empty text that stands for it.
        if isinstance(step, SimpleImputer) and step.statistics_.dtype == object:
            step.missing_values = ""
    final = estimator
    while hasattr(final, "steps"):
        final = final.steps[-1][1]
    options = {id(final): {"zipmap": False}} if is_classifier(final) else None
    with warnings.catch_warnings(action="ignore"):
        model = convert_sklearn(estimator, "model", inputs, target_opset=OPSETS, options=options)
    return bytes(model.SerializeToString())


def _steps(estimator: Any) -> Iterator[Any]:
    yield estimator
    for _, step, *_ in [*getattr(estimator, "steps", ()), *getattr(estimator, "transformers_", ())]:
        yield from _steps(step)
