"""The sentences at the report's top. Those that judge follow from the findings."""

from invase_service.bundle.audit_records import Metrics, Scores, TrueScores
from invase_service.bundle.manifest import Manifest, Provenance, Target, label_text
from invase_service.evaluation.model_summary import (
    describe_source,
    describe_split,
    describe_withheld,
)
from invase_training.core.modality import ReportNouns

MOST_CLASSES = 5
# Selections that keep this much give nearly the full prediction.
NEARLY_ALL = 0.9


def facts(manifest: Manifest, metrics: Metrics, terms: ReportNouns) -> dict[str, str]:
    """Each is a heading and its answer."""
    explanations = {
        "What it predicts": _predicts(manifest, metrics, terms),
        "How well": _how_well(manifest.target, metrics, terms),
        "Its reasons": _reasons(manifest, metrics, terms),
    }
    if metrics.withheld:
        explanations["What it withholds"] = describe_withheld(manifest, metrics.withheld)
    explanations["How it was checked"] = _checked(manifest, metrics, terms)
    return explanations | _sources(manifest.provenance)


def _sources(made: Provenance | None) -> dict[str, str]:
    if not made:
        return {}
    sources = {"Training data": made.data, "Test data": made.test, "Your model": made.model}
    return {title: f"Given as {describe_source(of)}." for title, of in sources.items() if of}


def _predicts(manifest: Manifest, metrics: Metrics, terms: ReportNouns) -> str:
    target = manifest.target
    named = [f"“{label_text(label)}”" for label in target.classes]
    kind = "a number"
    if len(named) > MOST_CLASSES:
        kind = f"one of {len(named):,} classes"
    elif named:
        kind = f"{', '.join(named[:-1])} or {named[-1]}"
    subject = f"The class of a {terms.instance}" if terms.grid else f"“{target.name}”"
    text = f"{subject}, which is {kind}."
    if target.positive is not None:
        text += (
            f" The label is “{label_text(target.positive)}” when its probability is "
            f"{target.cutoff:g} or more."
        )
    if metrics.explained and metrics.explained.bundled:
        text += " The prediction is that of your own model, which is in the bundle."
    elif target.imitates_model:
        text += " It is a surrogate for your model, and may reach the same outputs by other means."
    return text


def _how_well(target: Target, metrics: Metrics, terms: ReportNouns) -> str:
    if not (model := metrics.explained):
        return _scored("It", "the right label", metrics.full, target, terms)
    truly = "Your model could not be scored on true labels, so this does not say that it is right."
    if model.truth:
        subject = "On the true labels, your model"
        truly = _scored(subject, "the right one", model.truth, target, terms)
    if model.bundled:
        return truly
    subject = "Against your model's outputs, the surrogate"
    return f"{_scored(subject, 'the same label', metrics.full, target, terms)} {truly}"


def _scored(
    subject: str, label: str, scores: Scores | TrueScores, target: Target, terms: ReportNouns
) -> str:
    if scores.r2 is not None:
        share = f"{scores.r2:.1%}" if scores.r2 > 0 else "none"
        return (
            f"{subject} accounts for {share} of the variation in the values (R² {scores.r2:.3f}). "
            "Always guessing the average accounts for none."
        )
    text = f"{subject} gives {label} for {scores.accuracy:.1%} of {terms.instance}s."
    if scores.guess_accuracy is not None:
        text += f" Always guessing the commonest label gets {scores.guess_accuracy:.1%}."
    if scores.auroc is not None:
        text += f" Its AUROC is {scores.auroc:.3f}, where guessing gets 0.5 and the best is 1."
    if target.positive is not None and scores.recall is not None:
        text += f" It finds {scores.recall:.0%} of the “{label_text(target.positive)}” cases"
        precision = scores.precision
        text += (
            "." if precision is None else f", and that label is right {precision:.0%} of the time."
        )
    return text


def _reasons(manifest: Manifest, metrics: Metrics, terms: ReportNouns) -> str:
    if metrics.weak:
        return "They mean nothing, since the model has learnt nothing that holds."
    found = {finding.code: finding.seriousness for finding in metrics.findings}
    fidelity = metrics.fidelity
    kept = fidelity.kept(fidelity.served)
    among = round(metrics.words_per_row or len(manifest.features))
    text = (
        f"An explanation holds {metrics.features_per_row:.1f} of the {among:,} "
        f"{terms.features} on average, and these keep {kept:.1%} of what the model knows. "
    )
    if "leak" in found:
        return text + (
            "That figure cannot be trusted: an independent evaluator finds only "
            f"{fidelity.kept(fidelity.selected):.1%} in them."
        )
    if found.get("poor_fidelity") == "serious":
        return text + "Most of the prediction rests on what they leave out."
    if found.keys() & {"poor_fidelity", "poor_agreement", "large_rest"}:
        text += "They account for only part of the prediction."
    elif kept < NEARLY_ALL:
        text += "They account for most of the prediction, but not for all of it."
    else:
        text += "They are enough to make nearly the same prediction."
    if "left_out_driver" in found:
        text += " They may be taking the blame for a column that was left out."
    return text + " They say what the model goes by, and not what causes the outcome."


def _checked(manifest: Manifest, metrics: Metrics, terms: ReportNouns) -> str:
    settings = manifest.settings
    text = (
        f"It was trained on {settings.rows:,} {terms.instance}s, by the {settings.method} method "
        f"with seed {settings.seed}. The figures here come from {metrics.rows:,} others, which "
        "were held out of training."
    )
    return f"{text} {describe_split(settings.split)}" if settings.split else text
