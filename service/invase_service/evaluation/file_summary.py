"""The text summary of `invase audit`. Its HTML report reuses the sentences and tables."""

import textwrap

from invase_service.bundle.manifest import Manifest
from invase_service.errors import printable, quote
from invase_service.evaluation.degradation import training_scores
from invase_service.evaluation.model_change import CHECK_TITLES
from invase_service.evaluation.model_summary import TITLES, amount
from invase_service.evaluation.results import (
    ALARMS,
    Against,
    FileAudit,
    GroupAudit,
    Importance,
    PredictionComparison,
    Segment,
)
from invase_service.plots.summaries import ATTRIBUTION_NAMES, FeatureSize
from invase_service.results.waterfall import measure, number_format

# The limit on a group's decisions and reasons in the text summary.
MAX_LISTED = 3
# The limit on features in the ranking by importance.
MAX_RANKED = 10
_ALARM_PHRASES = {
    "model_changed": "the deployed model has changed",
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


def prediction_sentences(compared: PredictionComparison) -> list[str]:
    size = amount(compared.mean_difference)
    return [f"The supplied predictions are {size} from the bundle's own on average."] + [
        f"{check.share:.1%} {CHECK_TITLES[name]}; the limit is {check.limit:.1%}."
        for name, check in compared.checks.items()
    ]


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
    if audit.predictions:
        lines += prediction_sentences(audit.predictions)
    lines += _population_lines(audit)
    if audit.groups:
        lines += ["", f"By {quote(audit.by)}:"]
        lines += [line for group in audit.groups for line in _group_lines(audit, group)]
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


def _shares(rates: dict[str, float], limit: int = MAX_LISTED) -> str:
    largest = sorted(rates.items(), key=lambda item: -item[1])[:limit]
    return ", ".join(f"{printable(name, 30)} {rate:.0%}" for name, rate in largest if rate)


def decisions(group: GroupAudit, limit: int = MAX_LISTED) -> str:
    if group.mean_prediction is not None:
        return f"{amount(group.mean_prediction)} on average"
    return _shares(group.decision_rates or {}, limit)


def ranking(audit: FileAudit) -> list[FeatureSize]:
    """The most important features or groups, by their labels."""
    ranked = list((audit.importance or {}).items())[:MAX_RANKED]
    return [
        FeatureSize(of.label or key, of.mean_abs_effect) for key, of in ranked if of.mean_abs_effect
    ]


def describe_effects(audit: FileAudit) -> str:
    assert audit.attribution
    return f"{ATTRIBUTION_NAMES[audit.attribution]}, in the {measure(audit.toward)}"


def effect_format(audit: FileAudit) -> str:
    """One format for every effect, so that their sizes are easy to compare."""
    sizes = ranking(audit)
    return number_format(sizes[0].size) if sizes and audit.toward is None else ".3f"


def largest_reasons(audit: FileAudit, effects: dict[str, Importance]) -> list[tuple[str, str]]:
    """Each reason's label and signed mean effect."""
    form = f"+z{effect_format(audit)}"
    return [
        (printable(of.label or key), format(of.mean_effect, form))
        for key, of in list(effects.items())[:MAX_LISTED]
    ]


def group_reasons(audit: FileAudit, group: GroupAudit) -> str:
    """A model without reasons has only the features that it selects most often."""
    if group.effects is None:
        return _shares(group.reasons)
    return ", ".join(map(" ".join, largest_reasons(audit, group.effects)))


def segment_prediction(audit: FileAudit, segment: Segment) -> str:
    mean = segment.mean_prediction
    return format(mean, f"z{effect_format(audit)}" if audit.toward is None else ".1%")


def describe_sample(audit: FileAudit) -> str:
    rows = audit.sampled_rows
    return f", estimated from a random sample of {rows:,} rows" if rows else ""


def _population_lines(audit: FileAudit) -> list[str]:
    if not (sizes := ranking(audit)):
        return []
    lines = ["", f"Importance, as the mean absolute effect ({describe_effects(audit)}):"]
    lines += [f"  {printable(name, 40):41}{size:>10{effect_format(audit)}}" for name, size in sizes]
    lines += ["", f"Segments{describe_sample(audit)}:"]
    for segment in audit.segments or []:
        reasons = ", ".join(map(" ".join, largest_reasons(audit, segment.effects)))
        lines += [
            textwrap.fill(segment.description, 100, initial_indent="  ", subsequent_indent="  "),
            f"    {segment.rows:,} rows ({segment.share:.0%}), "
            f"mean prediction {segment_prediction(audit, segment)}; {reasons}",
        ]
    return lines


def _group_lines(audit: FileAudit, group: GroupAudit) -> list[str]:
    name = "no value" if group.value is None else quote(group.value)
    parts = {
        "scores": group_scores(group),
        "predicted": decisions(group),
        "reasons": group_reasons(audit, group),
    }
    return [f"  {name}, {group.rows:,} rows"] + [f"    {k:11}{v}" for k, v in parts.items() if v]
