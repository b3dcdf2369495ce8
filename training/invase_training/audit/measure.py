"""Measuring a model through its exported networks, exactly as it will be served."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats
from invase_service.bundle.audit_records import (
    FeatureSet,
    Fidelity,
    Finding,
    Metrics,
    RatedFinding,
    Scores,
    Seriousness,
)
from invase_service.bundle.manifest import Calibration, Target, label_text
from invase_service.engine.engine import Engine
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_service.evaluation.metrics import score
from invase_service.evaluation.quality_findings import interval_findings, probability_findings
from invase_service.evaluation.training_findings import explained_findings, findings
from invase_training.audit.calibration import calibrate, cross_fitted
from invase_training.audit.user_model import measure_against
from invase_training.audit.withheld import measure_withheld
from invase_training.core.modality import Evaluator, HeldOut, TrainingModality
from invase_training.nn.outcomes import Gaussian

LISTED = 10
# Stability takes a second explanation of each instance, so of heavy ones this many must do.
HEAVY_REDRAWS = 100
# Nine rows in ten stay under the divergence that an alert is set by.
USUAL_SHARE = 0.9


def audit(engine: Engine, kind: TrainingModality, evaluator: Evaluator, is_heavy: bool) -> Metrics:
    outcome, target, held_out = kind.outcome, engine.manifest.target, kind.held_out
    evaluate = partial(evaluator, torch.from_numpy(held_out.inputs))
    explanations = engine.explain_encoded(held_out.inputs, Options(), held_out.own)
    selected = torch.from_numpy(explanations.selected)
    names, holds = kind.tallied(explanations.selected)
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
    # A row's own size would tell a global selection which rule applies; only the mean may.
    mean_sizes = (sizes.double().mean() + torch.rand(len(sizes))).long()
    at_random = evaluate(_top(torch.rand(selected.shape) + present, sizes))
    fixed = evaluate(_top(ranking.expand(selected.shape), mean_sizes) & present)
    some = slice(HEAVY_REDRAWS if is_heavy else None)
    redrawn = kind.redrawn(held_out.inputs[some], explanations.selected[some])
    again = engine.explain_encoded(redrawn, Options()).selected
    common = Counter(tuple(row.nonzero()[0].tolist()) for row in holds)
    explained = None
    if held_out.model:
        baseline = (
            explanations
            if held_out.own is None
            else engine.explain_encoded(held_out.inputs, Options())
        )
        surrogate = standardised(baseline.full)
        explained = measure_against(held_out, target, masked, full, surrogate)
    bounds = {
        name: cross_fitted(target, said, _truth(target, held_out), held_out.ties, held_out.weights)
        for name, said in _with_intervals(explanations, held_out).items()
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
            nothing=divergence(kind.prior),
        ),
        divergence_90=float(np.quantile(explanations.divergence, USUAL_SHARE)),
        stability=float((again == explanations.selected[: len(again)]).all(1).mean()),
        features_per_row=float(sizes.double().mean()),
        words_per_row=None if lengths is None else float(lengths.mean()),
        selection_sizes=(sizes.bincount().double() / len(sizes)).tolist(),
        selection_rates=dict(zip(names, rates.tolist(), strict=True)),
        selection_rates_by_class=_rates_by_class(
            target, names, torch.from_numpy(holds), kind.held_out.targets
        ),
        common_sets=[
            FeatureSet(features=[names[i] for i in chosen], share=count / len(selected))
            for chosen, count in common.most_common(LISTED)
            # Few texts share a selection, and one text's words must not be given away.
            if lengths is None
        ],
        findings=[],
        effect_error=_effect_error(engine, kind, is_heavy),
        explained=explained,
        withheld=measure_withheld(engine, held_out),
    )
    alone = _scores_alone(engine, kind, evaluate, rates) if kind.can_give_away else {}
    lost = _lost_where_present(kind, full, explanations) if kind.known_by_absence else None
    # With few texts, the evaluator judges the many new words otherwise than the baseline does.
    error = 0.0 if lengths is None else divergence(evaluate(present))
    evidence, advice = _evidence(kind, full), kind.fidelity_advice
    found = findings(metrics, evidence, alone, kind.sees_everything, lost, advice, error)
    found += interval_findings({name: getattr(metrics, name) for name in bounds})
    if target.classes:
        # The masked prediction of an absence is rightly unsure, and has a finding of its own.
        both = {"full": metrics.full} | (
            {} if kind.known_by_absence else {"masked": metrics.masked}
        )
        found += probability_findings(both, _effective_rows(held_out))
    if explained:
        found += explained_findings(explained, target, can_bundle=lengths is None)
    return metrics.model_copy(update={"findings": _ranked(found + kind.description.findings)})


def _lost_where_present(
    kind: TrainingModality, full: Tensor, explanations: ExplanationBatch
) -> float:
    """The share of the information that selections lose, in the classes that they can show."""
    rows = ~np.isin(full.argmax(1).numpy(), kind.known_by_absence)
    information = float(kind.outcome.divergence(full, kind.prior).numpy()[rows].sum())
    return min(1.0, float(explanations.divergence[rows].sum()) / max(information, 1e-9))


def _ranked(found: list[Finding]) -> list[RatedFinding]:
    rated = map(RatedFinding.model_validate, found)
    return sorted(rated, key=lambda finding: get_args(Seriousness).index(finding.seriousness))


def _effective_rows(held_out: HeldOut) -> float:
    """Rows of uneven weight tell as much as fewer even ones."""
    weights = held_out.weights
    return len(held_out.inputs) / (1.0 if weights is None else float((weights**2).mean()))


def calibrations(engine: Engine, held_out: HeldOut) -> dict[str, Calibration]:
    """The manifest's `intervals`, from all of the held-out rows."""
    target = engine.manifest.target
    if target.task != "regression":
        return {}
    explanations = engine.explain_encoded(held_out.inputs, Options(), held_out.own)
    return {
        name: calibrate(target, said, _truth(target, held_out), held_out.weights)
        for name, said in _with_intervals(explanations, held_out).items()
    }


