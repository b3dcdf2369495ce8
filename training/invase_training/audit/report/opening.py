"""The summary at the top of the report. Its judgements follow from the findings."""

from collections.abc import Iterable

from invase_service.bundle.audit_records import Metrics, Scores, TrueScores
from invase_service.bundle.manifest import Manifest, Provenance, Target, label_text
from invase_service.errors import quote
from invase_service.evaluation.model_summary import (
    amount,
    describe_cutoff,
    describe_source,
    describe_split,
    describe_withheld,
)
from invase_training.core.modality import ReportNouns

MAX_NAMED_CLASSES = 5
# Selections that keep this much give nearly the full prediction.
NEARLY_ALL = 0.9
# The terms that the summary or a finding may use.
GLOSSARY = {
    "audit": "The tests that ran at the end of training, and that this report describes.",
    "feature": "One of the model's inputs: a column, a word or a patch of an image.",
    "held out": "Kept back from training, to test the model on.",
    "target": "What the model predicts.",
    "full prediction": "The model's answer when it sees everything.",
    "masked": "Worked out from the selection alone, with the rest hidden.",
    "surrogate": "A second model, which was trained to imitate yours.",
    "predictor": "The part of the model that answers from a selection.",
    "evaluator": "A separate model that checks the selections.",
    "AUROC": "How well the model ranks the cases that have a label above those that do not.",
    "R²": "The share of the differences between the values that the model accounts for.",
    "90% interval": "The range in which the model expects nine values in ten to lie.",
    "Shapley": "A standard way to share a prediction out among the inputs, also called SHAP.",
    "attribution": "The method by which the reasons are worked out.",
    "until_agreed": "An option that adds to a selection until it gives nearly the full answer.",
    "SHA-256": "A fingerprint, which changes if the contents do.",
}


def title(target: Target, nouns: ReportNouns) -> str:
    """Images are labelled by their folders, so their target has no name of its own."""
    return f"images of {_classes(target)}" if nouns.grid else target.name


def glossary(texts: Iterable[str]) -> dict[str, str]:
    """The meanings of the terms that these texts use."""
    text = " ".join(texts)
    return {term: meaning for term, meaning in GLOSSARY.items() if term in text}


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
        heading: f"It came from {describe_source(source, 'a Python program, not a file')}."
        for heading, source in sources.items()
        if source
    }


def _classes(target: Target) -> str:
    named = [quote(label_text(label)) for label in target.classes]
    if len(named) > MAX_NAMED_CLASSES:
        return f"{', '.join(named[:2])} or one of {len(named) - 2:,} other labels"
    return f"{', '.join(named[:-1])} or {named[-1]}"


