"""Measuring a model through its exported networks, exactly as it will be served."""

from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats
from invase_service.bundle.audit_records import (
    Fidelity,
    Finding,
    Metrics,
    RatedFinding,
    Scores,
    Seriousness,
)
from invase_service.bundle.manifest import Calibration, Target
from invase_service.engine.engine import Engine
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_service.evaluation.attributions import attribution_findings
from invase_service.evaluation.metrics import score
from invase_service.evaluation.quality_findings import interval_findings, probability_findings
from invase_service.evaluation.selection_stats import common_sets, rates_by_class
from invase_service.evaluation.training_findings import (
    beside_exact_reasons,
    findings,
    user_model_findings,
)
from invase_training.audit.attributions import measure_attributions
from invase_training.audit.calibration import calibrate, cross_fitted
from invase_training.audit.sample import explain_sample
from invase_training.audit.user_model import measure_user_model
from invase_training.audit.withheld import measure_withheld
from invase_training.core.modality import Evaluator, HeldOut, TrainingModality
from invase_training.nn.outcomes import Gaussian

# This many of the most selected features are checked for target leakage.
LEAKAGE_CANDIDATES = 10
# Stability needs a second explanation per instance, so expensive models are limited to this many.
HEAVY_STABILITY_ROWS = 100


