"""Audits a model on new data, in one pass and in constant memory."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Manifest
from invase_service.data.batch import Batch
from invase_service.data.tables import as_table_or_rows, table_of
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_service.engine.streaming import Rows
from invase_service.engine.supplied_predictions import (
    check_count,
    column_names,
    predictions_error,
    read_predictions,
)
from invase_service.errors import InvaseError
from invase_service.evaluation.accumulator import Accumulator
from invase_service.evaluation.comparison import VersionComparison
from invase_service.evaluation.degradation import degradation_findings
from invase_service.evaluation.drift import drift_findings, find_drift
from invase_service.evaluation.groups import Groups
from invase_service.evaluation.model_change import ModelChange
from invase_service.evaluation.population import Population
from invase_service.evaluation.results import ALARMS, FileAudit
from invase_service.evaluation.true_labels import TrueLabels
from invase_service.evaluation.unchecked import unchecked_findings
from invase_service.loading import Model
from invase_service.modalities.modality import FileJob
from invase_service.parsing.cells import fold
from invase_service.readers.source import ReadOptions


def audit_data(
    model: Model,
    data: Any,
    other: Model | None = None,
    by: str | None = None,
    reading: ReadOptions | None = None,
    predictions: Any = None,
) -> FileAudit:
    """`data` is a table file's path, a frame, or a list of rows.

    `predictions` are only compared. Everything else is measured on the bundle's own.
    """
    manifest = model.manifest
    if not model.modality.has_columns:
        raise InvaseError(
            "Only a model of tables can be audited again. "
            "To check this one on new images or texts, use `invase explain`."
        )
    if not isinstance(data, str | os.PathLike):
        data = as_table_or_rows(data)
    accumulator, truth = Accumulator(manifest), TrueLabels(manifest)
    groups = None if by is None else Groups(manifest, model.engine.reason_items, by)
    population = Population(model.engine) if manifest.abilities.reasons else None
    versions = VersionComparison(model, other) if other else None
    change = None if predictions is None else ModelChange(model.engine)
    notes: list[str] = []
    extras = truth.columns + ([] if by is None else [by])
    reference_chunks = _explained_chunks(other, data, reading, [], []) if other else iter(())
    histograms = [np.zeros(1, dtype=np.intp)] * len(manifest.features)
    chunks = _explained_chunks(model, data, reading, extras, notes, predictions)
    for rows, explanations, batch, supplied in chunks:
        if change and supplied is not None:
            change.add(supplied, explanations.full)
        counts = model.modality.count_bins([explanations.values], range(len(histograms)))
        histograms = list(map(np.add, histograms, counts))
        known = truth.read(rows, len(explanations.full))
        accumulator.add(explanations, known, np.arange(len(explanations.full)))
        effects = None
        if population:
            # Drift is counted on the selection's effects, and importance on SHAP values.
            is_same = population.options == _options(manifest)
            effects = population.add(
                explanations if is_same else model.engine.explain(batch, population.options)
            )
        if groups:
            groups.add(rows, explanations, known, effects)
        if versions:
            versions.add(explanations, next(reference_chunks)[1], known)
    if not accumulator.rows:
        raise InvaseError("The data has no rows to audit.")

    metrics = accumulator.metrics()
    columns, reasons = find_drift(manifest, histograms, accumulator)
    # Two versions of a user model are judged on the same rows, and not by scores on other rows.
    is_compared = other is not None and manifest.target.imitates_model
    found = []
    if metrics and not is_compared:
        found = degradation_findings(manifest, accumulator.sample, metrics.full)
    found += change.findings() if change else []
    found += truth.findings(metrics is not None) + drift_findings(manifest, columns, reasons)
    found += (versions.findings() if versions else []) + (groups.findings() if groups else [])
    found += unchecked_findings(manifest, histograms, accumulator, metrics is not None)
    return FileAudit(
        model=model.name,
        version=model.version,
        rows=accumulator.rows,
        alarm=any(finding.code in ALARMS for finding in found),
        findings=sorted(found, key=lambda finding: finding.code not in ALARMS),
        notes=notes,
        metrics=metrics,
        drift=columns,
        selection_rates=accumulator.selection_rates,
        reason_drift=reasons,
        toward=population.toward if population else None,
        attribution=population.attribution if population else None,
        importance=population.importance() if population else None,
        segments=population.segments() if population else None,
        sampled_rows=population.sampled_rows if population else None,
        by=by,
        groups=groups.results() if groups else None,
        against=versions.result() if versions else None,
        predictions=change.result() if change else None,
    )


def _explained_chunks(
    model: Model,
    data: Any,
    reading: ReadOptions | None,
    extras: list[str],
    notes: list[str],
    predictions: Any = None,
) -> Iterator[tuple[Rows, ExplanationBatch, Batch, Floats | None]]:
    """Yields chunks of rows with their explanations, their batch, and any supplied predictions.

    A file's chunks hold all of its columns. A frame's hold only those in `extras`.
    """
    latest: list[tuple[Batch, Floats | None]] = []

    def explain(batch: Batch) -> ExplanationBatch:
        supplied = None
        if batch.supplied is not None:
            check_count(batch.supplied, len(batch))
            supplied = read_predictions(model.manifest.target, batch.supplied)
            batch = replace(batch, supplied=None)
        latest[:] = [(batch, supplied)]
        return model.engine.explain(batch, _options(model.manifest))

    names = column_names(predictions)
    if isinstance(data, str | os.PathLike):
        if predictions is not None and not names:
            raise predictions_error("must name the file's column of scores, or one for each class")
        job = FileJob(Path(data), reading or ReadOptions(), predictions=names)
        for rows, explanations in model.modality.explain_files(job, explain):
            yield rows, explanations, *latest[0]
        notes += job.notes
        return
    explanations = explain(model.engine.batch(table_of(data) if names else data, predictions))
    if len(explanations.full):
        table, wanted = table_of(data), set(map(fold, extras))
        indices = {name: index for index, name in enumerate(table.names) if fold(name) in wanted}
        columns = {name: table.values(index) for name, index in indices.items()}
        yield Rows(columns), explanations, *latest[0]


def _options(manifest: Manifest) -> Options:
    """The options that the training audit used, so that the results are comparable."""
    if not manifest.reason_counts:
        return Options()
    return Options(
        reasons=True,
        toward=manifest.reason_counts.toward,
        until_agreed=False,
        attribution="selection",
    )