def _predicts(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    target = manifest.target
    kind = _classes(target) if target.classes else "a number"
    text = (
        f"Whether an image is {kind}." if nouns.grid else f"{quote(target.name)}, which is {kind}."
    )
    if target.imitates_model and not (metrics.explained and metrics.explained.truth):
        text = f"What your model predicts, which is {kind}."
    if target.positive is not None:
        text += f" {describe_cutoff(target)}"
    if metrics.explained and metrics.explained.bundled:
        text += " The predictions come from your own model, which is stored with this one."
    elif target.imitates_model:
        text += (
            " It is a surrogate: it imitates your model, and may reach the same answers by other "
            "means."
        )
    return text


def _performance(target: Target, metrics: Metrics, nouns: ReportNouns) -> str:
    if not (model := metrics.explained):
        return _describe_scores("It", "the right label", metrics.full, target, nouns)
    on_true_labels = (
        "Your model could not be checked against true answers, so this report does not say "
        "how often it is right."
    )
    if model.truth:
        subject = "Against the true answers, your model"
        on_true_labels = _describe_scores(subject, "the right label", model.truth, target, nouns)
    if model.bundled:
        return on_true_labels
    subject = "Against your model's answers, the surrogate"
    agreement = _describe_scores(subject, "the same label", metrics.full, target, nouns)
    return f"{agreement} {on_true_labels}"


def _describe_scores(
    subject: str, label: str, scores: Scores | TrueScores, target: Target, nouns: ReportNouns
) -> str:
    if scores.r2 is not None:
        share = f"{scores.r2:.1%}" if scores.r2 > 0 else "none"
        text = f"accounts for {share} of the differences between the values (R² {scores.r2:.3f})."
        if scores.mean_error is None or scores.guess_error is None:
            return f"{subject} {text}"
        return (
            f"{subject} is off by {amount(scores.mean_error)} on average, in the units of "
            f"{quote(target.name)}. Always guessing the average is off by "
            f"{amount(scores.guess_error)}. The model {text}"
        )
    text = f"{subject} gives {label} for {scores.accuracy:.1%} of {nouns.instance}s."
    if scores.guess_accuracy is not None:
        text += f" Always guessing the commonest label gets {scores.guess_accuracy:.1%}."
    if target.positive is not None and scores.recall is not None and scores.positive_share:
        positive = quote(label_text(target.positive))
        text += f" It finds {scores.recall:.0%} of the {positive} {nouns.instance}s."
        if scores.precision is not None:
            text += (
                f" When it answers {positive}, it is right {scores.precision:.0%} of the time, "
                f"where answering {positive} at random gets {scores.positive_share:.1%}."
            )
    if scores.auroc is not None:
        text += f" Its AUROC is {scores.auroc:.3f}, where guessing gets 0.5 and the best is 1."
    return text


def _selections(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    found = {finding.code: finding.seriousness for finding in metrics.findings}
    fidelity = metrics.fidelity
    kept = fidelity.kept(fidelity.served)
    among = round(metrics.words_per_row or len(manifest.features))
    text = (
        f"For each {nouns.instance}, the model picks out the {nouns.features} that matter"
        f"{' (small squares of the image)' if nouns.grid else ''}. This selection holds "
        f"{metrics.features_per_row:.1f} of the {among:,} on average. These carry {kept:.1%} of "
        "the information that the model uses. "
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
    return text


def _reasons(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    if metrics.weak:
        return "They mean nothing, since the model does no better than guessing."
    text = "A reason says how far one of the "
    if manifest.attribution == "shap":
        text += (
            f"features pushed a prediction up or down. Every feature gets one, selected or not, "
            f"and they are {manifest.abilities.shap} Shapley values."
        )
    else:
        text += f"selected {nouns.features} pushed a prediction up or down."
        if metrics.features_until_agreed is not None:
            text += (
                " Where a selection falls short of the full prediction, more are added, which "
                f"makes {metrics.features_until_agreed:.1f} on average."
            )
    text += _reason_check(manifest, metrics)
    if any(finding.code == "left_out_driver" for finding in metrics.findings):
        text += " They may be taking the blame for a column that was left out."
    return text + " Reasons say what the model goes by, and not what causes the outcome."


def _reason_check(manifest: Manifest, metrics: Metrics) -> str:
    audit = metrics.attributions
    if not audit or (audit.reference, manifest.attribution) == ("tree_shap", "shap"):
        return ""
    result = getattr(audit, manifest.attribution)
    text = (
        f" Checked against a more thorough calculation, the top reason was the same in "
        f"{result.first_reason:.0%} of {audit.rows:,} rows, and {result.wrong_signs:.1%} of the "
        "main reasons pointed the wrong way."
    )
    if audit.reference == "surrogate":
        text += " That check used the surrogate, since your own model could not be run."
    return text


def _validation(manifest: Manifest, metrics: Metrics, nouns: ReportNouns) -> str:
    settings = manifest.settings
    text = (
        f"Training used {settings.rows:,} {nouns.instance}s. The figures here come from a test on "
        f"{metrics.rows:,} others, which were held out: training never saw them."
    )
    if metrics.explained and metrics.explained.truth:
        text += " If your own model learnt from them, its scores are too good."
    return f"{text} {describe_split(settings.split)}" if settings.split else text
