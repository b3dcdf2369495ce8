"""A model in a few lines of text, for `invase train` and `invase inspect`."""

import textwrap
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import numpy as np

from invase_service.bundle.audit_records import Metrics, Withheld
from invase_service.bundle.folder import read_manifest
from invase_service.bundle.manifest import (
    Feature,
    InputSource,
    Manifest,
    ModelSource,
    Split,
    Target,
    label_text,
)
from invase_service.errors import plural, printable, quote
from invase_service.evaluation.attributions import MEASURES, comparisons, describe_reference

TITLES = {
    "auroc": "AUROC",
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "average_precision": "average precision",
    "r2": "R²",
    "coverage_90": "90% interval covers",
    "below_90": "values under it",
    "above_90": "values over it",
    "log_loss": "log loss",
    "calibration_error": "calibration error",
}
# The limit on classes and columns in the text summary. The HTML report lists more.
MAX_LISTED = 10
_PREFIXES = {"serious": "Serious warning", "caution": "Warning", "note": "Warning"}
# The manifest records the option's name as the reason that such a column was left out.
_EXCLUDING_OPTIONS = {
    "--drop": "training was told not to use it",
    "--group": "it only keeps related rows together, in the training or in the test",
    "--weight": "it only says how much each row counts",
}


def summarise(folder: Path, with_features: bool = False) -> str:
    manifest, digest = read_manifest(folder)
    target, settings, metrics = manifest.target, manifest.settings, manifest.metrics
    lines = [
        f"{folder}: {target.task} of {quote(target.name)}, {settings.method}, "
        f"penalty {settings.penalty:.2g}, seed {settings.seed}",
        f"Digest: {digest}",
    ]
    if with_features and manifest.provenance:
        lines.append(f"Data: {describe_source(manifest.provenance.data)}")
    if metrics and metrics.explained and metrics.explained.bundled:
        lines.append("It holds your own model, and is scored against that model's outputs.")
    elif target.imitates_model:
        lines.append("It is a surrogate for your model, and is scored against its outputs.")
    if target.positive is not None:
        lines.append(textwrap.fill(describe_cutoff(target), 100))
    if settings.split:
        lines.append(textwrap.fill(describe_split(settings.split), 100))
    if metrics:
        lines += ["", f"On {metrics.rows:,} held-out rows:", f"  {'':20}{'masked':>8}{'full':>8}"]
        for title, masked, full in score_rows(manifest, metrics):
            lines.append(f"  {title:20}{masked:8.3f}{full:8.3f}")
        lines += _selection_lines(manifest, metrics)
        if metrics.effect_error is not None:
            lines.append(
                f"  A selection's effects are {metrics.effect_error:.0%} from the Shapley values "
                "of the masked prediction."
            )
        lines += _attribution_lines(manifest, metrics)
        lines += _user_model_lines(manifest, metrics)
        if metrics.withheld:
            lines += ["", textwrap.fill(describe_withheld(manifest, metrics.withheld), 100)]
        for finding in metrics.findings:
            lines += [
                "",
                textwrap.fill(f"{_PREFIXES[finding.seriousness]}: {finding.message}", 100),
            ]
    if with_features and metrics:
        lines += ["", f"  {'feature':28} {'selected':>8}  values"]
        for feature in manifest.features:
            rate = 1 if metrics.words_per_row is not None else metrics.selection_rates[feature.name]
            lines.append(f"  {printable(feature.name):28} {rate:8.0%}  {describe(feature)}")
        for name, reason in manifest.left_out.items():
            lines.append(f"  {printable(name):28} {'':8}  left out: {why_left_out(reason)}")
    return "\n".join(lines)


def describe_source(source: InputSource, unnamed: str = "an object in memory") -> str:
    name = unnamed if source.name is None else f"'{source.name}'"
    if isinstance(source, ModelSource):
        if source.uri:
            name = f"'{source.uri}'" + (f", version {source.version}" if source.version else "")
        name += f", from the MLflow run {printable(source.run)}" if source.run else ""
    return f"{name}, with the SHA-256 {source.sha256}" if source.sha256 else name