def audit(
    engine: Engine, modality: TrainingModality, evaluator: Evaluator, is_heavy: bool
) -> Metrics:
    """Computes the metrics and findings on the held-out instances."""
    outcome, target, held_out = modality.outcome, engine.manifest.target, modality.held_out
    evaluate = partial(evaluator, torch.from_numpy(held_out.inputs))
    explanations = engine.explain_encoded(held_out.inputs, Options(), held_out.user_outputs)
    selected = torch.from_numpy(explanations.selected)
    names, holds = modality.selection_items(explanations.selected)
    sizes, rates = selected.sum(1), torch.from_numpy(holds.mean(0))
    lengths, present = explanations.lengths, torch.ones_like(selected)
    if lengths is not None:
        present = torch.from_numpy(np.arange(selected.shape[1]) < lengths[:, None])

    def standardised(predictions: Floats) -> Tensor:
        if isinstance(outcome, Gaussian):
            predictions = (predictions - np.array([target.centre, 0])) / target.scale
        return torch.from_numpy(predictions).float()

    full, masked = standardised(explanations.full), standardised(explanations.masked)

    def divergence(output: Tensor) -> float:
        return max(0.0, float(outcome.divergence(full, output).mean()))

    def scores(predictions: Tensor, bounds: Floats | None = None) -> Scores:
        return score(
            target, held_out.targets.numpy(), predictions.numpy(), bounds, held_out.weights
        )

    evaluated = evaluate(selected)
    ranking = rates if held_out.fixed_ranking is None else held_out.fixed_ranking
    # The global selection uses the mean size, since a row's own size would leak information.
    mean_sizes = (sizes.double().mean() + torch.rand(len(sizes))).long()
    at_random = evaluate(_top_k_mask(torch.rand(selected.shape) + present, sizes))
    fixed = evaluate(_top_k_mask(ranking.expand(selected.shape), mean_sizes) & present)
    subset = slice(HEAVY_STABILITY_ROWS if is_heavy else None)
    redrawn = modality.resample_hidden(held_out.inputs[subset], explanations.selected[subset])
    again = engine.explain_encoded(redrawn, Options()).selected
    ever = np.flatnonzero(holds.any(0))
    recurring = [of for of in common_sets(names, holds) if round(of.share * len(holds)) > 1]
    explained = None
    if held_out.model:
        baseline = (
            explanations
            if held_out.user_outputs is None
            else engine.explain_encoded(held_out.inputs, Options())
        )
        surrogate = standardised(baseline.full)
        explained = measure_user_model(held_out, target, masked, full, surrogate)
    bounds = {
        name: cross_fitted(
            target, predicted, _truth(target, held_out), held_out.ties, held_out.weights
        )
        for name, predicted in _with_intervals(explanations, held_out).items()
    }
    metrics = Metrics(
        rows=len(selected),
        full=scores(full, bounds=bounds.get("full")),
        masked=scores(masked, bounds=bounds.get("masked")),
        evaluated=scores(outcome.distribution(evaluated)),
        fixed=scores(outcome.distribution(fixed)),
        random=scores(outcome.distribution(at_random)),
        fidelity=Fidelity(
            served=float(explanations.divergence.mean()),
            selected=divergence(evaluated),
            random=divergence(at_random),
            fixed=divergence(fixed),
            nothing=divergence(modality.prior),
        ),
        divergence_90=float(np.quantile(explanations.divergence, 0.9)),
        stability=float((again == explanations.selected[: len(again)]).all(1).mean()),
        features_per_row=float(sizes.double().mean()),
        features_until_agreed=None if is_heavy else _extended_size(engine, held_out, sizes),
        words_per_row=None if lengths is None else float(lengths.mean()),
        selection_sizes=(sizes.bincount().double() / len(sizes)).tolist(),
        selection_rates=dict(zip(names, rates.tolist(), strict=True)),
        selection_rates_by_class=rates_by_class(
            target, [names[i] for i in ever], holds[:, ever], held_out.targets.argmax(1).numpy()
        ),
        # Texts seldom share a selection, so listing one could disclose a text's words.
        common_sets=recurring if lengths is None else [],
        findings=[],
        effect_error=_effect_error(engine, modality, is_heavy),
        attributions=measure_attributions(engine, modality),
        explained=explained,
        withheld=measure_withheld(engine, held_out),
    )
    alone = (
        _single_feature_scores(engine, modality, evaluate, rates)
        if modality.checks_target_leakage
        else {}
    )
    lost = _lost_where_present(modality, full, explanations) if modality.known_by_absence else None
    # With few training texts, the evaluator and the baseline disagree on unseen words.
    error = 0.0 if lengths is None else divergence(evaluate(present))
    evidence, advice = _z_score(modality, full), modality.fidelity_advice
    found = findings(metrics, evidence, alone, modality.sees_everything, lost, advice, error)
    found += interval_findings({name: getattr(metrics, name) for name in bounds})
    if target.classes:
        # For a class known by absence, the masked prediction is rightly uncertain and has its own
        # finding.
        both = {"full": metrics.full} | (
            {} if modality.known_by_absence else {"masked": metrics.masked}
        )
        found += probability_findings(both, _effective_rows(held_out))
    if explained:
        found += user_model_findings(explained, target, can_bundle=lengths is None)
    if metrics.attributions and "weak_model" not in {finding.code for finding in found}:
        found += attribution_findings(metrics.attributions, engine.manifest.attribution)
    if engine.manifest.attribution == "shap" and engine.manifest.abilities.shap == "exact":
        found = list(map(beside_exact_reasons, found))
    return metrics.model_copy(
        update={"findings": _by_seriousness(found + modality.description.findings)}
    )


def _extended_size(engine: Engine, held_out: HeldOut, sizes: Tensor) -> float:
    """The mean of `sizes`, plus the mean number of features that `until_agreed` adds."""
    extended = explain_sample(engine, held_out, Options(until_agreed=True)).selected.sum(1)
    return float(sizes.numpy().mean() + (extended - sizes.numpy()[: len(extended)]).mean())


def _lost_where_present(
    modality: TrainingModality, full: Tensor, explanations: ExplanationBatch
) -> float:
    """The share of the information that selections lose, in the classes that they can show."""
    rows = ~np.isin(full.argmax(1).numpy(), modality.known_by_absence)
    information = float(modality.outcome.divergence(full, modality.prior).numpy()[rows].sum())
    return min(1.0, float(explanations.divergence[rows].sum()) / max(information, 1e-9))


