"""Measuring a model through its exported networks, exactly as it will be served."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from invase_service.bundle.audit import FeatureSet, Fidelity, Metrics
from invase_service.bundle.manifest import label_text
from invase_service.core.engine import Engine, Options
from invase_service.core.networks import Floats, Mask
from invase_training.audit.findings import findings
from invase_training.audit.scores import score
from invase_training.core.outcomes import Gaussian, Outcome

LISTED = 10


@dataclass
class Trial:
    """The untouched rows, and the means to test a selection on them."""

    inputs: NDArray[Any]
    targets: Tensor
    outcome: Outcome
    prior: Tensor
    """The output that ignores every feature, from the training rows."""
    evaluate: Callable[[Tensor], Tensor]
    """The evaluator's output for these rows, given a mask."""
    redraw: Callable[[Mask], NDArray[Any]]
    """These rows, or the first of them, with the values outside a mask taken from other rows."""
    fixed_ranking: Tensor | None = None
    """Scores whose greatest make the global selection; by default, the selection rates."""


def audit(engine: Engine, trial: Trial) -> Metrics:
    outcome, target = trial.outcome, engine.manifest.target
    answers = engine.answer(trial.inputs, Options())
    selected = torch.from_numpy(answers.selected)
    sizes, rates = selected.sum(1), selected.double().mean(0)

    def standardised(predictions: Floats) -> Tensor:
        if isinstance(outcome, Gaussian):
            predictions = (predictions - np.array([target.centre, 0])) / target.scale
        return torch.from_numpy(predictions).float()

    full, masked = standardised(answers.full), standardised(answers.masked)

    def divergence(output: Tensor) -> float:
        return max(0.0, float(outcome.divergence(full, output).mean()))

    evaluated = trial.evaluate(selected)
    ranking = rates if trial.fixed_ranking is None else trial.fixed_ranking
    # A row's own size would tell a global selection which rule applies; only the mean may.
    mean_sizes = (sizes.double().mean() + torch.rand(len(sizes))).long()
    at_random = trial.evaluate(_top(torch.rand(selected.shape), sizes))
    fixed = trial.evaluate(_top(ranking.expand(selected.shape), mean_sizes))
    again = engine.answer(trial.redraw(answers.selected), Options()).selected
    common = Counter(tuple(row.nonzero()[0].tolist()) for row in answers.selected)
    metrics = Metrics(
        rows=len(selected),
        full=score(outcome, trial.targets, full),
        masked=score(outcome, trial.targets, masked),
        evaluated=score(outcome, trial.targets, outcome.distribution(evaluated)),
        fixed=score(outcome, trial.targets, outcome.distribution(fixed)),
        random=score(outcome, trial.targets, outcome.distribution(at_random)),
        fidelity=Fidelity(
            served=float(answers.divergence.mean()),
            selected=divergence(evaluated),
            random=divergence(at_random),
            fixed=divergence(fixed),
            nothing=divergence(trial.prior),
        ),
        divergence_90=float(np.quantile(answers.divergence, 0.9)),
        stability=float((again == answers.selected[: len(again)]).all(1).mean()),
        features_per_row=float(sizes.double().mean()),
        selection_sizes=(sizes.bincount().double() / len(sizes)).tolist(),
        selection_rates=dict(zip(engine.names, rates.tolist(), strict=True)),
        selection_rates_by_class=_rates_by_class(engine, selected, trial.targets),
        common_sets=[
            FeatureSet(features=[engine.names[i] for i in chosen], share=count / len(selected))
            for chosen, count in common.most_common(LISTED)
        ],
        findings=[],
    )
    alone = {} if engine.manifest.image else _scores_alone(engine, trial, rates)
    return metrics.model_copy(update={"findings": findings(metrics, _evidence(trial, full), alone)})


def _evidence(trial: Trial, full: Tensor) -> float:
    """How many standard errors from chance the correlation of predictions and targets is."""
    columns = 1 if isinstance(trial.outcome, Gaussian) else full.shape[1]
    said, true = (t[:, :columns] - t[:, :columns].mean(0) for t in (full, trial.targets))
    by_chance = ((said.T @ said) * (true.T @ true)).sum() / len(full)
    return float((said * true).sum() / by_chance.sqrt().clamp_min(1e-12))


def _top(scores: Tensor, sizes: Tensor) -> Tensor:
    return scores.argsort(dim=1, descending=True, stable=True).argsort(1) < sizes[:, None]


def _scores_alone(engine: Engine, trial: Trial, rates: Tensor) -> dict[str, float]:
    """The AUROC or R² that each of the most selected features reaches by itself."""
    alone = {}
    for index in rates.argsort(descending=True, stable=True)[:LISTED].tolist():
        mask = torch.zeros(len(trial.targets), len(rates), dtype=torch.bool)
        mask[:, index] = True
        scores = score(
            trial.outcome, trial.targets, trial.outcome.distribution(trial.evaluate(mask))
        )
        alone[engine.names[index]] = scores.auroc or scores.r2 or 0.0
    return alone


def _rates_by_class(
    engine: Engine, selected: Tensor, targets: Tensor
) -> dict[str, dict[str, float]]:
    classes = engine.manifest.target.classes
    labels = targets.argmax(1)
    ever = selected.any(0).nonzero()[:, 0].tolist()
    commonest = [label for label, _ in Counter(labels.tolist()).most_common(LISTED) if classes]
    return {
        label_text(classes[label]): {
            engine.names[i]: float(selected[labels == label, i].double().mean()) for i in ever
        }
        for label in sorted(commonest)
    }
