"""The audit's results, as the manifest stores them.

The docstrings of the fields that `/models` publishes are the text of /docs.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

Seriousness = Literal["serious", "caution", "note"]
ShapReference = Literal["tree_shap", "user_model", "baseline", "surrogate"]
# A finding that states no seriousness has its code's, and any other code is a caution.
_DEFAULT_SERIOUSNESS: dict[str, Seriousness] = {
    "weak_model": "serious",
    "leak": "serious",
    "few_rows": "note",
}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Tails(Record):
    """Among similar predictions, the shares of targets under and over the interval."""

    rows: int
    predicted: float
    below: float
    above: float


class Scores(Record):
    """How good one set of predictions is. A score that does not apply is null."""

    log_loss: float
    """Mean negative log-likelihood, in nats. For regression it is that of the standardised target,
    less a constant."""
    auroc: float | None = None
    """Area under the ROC curve; with more classes, each against the rest, weighted by size."""
    accuracy: float | None = None
    """The share of correct labels; for an explained model, the share that agree with it."""
    guess_accuracy: float | None = None
    """The accuracy of always giving the commonest label."""
    positive_share: float | None = None  # The precision of giving the positive label at random.
    mean_error: float | None = None  # The mean absolute error, in the target's units.
    guess_error: float | None = None  # The same, of always giving the mean.
    precision: float | None = None
    """With a positive class: the share of the rows given that label that truly have it."""
    recall: float | None = None
    """With a positive class: the share of the rows that have it that are given that label."""
    average_precision: float | None = None
    """With a positive class: the precision, averaged over every cutoff."""
    r2: float | None = None
    """The share of the target's variance that is explained."""
    coverage_90: float | None = None
    """The share of targets inside the predicted 90% interval. For the evaluator, and in older
    bundles, that is the interval of a normal distribution."""
    below_90: float | None = None
    """The share of targets under that interval."""
    above_90: float | None = None
    """The share of targets over it."""
    tails: list[Tails] = []  # From the lowest predictions to the highest.
    calibration_error: float
    """The mean difference between stated and observed frequencies."""
    calibration: list[tuple[float, float]]
    """Pairs of a stated and an observed frequency. For a number, they are the shares of targets
    under the interval and not over it."""


class Fidelity(Record):
    """Mean KL from the full prediction, in nats, given only some features. Lower is better."""

    served: float
    """The model's selections, by its own predictor."""
    selected: float
    """The model's selections, by an evaluator trained separately on random masks."""
    random: float
    """As many features at random, by that evaluator."""
    fixed: float
    """As many features from one global ranking, by that evaluator."""
    nothing: float
    """No feature at all: all the information in the features."""

    def kept(self, divergence: float) -> float:
        """The share of the features' information that a prediction at this divergence keeps."""
        return max(0.0, 1 - divergence / max(self.nothing, 1e-9))


class FeatureSet(Record):
    """A selection that recurs."""

    features: list[str]
    """Its features."""
    share: float
    """The share of rows that get exactly these."""


class Finding(Record):
    code: str
    """An open set. The introduction to /docs says what each means, under Findings."""
    message: str
    """The finding in plain words."""


class RatedFinding(Finding):
    """Something that whoever relies on the model should know."""

    seriousness: Seriousness
    """A `serious` one means that the model should not be relied on, a `caution` needs someone's
    judgement, and a `note` says what the audit could not check."""

    @model_validator(mode="before")
    @classmethod
    def _with_seriousness(cls, fields: Any) -> Any:
        if not isinstance(fields, dict | Finding):
            return fields
        given = dict(fields)
        return {"seriousness": _DEFAULT_SERIOUSNESS.get(str(given.get("code")), "caution")} | given


class ClassAgreement(Record):
    """The rows to which the explained model gives one label."""

    label: str
    """That label, as a key of `probabilities`."""
    rows: int
    """How many held-out rows have it."""
    masked: float
    """The share of them whose masked label is the same."""
    full: float
    """The share of them whose full label is the same."""


class Driver(Record):
    """A column that was left out, but that seems to drive the explained model."""

    column: str
    """Its name."""
    share: float
    """How much it accounts for of the variance that the features cannot explain."""
    like_labels: bool
    """Whether it may instead be the true labels, which that model memorised."""


