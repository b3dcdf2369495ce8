"""The text summary of `invase audit`. Its HTML report reuses the sentences and tables."""

import textwrap

from invase_service.bundle.manifest import Manifest
from invase_service.errors import printable, quote
from invase_service.evaluation.degradation import training_scores
from invase_service.evaluation.model_summary import TITLES, amount
from invase_service.evaluation.results import ALARMS, Against, FileAudit, GroupAudit

# The limit on a group's decisions and reasons in the text summary.
MAX_LISTED = 3
_ALARM_PHRASES = {
    "scores_fell": "the scores have degraded",
    "worse_version": "the other version scores better",
    "new_labels": "there are new labels",
    "drift": "columns have drifted",
    "reasons_shifted": "reasons have drifted",
}


def headline(audit: FileAudit) -> str:
    codes = {finding.code for finding in audit.findings}
    if audit.alarm:
        return f"Look into this: {', '.join(t for c, t in _ALARM_PHRASES.items() if c in codes)}."
    if codes & {"partly_checked", "few_rows"}:
        return "Not everything could be checked, so read the notes. The rest raised no alarm."
    if audit.metrics is None:
        return "No drift was found. The scores could not be checked."
    if codes:
        return "No significant change was found, but read the notes."
    return "The scores hold, and no drift was found."


def score_table(
    manifest: Manifest, audit: FileAudit
) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """The headings, and for each score its title and its cells."""
    if not audit.metrics:
        return [], []
    trained = training_scores(manifest)
    columns = {"training": trained[0]} if trained else {}
    columns |= {"now": audit.metrics.full, "masked": audit.metrics.masked}
    if audit.against and audit.against.scores:
        columns[f"version {audit.against.version}"] = audit.against.scores
    rows = [
        (title, [_format_score(getattr(scores, key, None)) for scores in columns.values()])
        for key, title in TITLES.items()
        if getattr(audit.metrics.full, key) is not None
    ]
    return list(columns), rows


def _format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def differences(against: Against) -> str:
    size = amount(against.mean_difference)
    change = f"Predictions differ from those of version {against.version} by {size} on average"
    if against.labels_changed is not None:
        change += f" in probability, and the label differs in {against.labels_changed:.1%} of rows"
    return f"{change}. The selected features differ in {against.selections_changed:.1%} of rows."


def summarise_audit(manifest: Manifest, audit: FileAudit) -> str:
    lines = [f"{printable(audit.model)}/{audit.version} on {audit.rows:,} rows. {headline(audit)}"]
    lines += audit.notes
    headings, rows = score_table(manifest, audit)
    if rows:
        lines.append("")
        for title, cells in [("", headings), *rows]:
            lines.append(f"  {title:20}" + "".join(f"{cell:>11}" for cell in cells))
    drifted = sum(drift.drifted for drift in audit.drift.values())
    lines += ["", f"Drift was found in {drifted} of {len(audit.drift)} columns."]
    if audit.against:
        lines.append(textwrap.fill(differences(audit.against), 100))
    if audit.groups:
        lines += ["", f"By {quote(audit.by)}:"]
        lines += [line for group in audit.groups for line in _group_lines(group)]
    if audit.findings:
        lines.append("")
    for finding in audit.findings:
        opening = "Warning" if finding.code in ALARMS else "Note"
        lines.append(textwrap.fill(f"{opening}: {finding.message}", 100, subsequent_indent="  "))
    return "\n".join(lines)


def group_scores(group: GroupAudit) -> str:
    scores = group.scores.model_dump(exclude_none=True) if group.scores else {}
    keys = [key for key in ("auroc", "accuracy", "precision", "recall", "r2") if key in scores]
    return ", ".join(f"{TITLES[key]} {scores[key]:.3f}" for key in keys)


def shares(rates: dict[str, float], limit: int = MAX_LISTED) -> str:
    largest = sorted(rates.items(), key=lambda item: -item[1])[:limit]
    return ", ".join(f"{printable(name, 30)} {rate:.0%}" for name, rate in largest if rate)


def decisions(group: GroupAudit, limit: int = MAX_LISTED) -> str:
    if group.mean_prediction is not None:
        return f"{amount(group.mean_prediction)} on average"
    return shares(group.decision_rates or {}, limit)


def _group_lines(group: GroupAudit) -> list[str]:
    name = "no value" if group.value is None else quote(group.value)
    parts = {
        "scores": group_scores(group),
        "predicted": decisions(group),
        "reasons": shares(group.reasons),
    }
    return [f"  {name}, {group.rows:,} rows"] + [f"    {k:11}{v}" for k, v in parts.items() if v]