def _with_intervals(explanations: ExplanationBatch, held_out: HeldOut) -> dict[str, Floats]:
    """A caller's own model is itself the target, so its predictions have no error to bound."""
    if explanations.manifest.target.task != "regression":
        return {}
    return {"masked": explanations.masked} | (
        {"full": explanations.full} if held_out.own is None else {}
    )


def _truth(target: Target, held_out: HeldOut) -> Floats:
    standardised: Floats = held_out.targets[:, 0].double().numpy()
    return standardised * target.scale + target.centre


def _effect_error(engine: Engine, kind: TrainingModality, is_heavy: bool) -> float | None:
    inputs = kind.held_out.inputs[: kind.exact_rows]
    # An extended selection of heavy features can be too large to play out.
    explanations = engine.explain_encoded(inputs, Options(reasons=True, until_agreed=not is_heavy))
    assert explanations.reasons
    exact = kind.exact_effects(
        engine.networks, inputs, explanations.selected, explanations.reasons.toward
    )
    error = abs(explanations.reasons.effects / engine.manifest.target.scale - exact).sum()
    return float(error / abs(exact).sum()) if exact.any() else None


def _evidence(kind: TrainingModality, full: Tensor) -> float:
    """How many standard errors from chance the correlation of predictions and targets is."""
    columns = 1 if isinstance(kind.outcome, Gaussian) else full.shape[1]
    given = kind.held_out.weights
    weights = torch.ones(len(full), 1) if given is None else torch.tensor(given).float()[:, None]
    said, true = (
        weights.sqrt() * (t[:, :columns] - (weights * t[:, :columns]).mean(0))
        for t in (full, kind.held_out.targets)
    )
    by_chance = ((said.T @ said) * (true.T @ true)).sum() * weights.square().mean() / len(full)
    return float((said * true).sum() / by_chance.sqrt().clamp_min(1e-12))


def _top(scores: Tensor, sizes: Tensor) -> Tensor:
    return scores.argsort(dim=1, descending=True, stable=True).argsort(1) < sizes[:, None]


def _scores_alone(
    engine: Engine, kind: TrainingModality, evaluate: Callable[[Tensor], Tensor], rates: Tensor
) -> dict[str, float]:
    """The AUROC or R² that each of the most selected features reaches by itself."""
    alone = {}
    for index in rates.argsort(descending=True, stable=True)[:LISTED].tolist():
        mask = torch.zeros(len(kind.held_out.targets), len(rates), dtype=torch.bool)
        mask[:, index] = True
        said = kind.outcome.distribution(evaluate(mask)).numpy()
        scores = score(
            engine.manifest.target,
            kind.held_out.targets.numpy(),
            said,
            weights=kind.held_out.weights,
        )
        alone[engine.names[index]] = scores.auroc or scores.r2 or 0.0
    return alone


def _rates_by_class(
    target: Target, names: list[str], selected: Tensor, targets: Tensor
) -> dict[str, dict[str, float]]:
    classes = target.classes
    labels = targets.argmax(1)
    ever = selected.any(0).nonzero()[:, 0].tolist()
    commonest = [label for label, _ in Counter(labels.tolist()).most_common(LISTED) if classes]
    return {
        label_text(classes[label]): {
            names[i]: float(selected[labels == label, i].double().mean()) for i in ever
        }
        for label in sorted(commonest)
    }