def describe_cutoff(target: Target) -> str:
    """For a target with a positive class. The label need not be the likelier one."""
    labels = sorted(target.classes, key=lambda label: label != target.positive)
    positive, other = (quote(label_text(label)) for label in labels[:2])
    text = (
        f"It answers {positive} whenever it puts the chance of {positive} at "
        f"{100 * target.cutoff:g}% or more, and {other} otherwise."
    )
    if target.cutoff == 0.5:
        return text
    answer, likelier = (positive, other) if target.cutoff < 0.5 else (other, positive)
    return f"{text} So it can answer {answer} even when it thinks {likelier} more likely."


def describe_split(split: Split) -> str:
    text = "The held-out rows were chosen at random."
    if split.test:
        text = "The held-out rows came from a separate test table."
    elif split.time is not None:
        text = (
            f"The held-out rows are the latest by {quote(split.time)}, so the model learnt from "
            "the past and was tested on what came after."
        )
    if split.test and split.time is not None:
        text += f" They are later by {quote(split.time)} than all the training rows."
    if split.group is not None:
        text += f" No {quote(split.group)} has rows in both the training and the test."
    if split.copies:
        text += (
            f" The data has {plural(split.copies, 'duplicate row')}. A row and its duplicates "
            "were kept together, so that the model was not tested on a copy of a training row."
        )
    if split.common:
        text += (
            f" In {plural(split.common, 'row')}, the same values recur so often that they count "
            "as separate cases, which can be in both the training and the test."
        )
    if split.unused:
        text += (
            f" Keeping the training and the test apart left {plural(split.unused, 'row')} unused."
        )
    if split.weight is not None:
        text += (
            f" In training and in the scores, a row counts as much as its {quote(split.weight)}."
        )
    return text


def score_rows(manifest: Manifest, metrics: Metrics) -> list[tuple[str, float, float]]:
    """The title, masked value and full value of each score that applies."""
    titles = TITLES | ({"accuracy": "agreement"} if manifest.target.imitates_model else {})
    rows = [(t, getattr(metrics.masked, k), getattr(metrics.full, k)) for k, t in titles.items()]
    return [row for row in rows if None not in row]


def true_score_rows(metrics: Metrics) -> list[tuple[str, float]]:
    """The title and value of each of the user model's scores on the true labels."""
    truth = metrics.explained and metrics.explained.truth
    scores = truth.model_dump(exclude_none=True) if truth else {}
    return [(title, scores[key]) for key, title in TITLES.items() if key in scores]


def unread_columns(manifest: Manifest) -> list[str]:
    """The features that never changed the user model's output when they were varied."""
    explained = manifest.metrics and manifest.metrics.explained
    return [f.name for f in manifest.features if explained and explained.asked and not f.matters]


def why_left_out(reason: str) -> str:
    return f"{_EXCLUDING_OPTIONS[reason]} ({reason})" if reason in _EXCLUDING_OPTIONS else reason


def describe_withheld(manifest: Manifest, withheld: Withheld) -> str:
    names = ", ".join(quote(f.title) for f in manifest.features if not f.shown)
    unit = " in probability" * bool(manifest.target.classes)
    text = (
        f"Never shown as a reason, but used: {names}. With another row's values there, a "
        f"prediction moves by {amount(withheld.moves)}{unit} on average"
    )
    if withheld.changes_label is not None:
        text += f", and {withheld.changes_label:.1%} of labels change"
    return (
        f"{text}. Such a column is selected in {withheld.selected:.0%} of rows, and the effect "
        f"that is withheld from a row's reasons averages {amount(withheld.effect)}."
    )


def quote_list(items: Sequence[object], limit: int) -> str:
    """The first `limit` items in quotes, and an ellipsis if there are more."""
    return ", ".join(map(quote, items[:limit])) + ", …" * (len(items) > limit)


def amount(size: float) -> str:
    """Formats a number with two or three significant digits, or as a whole number from 100."""
    return format(size, ",.0f" if abs(size) >= 100 else ".2g" if abs(size) < 1 else ".3g")


