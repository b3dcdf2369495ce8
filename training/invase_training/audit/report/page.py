"""Renders the training report from the manifest and aggregates. It holds no row or image."""

from collections.abc import Mapping, Sequence

from invase_service.bundle.audit_records import Metrics
from invase_service.bundle.manifest import Manifest, label_text
from invase_service.evaluation.attributions import MEASURES, comparisons, describe_reference
from invase_service.evaluation.model_summary import (
    amount,
    describe,
    score_rows,
    true_score_rows,
    unread_columns,
    why_left_out,
)
from invase_service.evaluation.report.charts import calibration, importance
from invase_service.evaluation.report.pages import render
from invase_service.evaluation.verdict import verdict
from invase_service.plots.summaries import MIN_INSTANCES
from invase_service.results.waterfall import measure
from invase_training.audit.reason_summary import ReasonSummary
from invase_training.audit.report import charts, opening
from invase_training.audit.trade_off import Point
from invase_training.core.modality import Highlighted, ReportNouns


def render_report(
    manifest: Manifest,
    metrics: Metrics,
    nouns: ReportNouns,
    reasons: ReasonSummary | None,
    points: Sequence[Point] = (),
    phrases: Mapping[str, list[Highlighted]] | None = None,
) -> bytes:
    """Without `points` from the held-out instances, the curve is the one that training drew."""
    tried = [Point(point.features_per_row, point.divergence) for point in manifest.curve]
    curve = [] if metrics.weak else list(points or tried)
    trends = reasons.trends if reasons else []
    measured = measure(reasons.toward) if reasons else ""
    rates = sorted(metrics.selection_rates.items(), key=lambda item: -item[1])
    audit = metrics.attributions
    facts, judged = opening.facts(manifest, metrics, nouns), verdict(metrics.findings)
    messages = [finding.message for finding in metrics.findings]
    return render(
        __package__,
        "report.html",
        manifest=manifest,
        metrics=metrics,
        title=opening.title(manifest.target, nouns),
        verdict=judged,
        facts=facts,
        glossary=opening.glossary([judged.headline, *messages, *facts.values()]),
        reference=describe_reference(audit) if audit else None,
        comparisons=comparisons(audit, manifest.attribution) if audit else [],
        measures=MEASURES.values(),
        unit=nouns.instance,
        parts=nouns.features,
        nouns=nouns,
        describe=describe,
        titles={feature.name: feature.title for feature in manifest.features},
        why_left_out=why_left_out,
        scores=score_rows(manifest, metrics),
        explained=metrics.explained,
        true_scores=true_score_rows(metrics),
        unread=unread_columns(manifest),
        amount=amount,
        rates=[(name, rate) for name, rate in rates if rate],
        label_text=label_text,
        reasons=reasons,
        importance=importance(reasons.sizes, measured, reasons.attribution)
        if reasons and reasons.sizes
        else None,
        phrases=phrases or {},
        measure=measured,
        min_instances=MIN_INSTANCES,
        trends=[(of.name, charts.trend(of, measured)) for of in trends],
        curve=charts.curve(curve, metrics) if len(set(curve)) > 1 else None,
        is_held_out_curve=bool(points),
        sizes=charts.sizes(metrics),
        patches=charts.patches(metrics, nouns.grid) if nouns.grid else None,
        calibration=calibration(manifest, metrics),
    )