class TrueScores(Record):
    """The explained model on the true labels. Each score is as in `Scores`."""

    rows: int
    """How many held-out rows have a true label."""
    auroc: float | None = None
    """Area under the ROC curve."""
    accuracy: float | None = None
    """The share of correct labels."""
    guess_accuracy: float | None = None
    positive_share: float | None = None
    mean_error: float | None = None
    guess_error: float | None = None
    precision: float | None = None
    """Of the positive class, if there is one."""
    recall: float | None = None
    """Of the positive class, if there is one."""
    average_precision: float | None = None
    """Of the positive class, if there is one."""
    r2: float | None = None
    """The share of the true values' variance that is explained."""


class ExplainedModel(Record):
    """The audit against the user model, before `until_agreed` adds any feature."""

    asked: bool
    """Whether training could query it on augmented rows, and so knows which features it reads."""
    bundled: bool
    """Whether it is in the bundle and gives the full prediction. If not, a surrogate does."""
    labels_only: bool
    """Whether it gave labels without probabilities."""
    agreement: list[ClassAgreement]
    """For each label that it gives. Empty for regression."""
    rest_mean: float
    """The masked prediction's mean distance from its output, in probability or target units."""
    rest_90: float
    """The distance that nine rows in ten stay under."""
    drivers: list[Driver]
    """Left-out columns that explain what the features cannot."""
    truth: TrueScores | None
    """Its own scores, if training was given the true labels."""


class Withheld(Record):
    """What the features that are never shown do, in probability or the target's units."""

    selected: float
    """The share of rows in which any of them is selected."""
    effect: float
    """The mean size of `withheld` in the reasons."""
    moves: float
    """The mean change in the full prediction when they take another row's values."""
    changes_label: float | None
    """The share of rows whose label then changes."""


class ShapAgreement(Record):
    """How close one attribution's reasons are to the full model's Shapley values.

    Reasons are ranked by size. An effect under 5% of its row's largest is negligible.
    """

    first_reason: float
    """The share of rows whose first reason has the largest Shapley value."""
    top_4_overlap: float
    """The mean share of the four largest Shapley values, less negligible ones, that are among the
    first four reasons."""
    wrong_signs: float
    """The share of the first four reasons, less negligible ones, that point the wrong way."""
    relative_error: float
    """The summed absolute error of all effects, as a share of the Shapley values' summed size."""


class AttributionAudit(Record):
    """Both attributions, each with its default options, against the same Shapley values."""

    reference: ShapReference
    """`tree_shap` is the explained model's own TreeSHAP. The others are sampled: from the
    `user_model`, from the `baseline` of a model that learnt from labels, or from the `surrogate`
    of a model that could not be called."""
    rows: int
    """How many held-out rows were compared."""
    selection: ShapAgreement
    """The attribution `selection`."""
    shap: ShapAgreement
    """The attribution `shap`."""


class Metrics(Record):
    """The audit, on rows that nothing was fitted or validated on."""

    rows: int
    """How many rows were held out for it."""
    full: Scores
    """The baseline, from all features."""
    masked: Scores
    """The predictor, from the selected features."""
    evaluated: Scores
    """The separate evaluator, from the selected features."""
    fixed: Scores
    """That evaluator, from as many features of one global ranking."""
    random: Scores
    """That evaluator, from as many features at random."""
    fidelity: Fidelity
    """How well selections account for the full prediction."""
    divergence_90: float
    """The divergence that nine rows in ten stay under."""
    stability: float
    """The share of rows whose selection stays the same when their hidden values are redrawn.
    It does not say whether another training run would select the same features."""
    features_per_row: float
    """The mean size of a selection, without `until_agreed`."""
    features_until_agreed: float | None = None
    """The same with `until_agreed`. It is not measured for images."""
    words_per_row: float | None = None
    """For text, the mean number of words."""
    selection_sizes: list[float]
    """The share of rows with 0, 1, 2, ... selected features."""
    selection_rates: dict[str, float]
    """How often each feature is selected. For text, the most selected words are listed here."""
    selection_rates_by_class: dict[str, dict[str, float]]
    """The same within each of the commonest classes, for features that are ever selected."""
    common_sets: list[FeatureSet]
    """The commonest selections."""
    findings: list[RatedFinding]
    """The audit's findings, the most serious first. Empty if there are none."""
    effect_error: float | None = None
    """How far the attribution `selection` lies from Shapley values of the masked prediction, as a
    share of their size. `attributions` compares it with those of the full model."""
    attributions: AttributionAudit | None = None
    """For a table: how close the reasons are to the full model's Shapley values."""
    explained: ExplainedModel | None = None
    """Only for a model that explains another."""
    withheld: Withheld | None = None
    """If the wording never shows some features: how much they matter."""

    @property
    def weak(self) -> bool:
        return any(finding.code == "weak_model" for finding in self.findings)
