"""The HTML report of `invase audit --report`. It holds only aggregates, and no rows."""

from pathlib import Path

from invase_service.bundle.manifest import label_text
from invase_service.evaluation import file_summary
from invase_service.evaluation.drift import MIN_PSI, drifted
from invase_service.evaluation.report import charts
from invase_service.evaluation.report.pages import render
from invase_service.evaluation.results import FileAudit
from invase_service.evaluation.verdict import serious
from invase_service.loading import Model
from invase_service.results.waterfall import measure
from invase_service.runtime.atomic_write import atomic_write

# The report shows the histograms of this many drifted columns.
MAX_HISTOGRAMS = 10


def write_report(path: Path, model: Model, audit: FileAudit) -> None:
    manifest, metrics = model.manifest, audit.metrics
    headings, scores = file_summary.score_table(manifest, audit)
    trained = manifest.metrics.selection_rates if manifest.metrics else {}
    rates = sorted(audit.selection_rates.items(), key=lambda item: -item[1])
    can_draw = metrics and (manifest.target.classes or manifest.intervals)
    # Stable scores are not enough if the training audit had serious findings.
    inherited = serious(manifest.metrics.findings) if manifest.metrics else []
    sizes, importance = file_summary.ranking(audit), None
    if sizes and audit.attribution:
        importance = charts.importance(sizes, measure(audit.toward), audit.attribution)
    page = render(
        __package__,
        "file.html",
        model=model,
        manifest=manifest,
        audit=audit,
        level="bad" if audit.alarm or inherited else "doubt" if audit.findings else "good",
        inherited=inherited,
        summary=file_summary,
        headings=headings,
        scores=scores,
        min_psi=MIN_PSI,
        columns=sorted(audit.drift.items(), key=lambda item: (not item[1].drifted, -item[1].score)),
        drifted=drifted(audit.drift)[:MAX_HISTOGRAMS],
        importance=importance,
        trained=trained,
        rates=[(name, rate) for name, rate in rates if rate or trained.get(name)],
        toward=None if audit.toward is None else label_text(audit.toward),
        calibration=charts.calibration(manifest, metrics) if metrics and can_draw else None,
    )
    with atomic_write(path) as file:
        file.write(page)
