"""A trained model in this process."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from invase_service.bundle.folder import Bundle
from invase_service.bundle.manifest import Attribution, Label
from invase_service.counterfactuals.find import find_counterfactuals
from invase_service.counterfactuals.request import read_query
from invase_service.data.ids import identified
from invase_service.data.tables import as_table_or_rows, table_of
from invase_service.engine.json_columns import parsed
from invase_service.engine.options import Direction, Options
from invase_service.engine.parts import in_parts
from invase_service.errors import needs_extra
from invase_service.evaluation.model_details import details
from invase_service.loading import Model, load_model, promote, warm_up
from invase_service.results.counterfactuals import Counterfactuals, counterfactuals_from_json
from invase_service.results.explanation import Explanation, explanation_from_json
from invase_service.results.types import Prediction, predictions_from_json
from invase_service.writers import frames
from invase_service.writers.sheet import Columns, Sheet, kept_rows


class Explainer:
    """Explains instances with one version of a model. Get one from `Explainer.load`.

    It is safe to share between threads. It can be pickled, and takes its model with it, so a
    worker needs no access to the model's folder.

    Example:
        ```python
        model = Explainer.load("models/penguins")
        [explanation] = model.explain(model.example, reasons=True)
        ```
    """

    def __init__(self, bundle: Bundle, model: Model | None = None) -> None:
        self._bundle = bundle
        self._model = model or warm_up(bundle)
        self._engine = self._model.engine

    @classmethod
    def load(cls, path: str | os.PathLike[str], version: str | int | None = None) -> Self:
        """Open a trained model.

        Args:
            path: A model's folder, or the folder of one of its versions. It may be an `s3://`,
                `gs://` or `az://` URL.
            version: The version to open. By default it is the promoted one, or else the highest.

        Raises:
            BundleError: No version can be loaded.

        Example:
            ```python
            model = Explainer.load("models/penguins", version=1)
            ```
        """
        return cls(*load_model(path, version))

    @classmethod
    def promote(cls, path: str | os.PathLike[str], version: str | int) -> Self:
        """Make a version the model's default, and open it. Newer versions wait until promoted.

        Args:
            path: The model's folder or URL.
            version: A version, or "latest" to follow the highest version again.

        Raises:
            BundleError: The version is absent or does not load. Nothing is changed.

        Example:
            ```python
            Explainer.promote("models/churn", 3)
            ```
        """
        return cls(*promote(path, str(version)))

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
        """The SHA-256 that identifies this version's content, whatever its name and number."""
        return self._bundle.digest

    @property
    def features(self) -> list[str]:
        """The features' names, in the model's order."""
        return list(self._engine.names)

    @property
    def example(self) -> dict[str, Any]:
        """One valid instance, built from column statistics."""
        return dict(self._model.modality.example)

    @property
    def metrics(self) -> dict[str, Any]:
        """The audit, as `manifest.json` holds it."""
        metrics: dict[str, Any] = self._bundle.manifest.model_dump(include={"metrics"})["metrics"]
        return metrics

    def inspect(self) -> dict[str, Any]:
        """What `invase inspect --json` prints: the version, its findings, and its provenance.

        Example:
            ```python
            findings = model.inspect()["findings"]
            ```
        """
        return details(self._bundle.manifest, self.name, self.version, self.digest)

    def explain(
        self,
        instances: Any,
        *,
        threshold: float = 0.5,
        max_features: int | None = None,
        contributions: bool = False,
        reasons: bool | int = False,
        toward: Label | None = None,
        until_agreed: bool | None = None,
        predictions: Any = None,
        attribution: Attribution | None = None,
        direction: Direction | None = None,
        ids: Any = None,
    ) -> Sequence[Explanation]:
        """Explain each instance.

        Args:
            instances: A dict, a list of dicts, a dataframe, or a dict of columns.
            threshold: Features whose selection probability exceeds this are selected.
            max_features: The most features in a selection.
            contributions: Add how much the masked prediction falls when each selected feature is
                hidden too.
            reasons: Add signed effects, each with a sentence. A number keeps that many, largest
                first, and adds the others to `rest`.
            direction: "raises" or "lowers", for only the reasons that move the prediction toward
                the class `toward`, or away from it. The others are added to `rest`.
            toward: The class whose probability the effects are in. By default it is the model's
                positive class, or else each instance's predicted class.
            until_agreed: Add features until the masked and full predictions agree. By default
                it is on for reasons that describe the selection.
            attribution: What reasons describe: "selection", the selected features' effects on the
                masked prediction, or "shap", every feature's effect on the full prediction. By
                default it is the model's own choice.
            predictions: Your own model's predictions, to explain in place of the full ones: a
                list, an array, or the names of the dataframe's columns that hold them.
            ids: A string or an integer for each instance, which is returned as its result's `id`.

        Returns:
            One explanation for each instance, in order.

        Raises:
            InvalidInput: An instance or an option cannot be used.

        Example:
            ```python
            [explanation] = model.explain(model.example, reasons=True)
            for reason in explanation.reasons.items:
                print(f"{reason.effect:+.2f} {reason.text}")
            ```
        """
        options = Options(
            threshold,
            max_features,
            contributions,
            reasons,
            toward,
            until_agreed,
            attribution=attribution,
            direction=direction,
        )
        batch = self._engine.batch(instances, predictions, ids)
        explain = partial(self._model.json_engine.explain, options=options)
        parts = in_parts(self._model.modality, batch, explain)
        results = [result for part in parts for result in part.to_json()]
        return list(map(explanation_from_json, identified(results, batch.ids)))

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
        attribution: Attribution | None = None,
        direction: Direction | None = None,
        top: int | None = None,
        only: Label | None = None,
    ) -> Any:
        """Explain each row of a dataframe. Options not listed here are those of `explain`.

        Args:
            frame: A pandas, polars or Arrow table, or anything that `explain` takes.
            reasons: How many reasons to list for each row, largest first. The result then holds
                the input's columns, the prediction and the reasons.
            toward: List only the reasons that push toward this class, unless `direction` differs.
            only: Keep only the rows that are predicted as this class.
            top: Keep only this many rows, those with the highest probability or value.

        Returns:
            A dataframe of the same library, with the same index. A lazy frame gives an eager
            one, and any other input gives a pandas frame.

        Example:
            ```python
            sheet = model.explain_frame(customers, reasons=3, toward="Yes", top=100)
            ```
        """
        sheet = Sheet(self._bundle.manifest, reasons, toward, top, direction=direction, only=only)
        options = sheet.options(threshold, max_features, contributions, until_agreed, attribution)
        sheet.check_flat(options)
        instances = as_table_or_rows(frame)
        batch = self._engine.batch(instances, predictions)
        if sheet.reasons:
            # Other columns are carried along, so they need no warning.
            batch = replace(batch, surplus=())
        parts = in_parts(
            self._model.modality, batch, partial(self._engine.explain, options=options)
        )
        tables, scores = zip(*((sheet.columns(p), sheet.scores(p)) for p in parts), strict=True)
        columns: Columns = {key: np.concatenate([t[key] for t in tables]) for key in tables[0]}
        join = frames.append_columns if sheet.reasons else frames.frame_like
        explained = join(frames.frame_of(table_of(instances)), columns)
        if sheet.drops_rows:
            explained = frames.take(explained, kept_rows(np.concatenate(scores), sheet.top))
        return explained

    def predict(
        self,
        instances: Any,
        *,
        keep: Sequence[str] | None = None,
        ids: Any = None,
    ) -> Sequence[Prediction]:
        """Predict without explaining.

        Args:
            instances: Anything that `explain` takes.
            keep: Predict from these features alone. By default all features are used.
            ids: A string or an integer for each instance, which is returned as its result's `id`.

        Returns:
            One prediction for each instance, with that instance's `warnings`.

        Example:
            ```python
            [prediction] = model.predict(model.example, keep=["bill_length_mm"])
            ```
        """
        batch, predictions, warnings = self._engine.batch(instances, ids=ids), [], []
        predict = partial(self._engine.predict, keep=keep)
        for texts, of_part in in_parts(self._model.modality, batch, predict):
            predictions += parsed(texts)
            warnings += of_part.by_row(len(texts))
        return predictions_from_json(identified(predictions, batch.ids), warnings)

    def counterfactuals(
        self,
        instances: Any,
        goal: Label | Mapping[str, float],
        *,
        constraints: Mapping[str, Any] | None = None,
        max_changes: int = 3,
        count: int = 1,
        ids: Any = None,
    ) -> Sequence[Counterfactuals]:
        """Find the smallest changes that give each instance another prediction.

        Args:
            instances: A dict, a list of dicts, a dataframe, or a dict of columns.
            goal: A class or, for a number, `{"at_least": x}` or `{"at_most": x}`.
            constraints: By feature: "fixed", "up", "down", "any", `{"min": a, "max": b}`, or a
                list of allowed categories. They can only narrow the model's wording.
            max_changes: The most features that one option changes, from 1 to 10.
            count: The most options for one instance, from 1 to 10.
            ids: A string or an integer for each instance, which is returned as its result's `id`.

        Returns:
            One result for each instance, in order. Its `options` may be empty.

        Raises:
            InvalidInput: An instance, the goal or a constraint cannot be used.

        Example:
            ```python
            [result] = model.counterfactuals([penguin], "Gentoo", constraints={"sex": "fixed"})
            print([change.text for option in result.options for change in option.changes])
            ```
        """
        query = read_query(self._bundle.manifest, goal, constraints, max_changes, count)
        batch = self._engine.batch(instances, ids=ids)
        results, _ = find_counterfactuals(self._model, batch, query)
        return list(map(counterfactuals_from_json, identified(results, batch.ids)))

    def audit(
        self,
        data: Any,
        *,
        against: str | int | None = None,
        by: str | None = None,
        report: str | os.PathLike[str] | None = None,
        predictions: Any = None,
    ) -> dict[str, Any]:
        """Check the model on later rows. This needs the `audit` extra.

        Args:
            data: A table file's path, a dataframe, or a list of dicts. Labels are optional.
            against: Another version, to compare on the same rows.
            by: A column by which to group the rows.
            report: An HTML file to write the audit to.
            predictions: The deployed model's scores, to compare with the bundle: a column's name,
                or a name for each class. Unless `data` is a path, they may also be a list or array.

        Returns:
            What `invase audit --json` prints. `alarm` is true on drift, degradation or a changed
            model.

        Example:
            ```python
            if model.audit("june.csv", by="region")["alarm"]:
                print("Time to retrain")
            ```
        """
        with needs_extra("audit"):
            from invase_service.evaluation.run import run_audit
        audit = run_audit(self._model, data, against, by, report, predictions=predictions)
        return audit.model_dump(mode="json")

    def __reduce__(self) -> tuple[type[Self], tuple[Bundle]]:
        return type(self), (self._bundle,)

    def __repr__(self) -> str:
        return f"Explainer({self.name!r}, version={self.version!r})"
