"""The introduction to /docs: how to begin, this service's limits, and what each code means."""

from collections.abc import Iterable

from invase_service.engine.warnings import MEANINGS as WARNINGS
from invase_service.server.settings import Settings

PURPOSE = (
    "For each instance, the few features that decide it, which way each pushes, and the prediction "
    "from those alone."
)
WITHOUT_KEY = (
    "To begin, open `POST /explain` and press **Try it out**. `GET /models` lists the models, and "
    "`GET /models/{name}` gives each one's features and an `example` instance."
)
REPORT_LINK = (
    "To read a model's report as a page, [open it in the explorer](./#view=report), which asks for "
    "the key if there is one."
)
WITH_KEY = (
    "**This service needs a key, so the examples here are placeholders.** Press **Authorize** "
    "and enter the key. Then `GET /models` gives the models' names, and `GET /models/{name}` gives "
    "an `example` instance. Put those in place of `my-model` and its instance in `POST /explain`."
)
FEATURE_NAMES = {
    "age": "In a table, a feature has its column's name.",
    "w0": "In a text, words are named by position, from 0. So `w0` is the first word, and `spans` "
    "says where it lies.",
    "r4c1": "In an image, patches are named by row and column, counted from 0 at the top left. So "
    "`r4c1` is in the fifth row and the second column, and `boxes` gives its pixels.",
}
FINDINGS = {
    "weak_model": "The model is no better than guessing, so its explanations mean nothing.",
    "low_score": "The model is better than guessing, but not by much.",
    "leak": "The choice of features, and not their values, may be encoding the prediction.",
    "poor_fidelity": "The selected features lose much of what the full model knows.",
    "poor_attribution": "The default reasons are far from the full model's Shapley values.",
    "poor_calibration": "Its probabilities or intervals do not match how often things happen.",
    "giveaway": "One column alone nearly determines the target. It may be unknown at "
    "prediction time.",
    "unstable": "Selections often change when the hidden values do.",
    "known_by_absence": "A few patches cannot show one class of image, which is probably known "
    "by what is absent.",
    "ordered_in_time": "The rows seem to be in time order, but were split at random, so the "
    "scores may be too good.",
    "repeated_id": "One subject's rows may be on both sides of the split, so the scores may be "
    "too good.",
    "undeclared_codes": "A column of numbers seems to hold codes, such as -9 for no record, that "
    "the model takes for quantities.",
    "few_rows": "Few rows were held out, so the scores are rough.",
    "poor_agreement": "The selected features often give another label than the explained model.",
    "large_rest": "The selected features often leave much of the explained model's output "
    "unexplained.",
    "not_converted": "The explained model could not be converted to ONNX, so the full prediction "
    "is a surrogate's.",
    "category_codes": "The explained model may expect a column's category codes, but gets its "
    "values.",
    "assumed_logits": "The explained model's outputs were assumed to be the logits of classes.",
    "left_out_driver": "The explained model seems to use a column that is not a feature here.",
}


def overview(settings: Settings) -> str:
    limits = [
        (f"--{name.replace('_', '-')}", f"**{getattr(settings, name):,}**. {field.description}")
        for name, field in Settings.model_fields.items()
        if name.startswith("max_") or name in ("body_timeout", "request_timeout")
    ]
    sections = [
        _folded("Limits", "Whoever runs this service can change these.", "Option", limits),
        _folded(
            "Feature names",
            "These are in `selected_features`, in `reasons` and in `keep`.",
            "Example",
            FEATURE_NAMES.items(),
        ),
        _folded(
            "Warnings",
            "An explanation's `warnings` say why it needs caution. More codes may be added.",
            "Code",
            WARNINGS.items(),
        ),
        _folded(
            "Findings",
            "These are concerns about a whole model, from its audit on held-out rows. They are in "
            "`metrics.findings` of `GET /models/{name}`, each with its seriousness.",
            "Code",
            FINDINGS.items(),
        ),
    ]
    start = WITH_KEY if settings.api_key else WITHOUT_KEY
    return "\n\n".join([PURPOSE, start, REPORT_LINK, *sections])


def _folded(title: str, lead: str, heading: str, rows: Iterable[tuple[str, str]]) -> str:
    """A table that stays closed until it is wanted, so that the routes are on the first screen."""
    return f"<details><summary>{title}</summary>\n\n{lead}\n\n{table(heading, rows)}\n\n</details>"


def table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = "\n".join(f"| `{name}` | {meaning} |" for name, meaning in rows)
    return f"| {heading} | Meaning |\n|---|---|\n{lines}"