def _by_seriousness(found: list[Finding]) -> list[RatedFinding]:
    rated = map(RatedFinding.model_validate, found)
    return sorted(rated, key=lambda finding: get_args(Seriousness).index(finding.seriousness))


def _effective_rows(held_out: HeldOut) -> float:
    """Kish's effective sample size."""
    weights = held_out.weights
    return len(held_out.inputs) / (1.0 if weights is None else float((weights**2).mean()))


def calibrations(engine: Engine, held_out: HeldOut) -> dict[str, Calibration]:
    """The manifest's `intervals`, from all of the held-out rows."""
    target = engine.manifest.target
    if target.task != "regression":
        return {}
    explanations = engine.explain_encoded(held_out.inputs, Options(), held_out.user_outputs)
    return {
        name: calibrate(target, predicted, _truth(target, held_out), held_out.weights)
        for name, predicted in _with_intervals(explanations, held_out).items()
    }


def _with_intervals(explanations: ExplanationBatch, held_out: HeldOut) -> dict[str, Floats]:
    """The predictions that get intervals. A bundled user model is the target, so it gets none."""
    if explanations.manifest.target.task != "regression":
        return {}
    return {"masked": explanations.masked} | (
        {"full": explanations.full} if held_out.user_outputs is None else {}
    )


def _truth(target: Target, held_out: HeldOut) -> Floats:
    standardised: Floats = held_out.targets[:, 0].double().numpy()
    return standardised * target.scale + target.centre


def _effect_error(engine: Engine, modality: TrainingModality, is_heavy: bool) -> float | None:
    inputs = modality.held_out.inputs[: modality.exact_rows]
    # For an expensive model, an extended selection can be too large for exact Shapley values.
    explanations = engine.explain_encoded(
        inputs, Options(attribution="selection", reasons=True, until_agreed=not is_heavy)
    )
    assert explanations.reasons
    exact = modality.exact_effects(
        engine.networks, inputs, explanations.selected, explanations.reasons.toward
    )
    error = abs(explanations.reasons.effects / engine.manifest.target.scale - exact).sum()
    return float(error / abs(exact).sum()) if exact.any() else None


def _z_score(modality: TrainingModality, full: Tensor) -> float:
    """The z-score of the correlation between the predictions and the targets."""
    columns = 1 if isinstance(modality.outcome, Gaussian) else full.shape[1]
    given = modality.held_out.weights
    weights = torch.ones(len(full), 1) if given is None else torch.tensor(given).float()[:, None]
    predicted, true = (
        weights.sqrt() * (t[:, :columns] - (weights * t[:, :columns]).mean(0))
        for t in (full, modality.held_out.targets)
    )
    null_variance = (
        ((predicted.T @ predicted) * (true.T @ true)).sum() * weights.square().mean() / len(full)
    )
    return float((predicted * true).sum() / null_variance.sqrt().clamp_min(1e-12))


def _top_k_mask(scores: Tensor, sizes: Tensor) -> Tensor:
    return scores.argsort(dim=1, descending=True, stable=True).argsort(1) < sizes[:, None]


def _single_feature_scores(
    engine: Engine, modality: TrainingModality, evaluate: Callable[[Tensor], Tensor], rates: Tensor
) -> dict[str, float]:
    """The AUROC or R² that each of the most selected features reaches by itself."""
    alone = {}
    for index in rates.argsort(descending=True, stable=True)[:LEAKAGE_CANDIDATES].tolist():
        mask = torch.zeros(len(modality.held_out.targets), len(rates), dtype=torch.bool)
        mask[:, index] = True
        predicted = modality.outcome.distribution(evaluate(mask)).numpy()
        scores = score(
            engine.manifest.target,
            modality.held_out.targets.numpy(),
            predicted,
            weights=modality.held_out.weights,
        )
        alone[engine.names[index]] = scores.auroc or scores.r2 or 0.0
    return alone
