"""The page that `invase audit --report` writes. It holds shares and scores, and no row."""

from pathlib import Path

from invase_service.bundle.manifest import label_text
from invase_service.evaluation import file_summary
from invase_service.evaluation.drift import LEAST_INDEX, drifted
from invase_service.evaluation.report import charts
from invase_service.evaluation.report.pages import render
from invase_service.evaluation.results import FileAudit
from invase_service.evaluation.verdict import serious
from invase_service.loading import Model
from invase_service.runtime.atomic_write import atomic_write

# The bins of this many shifted columns are shown.
MOST_SHOWN = 10


def write_report(path: Path, model: Model, audit: FileAudit) -> None:
    manifest, metrics = model.manifest, audit.metrics
    headings, scores = file_summary.score_table(manifest, audit)
    trained = manifest.metrics.selection_rates if manifest.metrics else {}
    rates = sorted(audit.selection_rates.items(), key=lambda of: -of[1])
    can_draw = metrics and (manifest.target.classes or manifest.intervals)
    # Scores that hold are no comfort if they were bad to begin with.
    inherited = serious(manifest.metrics.findings) if manifest.metrics else []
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
        least_index=LEAST_INDEX,
        columns=sorted(audit.drift.items(), key=lambda of: (not of[1].drifted, -of[1].score)),
        shifted=drifted(audit.drift)[:MOST_SHOWN],
        trained=trained,
        rates=[(name, rate) for name, rate in rates if rate or trained.get(name)],
        toward=None if audit.toward is None else label_text(audit.toward),
        calibration=charts.calibration(manifest, metrics) if metrics and can_draw else None,
    )
    with atomic_write(path) as file:
        file.write(page)