def describe(feature: Feature) -> str:
    """What values a feature took in training."""
    text: str = feature.kind
    if feature.kind == "category" and feature.categories:
        shown = ", ".join(printable(category, 20) for category in feature.categories[:3])
        text = f"{len(feature.categories):,} categories: {shown}" + ", …" * (
            len(feature.categories) > 3
        )
    elif feature.kind == "text" and feature.categories:
        text = f"text, with {plural(len(feature.categories), 'common value')}"
    elif feature.kind == "date" and feature.range:
        first, last = (
            np.datetime64(int(seconds), "s").astype("datetime64[D]") for seconds in feature.range
        )
        text = f"date, {first} to {last}"
        text += f", with its {', '.join(feature.rhythms)}" if feature.rhythms else ""
    elif feature.kind in ("time", "duration") and feature.range:
        least, most = (timedelta(seconds=round(seconds, 3)) for seconds in feature.range)
        text = f"{'time of day' if feature.kind == 'time' else 'duration'}, {least} to {most}"
    elif feature.range:
        text = "number, {:.6g} to {:.6g}".format(*feature.range)
    text += f"; {plural(len(feature.special), 'special value')}" * bool(feature.special)
    return text + "; some missing" * feature.has_missing + "; never shown" * (not feature.shown)


def _selection_lines(manifest: Manifest, metrics: Metrics) -> list[str]:
    sizes = [size for size, share in enumerate(metrics.selection_sizes) if share]
    rates = sorted(metrics.selection_rates.items(), key=lambda item: -item[1])
    most = ", ".join(f"{printable(name, 24)} {rate:.0%}" for name, rate in rates[:5] if rate)
    fidelity = metrics.fidelity
    title, of = "features per row", len(manifest.features)
    if metrics.words_per_row is not None:
        title, of = "words per text", round(metrics.words_per_row)
    lines = [
        f"  {title:20}{metrics.features_per_row:8.1f}{of:8}   (from {sizes[0]} to {sizes[-1]})"
    ]
    if metrics.features_until_agreed is not None:
        lines.append(f"  {'  with until_agreed':20}{metrics.features_until_agreed:8.1f}")
    return [
        *lines,
        f"  Selections that stay the same when hidden values change: {metrics.stability:.1%}",
        f"  Most selected: {most or 'none'}",
        f"  Divergence by a separate evaluator: {fidelity.selected:.4f} "
        f"(a global selection {fidelity.fixed:.4f}, a random one {fidelity.random:.4f})",
    ]


def _attribution_lines(manifest: Manifest, metrics: Metrics) -> list[str]:
    if not metrics.attributions:
        return []
    lines = ["", textwrap.fill(describe_reference(metrics.attributions), 100)]
    lines.append(f"  {'attribution':20}" + "".join(f"  {title}" for title in MEASURES.values()))
    for of in comparisons(metrics.attributions, manifest.attribution):
        cells = zip(of.figures, MEASURES.values(), strict=True)
        lines.append(
            f"  {of.name + ' (default)' * of.is_default:20}"
            + "".join(f"  {figure:{len(title)}.1%}" for figure, title in cells)
            + "  poor" * of.is_poor
        )
    return lines


def _user_model_lines(manifest: Manifest, metrics: Metrics) -> list[str]:
    if not (model := metrics.explained):
        return []
    lines = ["", "Against your model:"]
    for of in sorted(model.agreement, key=lambda of: of.masked)[:MAX_LISTED]:
        lines.append(
            f"  The masked label agrees in {of.masked:.1%} of the {of.rows:,} rows "
            f"that it labels {quote(of.label)}."
        )
    lines.append(
        f"  The rest is {amount(model.rest_mean)} on average, "
        f"and under {amount(model.rest_90)} in nine rows in ten."
    )
    if unread := unread_columns(manifest):
        lines.append(f"  It never reacts to: {quote_list(unread, MAX_LISTED)}")
    if model.truth:
        scores = ", ".join(f"{title} {value:.3f}" for title, value in true_score_rows(metrics))
        lines.append(f"  On the true labels of {model.truth.rows:,} rows it scores: {scores}")
        lines.append("  If it was fitted on those rows, these scores are optimistic.")
    return lines
