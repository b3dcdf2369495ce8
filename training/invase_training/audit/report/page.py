"""The report, made from the manifest and from means, so that it holds no row or picture."""

from invase_service.auditing.report.charts import calibration
from invase_service.auditing.report.pages import render
from invase_service.bundle.audit import Metrics
from invase_service.bundle.manifest import Manifest, label_text
from invase_service.bundle.summary import (
    amount,
    describe,
    describe_split,
    score_rows,
    true_score_rows,
    unread_columns,
)
from invase_service.core.steps import measure
from invase_service.plots.summaries import FEWEST_CASES
from invase_training.audit.reason_summary import ReasonSummary
from invase_training.audit.report import charts
from invase_training.core.kind import Terms

_HEADLINES = {
    "weak_model": "Do not rely on this model.",
    "leak": "Do not rely on these explanations.",
}


def render_report(
    manifest: Manifest, metrics: Metrics, terms: Terms, reasons: ReasonSummary | None
) -> bytes:
    grave = [_HEADLINES[f.code] for f in metrics.findings if f.code in _HEADLINES]
    if grave:
        level, headline = "bad", grave[0]
    elif metrics.findings:
        level, headline = "doubt", "Usable, once you have weighed the cautions below."
    else:
        level, headline = "good", "The audit found nothing wrong."
    rates = sorted(metrics.selection_rates.items(), key=lambda item: -item[1])
    return render(
        __package__,
        "report.html",
        manifest=manifest,
        metrics=metrics,
        level=level,
        headline=headline,
        kept=max(0, 1 - metrics.fidelity.served / max(metrics.fidelity.nothing, 1e-9)),
        unit=terms.instance,
        parts=terms.features,
        terms=terms,
        describe=describe,
        describe_split=describe_split,
        scores=score_rows(manifest, metrics),
        explained=metrics.explained,
        true_scores=true_score_rows(metrics),
        unread=unread_columns(manifest),
        amount=amount,
        rates=[(name, rate) for name, rate in rates if rate],
        label_text=label_text,
        reasons=reasons,
        measure=measure(reasons.toward) if reasons else None,
        fewest=FEWEST_CASES,
        frequency=charts.frequency(reasons) if reasons and reasons.shares else None,
        trends=charts.trends(reasons) if reasons and reasons.trends else None,
        curve=charts.curve(manifest) if manifest.curve else None,
        sizes=charts.sizes(metrics),
        patches=charts.patches(metrics, terms.grid) if terms.grid else None,
        calibration=calibration(manifest, metrics),
    )
