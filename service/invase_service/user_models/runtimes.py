"""The libraries that run a user model. Each is imported only when a model needs it."""

import json
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Floats
from invase_service.errors import needs_extra
from invase_service.runtime.cancellation import checkpoint
from invase_service.runtime.session import Session
from invase_service.user_models.layout import Library, ModelLayout

Columns = list[NDArray[Any]]
"""The model's inputs: one array per column, in the model's order and types."""
# Waking more threads takes longer than predicting fewer rows than this.
MIN_THREADED_ROWS = 64


class Runtime(ABC):
    """A model's file, loaded by its library."""

    def __init__(self, content: bytes, threads: int = 1) -> None:
        self.size, self._threads = len(content), threads
        self._load(content)

    @abstractmethod
    def _load(self, content: bytes) -> None: ...

    @abstractmethod
    def run(self, columns: Columns, layout: ModelLayout) -> Floats:
        """[rows, scores], from one call of the model."""

    def contributions(self, columns: Columns, layout: ModelLayout) -> Floats:
        """The library's TreeSHAP values: [rows, margins, features + 1], with the base last."""
        raise NotImplementedError

    def _threads_for(self, columns: Columns) -> int:
        checkpoint()
        return self._threads if len(columns[0]) >= MIN_THREADED_ROWS else 1


class Onnx(Runtime):
    def _load(self, content: bytes) -> None:
        self.session = Session(content)

    def feed(self, columns: Columns, layout: ModelLayout) -> dict[str, NDArray[Any]]:
        """The graph's inputs, with rows repeated to fill a fixed batch."""
        rows, remaining, feed = len(columns[0]), iter(columns), {}
        size = layout.batch or rows
        for entry in layout.inputs:
            matrix = np.stack([next(remaining) for _ in entry.columns], 1)
            if size > rows:
                matrix = matrix[np.arange(size) % rows]
            feed[entry.name] = matrix[:, 0] if entry.flat else matrix
        return feed

    def run(self, columns: Columns, layout: ModelLayout) -> Floats:
        checkpoint()
        rows = len(columns[0])
        outputs = self.session.run(layout.outputs, self.feed(columns, layout))
        if isinstance(outputs[0], list):
            # A ZipMap, whose classes we keep in sorted order.
            classes = sorted(outputs[0][0])
            outputs = [[[row[label] for label in classes] for row in outputs[0]]]
        return np.concatenate([_table(output, layout.batch or rows) for output in outputs], 1)[
            :rows
        ]


class LightGbm(Runtime):
    def _load(self, content: bytes) -> None:
        with needs_extra("lightgbm"):
            import lightgbm
        self.booster = lightgbm.Booster(model_str=content.decode())

    def run(self, columns: Columns, layout: ModelLayout) -> Floats:
        threads = self._threads_for(columns)
        scores = self.booster.predict(_matrix(columns), num_threads=threads, verbose=-1)
        return _table(scores, len(columns[0]))

    def contributions(self, columns: Columns, layout: ModelLayout) -> Floats:
        options: dict[str, Any] = {"num_threads": self._threads_for(columns), "verbose": -1}
        return _by_margin(
            self.booster.predict(_matrix(columns), pred_contrib=True, **options), columns
        )


class XgBoost(Runtime):
    def _load(self, content: bytes) -> None:
        with needs_extra("xgboost"):
            import xgboost
        self._library, self.booster = xgboost, xgboost.Booster(model_file=bytearray(content))
        self.booster.set_param({"nthread": self._threads})
        self.learner = json.loads(self.booster.save_config())["learner"]
        self._types = self.booster.feature_types
        # The file keeps the trees that early stopping rejected. Zero means all of them.
        self._rounds = (0, int(self.booster.attr("best_iteration") or -1) + 1)

    def run(self, columns: Columns, layout: ModelLayout) -> Floats:
        scores = self._predict(columns, layout, output_margin=layout.scores == "logits")
        return _table(scores, len(columns[0]))

    def contributions(self, columns: Columns, layout: ModelLayout) -> Floats:
        return _by_margin(self._predict(columns, layout, pred_contribs=True), columns)

    def _predict(self, columns: Columns, layout: ModelLayout, **options: Any) -> Any:
        data = self._library.DMatrix(
            _matrix(columns),
            missing=layout.missing,
            feature_types=self._types,
            enable_categorical=True,
            nthread=self._threads_for(columns),
        )
        rounds = self._rounds
        return self.booster.predict(
            data, iteration_range=rounds, validate_features=False, **options
        )


class CatBoost(Runtime):
    def _load(self, content: bytes) -> None:
        with needs_extra("catboost"):
            import catboost
        self._library, self.model = catboost, catboost.CatBoost().load_model(blob=content)
        self.categorical: list[int] = self.model.get_cat_feature_indices()
        self.loss = str(self.model.get_all_params().get("loss_function", "")).partition(":")[0]
        # What the library's own classifier and regressor return.
        self._kind = "Exponent" if self.loss in ("Poisson", "Tweedie") else "RawFormulaVal"
        if len(self.model.classes_) or self.loss == "CrossEntropy":
            self._kind = "Probability"

    def run(self, columns: Columns, layout: ModelLayout) -> Floats:
        threads = self._threads_for(columns)
        scores = self.model.predict(self._pool(columns), self._kind, thread_count=threads)
        return _table(scores, len(columns[0]))

    def contributions(self, columns: Columns, layout: ModelLayout) -> Floats:
        pool, threads = self._pool(columns), self._threads_for(columns)
        values = self.model.get_feature_importance(pool, "ShapValues", thread_count=threads)
        return _by_margin(values, columns)

    def _pool(self, columns: Columns) -> Any:
        cells = np.empty((len(columns[0]), len(columns)), object if self.categorical else "f")
        for index, column in enumerate(columns):
            cells[:, index] = column
        return self._library.Pool(cells, cat_features=self.categorical, thread_count=1)


RUNTIMES: dict[Library, type[Runtime]] = {
    "onnx": Onnx,
    "lightgbm": LightGbm,
    "xgboost": XgBoost,
    "catboost": CatBoost,
}


def _matrix(columns: Columns) -> Floats:
    return np.ascontiguousarray(np.array(columns).T)


def _by_margin(values: Any, columns: Columns) -> Floats:
    return np.asarray(values, np.float64).reshape(len(columns[0]), -1, len(columns) + 1)


def _table(scores: Any, rows: int) -> Floats:
    return np.asarray(scores, np.float64).reshape(rows, -1)
