"""The summary at the top of the report. Its judgements follow from the findings."""

from invase_service.bundle.audit_records import Metrics, Scores, TrueScores
from invase_service.bundle.manifest import Manifest, Provenance, Target, label_text
from invase_service.evaluation.model_summary import (
    describe_source,
    describe_split,
    describe_withheld,
)
from invase_training.core.modality import ReportNouns

MAX_NAMED_CLASSES = 5
# Selections that keep this much give nearly the full prediction.
NEARLY_ALL = 0.9


def facts(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> dict[str, str]:
    """Maps each heading to its text."""
    sections = {
        "What it predicts": _predicts(manifest, metrics, nouns),
        "How well": _performance(manifest.target, metrics, nouns),
    }
    if not metrics.weak:
        sections["Its selections"] = _selections(manifest, metrics, nouns)
    sections["Its reasons"] = _reasons(manifest, metrics, nouns)
    if metrics.withheld:
        sections["What it withholds"] = describe_withheld(manifest, metrics.withheld)
    sections["How it was checked"] = _validation(manifest, metrics, nouns)
    return sections | _sources(manifest.provenance)


def _sources(provenance: Provenance | None) -> dict[str, str]:
    if not provenance:
        return {}
    sources = {
        "Training data": provenance.data,
        "Test data": provenance.test,
        "Your model": provenance.model,
    }
    return {
        title: f"Given as {describe_source(source)}." for title, source in sources.items() if source
    }


def _predicts(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    target = manifest.target
    named = [f"“{label_text(label)}”" for label in target.classes]
    kind = "a number"
    if len(named) > MAX_NAMED_CLASSES:
        kind = f"one of {len(named):,} classes"
    elif named:
        kind = f"{', '.join(named[:-1])} or {named[-1]}"
    subject = f"The class of a {nouns.instance}" if nouns.grid else f"“{target.name}”"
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


def _performance(target: Target, metrics: Metrics, nouns: ReportNouns) -> str:
    if not (model := metrics.explained):
        return _describe_scores("It", "the right label", metrics.full, target, nouns)
    on_true_labels = (
        "Your model could not be scored on true labels, so this does not say that it is right."
    )
    if model.truth:
        subject = "On the true labels, your model"
        on_true_labels = _describe_scores(subject, "the right one", model.truth, target, nouns)
    if model.bundled:
        return on_true_labels
    subject = "Against your model's outputs, the surrogate"
    agreement = _describe_scores(subject, "the same label", metrics.full, target, nouns)
    return f"{agreement} {on_true_labels}"


def _describe_scores(
    subject: str, label: str, scores: Scores | TrueScores, target: Target, nouns: ReportNouns
) -> str:
    if scores.r2 is not None:
        share = f"{scores.r2:.1%}" if scores.r2 > 0 else "none"
        return (
            f"{subject} accounts for {share} of the variation in the values (R² {scores.r2:.3f}). "
            "Always guessing the average accounts for none."
        )
    text = f"{subject} gives {label} for {scores.accuracy:.1%} of {nouns.instance}s."
    if scores.guess_accuracy is not None:
        text += f" Always guessing the commonest label gets {scores.guess_accuracy:.1%}."
    if scores.auroc is not None:
        text += f" Its AUROC is {scores.auroc:.3f}, where guessing gets 0.5 and the best is 1."
    if target.positive is not None and scores.recall is not None:
        positive = label_text(target.positive)
        text += f" It finds {scores.recall:.0%} of the “{positive}” {nouns.instance}s"
        precision = scores.precision
        text += (
            "." if precision is None else f", and that label is right {precision:.0%} of the time."
        )
    return text


def _selections(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    found = {finding.code: finding.seriousness for finding in metrics.findings}
    fidelity = metrics.fidelity
    kept = fidelity.kept(fidelity.served)
    among = round(metrics.words_per_row or len(manifest.features))
    text = (
        f"A selection holds {metrics.features_per_row:.1f} of the {among:,} "
        f"{nouns.features} on average, and these keep {kept:.1%} of what the model knows. "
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
    if metrics.features_until_agreed is not None:
        text += f" With until_agreed, a selection holds {metrics.features_until_agreed:.1f}."
    return text


def _reasons(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    if metrics.weak:
        return "They mean nothing, since the model has learnt nothing that holds."
    if manifest.attribution == "shap":
        text = f"By default, they are {manifest.abilities.shap} SHAP values of all the features, "
        text += "and do not depend on the selection."
    else:
        text = (
            f"By default, they are the effects of the selected {nouns.features}, with until_agreed."
        )
    if any(finding.code == "left_out_driver" for finding in metrics.findings):
        text += " They may be taking the blame for a column that was left out."
    return text + " They say what the model goes by, and not what causes the outcome."


def _validation(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    settings = manifest.settings
    text = (
        f"It was trained on {settings.rows:,} {nouns.instance}s, by the {settings.method} method "
        f"with seed {settings.seed}. The figures here come from {metrics.rows:,} others, which "
        "were held out of training."
    )
    return f"{text} {describe_split(settings.split)}" if settings.split else text
