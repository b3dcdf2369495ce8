"""A trained model in this process."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from invase_service.bundle.folder import Bundle
from invase_service.bundle.manifest import Label
from invase_service.data.tables import as_table_or_rows, table_of
from invase_service.engine.json_columns import parsed
from invase_service.engine.options import Options
from invase_service.errors import needs_extra
from invase_service.evaluation.model_details import details
from invase_service.loading import Model, load_model, promote, warm_up
from invase_service.results.explanation import Explanation, explanation_from_json
from invase_service.results.types import Prediction, predictions_from_json
from invase_service.writers import frames
from invase_service.writers.sheet import Sheet, highest


class Explainer:
    """Explains instances with one version of a model. Get one from `Explainer.load`.

    It is safe to share between threads. It can be pickled, and takes its model with it, so a
    worker needs no access to the model's folder.
    """

    def __init__(self, bundle: Bundle, model: Model | None = None) -> None:
        self._bundle = bundle
        self._model = model or warm_up(bundle)
        self._engine = self._model.engine

    @classmethod
    def load(cls, path: str | os.PathLike[str], version: str | int | None = None) -> Self:
        """Open a model's folder at `version`, or else at its default version.

        `path` may also be one version's own folder. Raises `BundleError` if none can be used.
        """
        return cls(*load_model(Path(path) if version is None else Path(path, str(version))))

    @classmethod
    def promote(cls, path: str | os.PathLike[str], version: str | int) -> Self:
        """Make `version` the model's default, and open it. Newer versions then wait.

        With "latest", the default is again the highest version that loads. Raises `BundleError`,
        and changes nothing, if the version is absent or does not load.
        """
        return cls(*promote(Path(path), str(version)))

    @property
    def name(self) -> str:
        """The name of the model's folder."""
        return self._bundle.name

    @property
    def version(self) -> str:
        """The version that was opened."""
        return self._bundle.version

    @property
    def digest(self) -> str:
        """The SHA-256 that tells this version from any other, whatever its name and number."""
        return self._bundle.digest

    @property
    def features(self) -> list[str]:
        """The features' names, in the model's order."""
        return list(self._engine.names)

    @property
    def example(self) -> dict[str, Any]:
        """One valid instance, made up from column statistics."""
        return dict(self._model.modality.example)

    @property
    def metrics(self) -> dict[str, Any]:
        """The audit, as `manifest.json` holds it."""
        metrics: dict[str, Any] = self._bundle.manifest.model_dump(include={"metrics"})["metrics"]
        return metrics

    def inspect(self) -> dict[str, Any]:
        """What `invase inspect --json` prints: the version, its findings, and what made it."""
        return details(self._bundle.manifest, self.name, self.version, self.digest)

    def explain(
        self,
        instances: Any,
        *,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        reasons: bool = False,
        toward: Label | None = None,
        until_agreed: bool | None = None,
        predictions: Any = None,
    ) -> Sequence[Explanation]:
        """Explain each of `instances`: a list of dicts, a frame, or a dict of columns.

        Features whose probability exceeds `threshold` are selected, `max_features` at most.
        `reasons` adds each one's signed effect, on the probability of the class `toward`.
        `until_agreed` adds features until the masked and full predictions agree, and follows
        `reasons` unless it is given. `contributions` adds the fall in the masked prediction when
        each feature is hidden too. `predictions` are your own model's, which stand in for the
        full ones: a list, an array, or the names of a frame's columns. Raises `InvalidInput`.
        """
        options = Options(threshold, max_features, contributions, reasons, toward, until_agreed)
        explanations = self._engine.explain(self._engine.batch(instances, predictions), options)
        return list(map(explanation_from_json, explanations.to_json()))

    def explain_frame(
        self,
        frame: Any,
        *,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        reasons: int | None = None,
        toward: Label | None = None,
        until_agreed: bool | None = None,
        predictions: Any = None,
        top: int | None = None,
    ) -> Any:
        """Like `explain`, from a frame to one of the same kind and index.

        A lazy frame gives an eager one, and anything that is no frame gives a pandas frame.
        With `reasons=N` it holds the frame's own columns, the prediction, and each row's N largest
        reasons; with `toward`, only those that push toward that class. `top=K` keeps the K rows
        with the highest probability or value, in that order.
        """
        sheet = Sheet(self._bundle.manifest, reasons, toward, top)
        options = sheet.options(threshold, max_features, contributions, until_agreed)
        sheet.check_flat(options)
        instances = as_table_or_rows(frame)
        batch = self._engine.batch(instances, predictions)
        if sheet.reasons:
            # Other columns are carried along, so they need no warning.
            batch = replace(batch, surplus=())
        explanations = self._engine.explain(batch, options)
        join = frames.append_columns if sheet.reasons else frames.frame_like
        explained = join(frames.frame_of(table_of(instances)), sheet.columns(explanations))
        if sheet.top:
            explained = frames.take(explained, highest(sheet.scores(explanations), sheet.top))
        return explained

    def predict(self, instances: Any, *, keep: Sequence[str] | None = None) -> Sequence[Prediction]:
        """The full prediction for each instance or, with `keep`, that from those features alone.

        Each has the `warnings` of its instance.
        """
        predictions, warnings = self._engine.predict(self._engine.batch(instances), keep)
        return predictions_from_json(parsed(predictions), warnings.by_row(len(predictions)))

    def audit(
        self,
        data: Any,
        *,
        against: str | int | None = None,
        by: str | None = None,
        report: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Check the model on later rows: a table file's path, a frame, or a list of dicts.

        Gives what `invase audit --json` prints, in which `alarm` says whether something drifted or
        the scores fell. `against` is another version to compare with, `by` a column to group the
        rows by, and `report` an HTML file to write. It needs the `audit` extra.
        """
        with needs_extra("audit"):
            from invase_service.evaluation.run import run_audit
        return run_audit(self._model, data, against, by, report).model_dump(mode="json")

    def __reduce__(self) -> tuple[type[Self], tuple[Bundle]]:
        return type(self), (self._bundle,)

    def __repr__(self) -> str:
        return f"Explainer({self.name!r}, version={self.version!r})"
