"""What `/models` says of a model. The docstrings are the text of /docs.

These are filled from a manifest's records by the names of their fields. They are kept apart from
those records, so that a field that is added to a bundle does not become part of the API.
"""

from typing import Any, Literal

from pydantic import ConfigDict

from invase_service.bundle.audit_records import Seriousness
from invase_service.bundle.manifest import Label, Method
from invase_service.server.routes.schemas import Sent


class Described(Sent):
    model_config = ConfigDict(from_attributes=True)


class Target(Described):
    """What the model predicts."""

    name: str
    """The column that it learnt from."""
    task: Literal["classification", "regression"]
    """Whether predictions are classes or values."""
    classes: list[Label] = []
    """The labels, in the order of the networks' outputs."""
    centre: float = 0.0
    """For regression, the value that the networks' 0 stands for."""
    scale: float = 1.0
    """For regression, the size of the networks' unit."""
    positive: Label | None = None
    """Of two classes, the one whose probability decides the label, if training named one."""
    cutoff: float = 0.5
    """The label is the positive class from this probability on."""
    imitates_model: bool = False
    """Whether it learnt from another model's predictions, and so explains that model."""


class TrainedWith(Described):
    """The settings of the training run."""

    method: Method
    """How the networks were trained."""
    penalty: float
    """The price of a selected feature, in nats."""
    max_features: int | None
    """The most features that an explanation may hold, if there is a limit."""
    seed: int
    """The random seed."""
    rows: int
    """How many rows it was fitted and chosen on."""


class CurvePoint(Described):
    """One penalty that was tried, scored on rows that its selector was not fitted on."""

    penalty: float
    """Nats per selected feature."""
    features_per_row: float
    """The mean size of a selection."""
    divergence: float
    """The mean KL from the full to the masked prediction."""


class Scores(Described):
    """How good one set of predictions is. A score that does not apply is null."""

    log_loss: float
    """Mean negative log-likelihood, in nats. For regression it is that of the standardised target,
    less a constant."""
    auroc: float | None = None
    """Area under the ROC curve; with more classes, each against the rest, weighted by size."""
    accuracy: float | None = None
    """The share of right labels; for an explained model, the share that agree with it."""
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
    calibration_error: float
    """The mean gap between stated and observed frequencies."""
    calibration: list[tuple[float, float]]
    """Pairs of a stated and an observed frequency. For a number, they are the shares of targets
    under the interval and not over it."""


class Fidelity(Described):
    """Mean KL from the full prediction, in nats, given only some features. Lower is better."""

    served: float
    """The model's selections, by its own predictor."""
    selected: float
    """The model's selections, by an evaluator trained apart on random masks."""
    random: float
    """As many features at random, by that evaluator."""
    fixed: float
    """As many features from one global ranking, by that evaluator."""
    nothing: float
    """No feature at all: everything that the features tell."""


class FeatureSet(Described):
    """A selection that recurs."""

    features: list[str]
    """Its features."""
    share: float
    """The share of rows that get exactly these."""


class Finding(Described):
    """Something that whoever relies on the model should know."""

    code: str
    """An open set. The head of /docs says what each means, under Findings."""
    message: str
    """The finding in plain words."""
    seriousness: Seriousness
    """A `serious` one means that the model should not be relied on, a `caution` needs someone's
    judgement, and a `note` says what the audit could not check."""


class ClassAgreement(Described):
    """The rows to which the explained model gives one label."""

    label: str
    """That label, as a key of `probabilities`."""
    rows: int
    """How many held-out rows have it."""
    masked: float
    """The share of them whose masked label is the same."""
    full: float
    """The share of them whose full label is the same."""


class Driver(Described):
    """A column that was left out, but that seems to drive the explained model."""

    column: str
    """Its name."""
    share: float
    """How much it accounts for of the variance that the features cannot explain."""
    like_labels: bool
    """Whether it may instead be the true labels, which that model memorised."""


class TrueScores(Described):
    """The explained model on the true labels. Each score is as in `Scores`."""

    rows: int
    """How many held-out rows have a true label."""
    auroc: float | None = None
    """Area under the ROC curve."""
    accuracy: float | None = None
    """The share of right labels."""
    precision: float | None = None
    """Of the positive class, if there is one."""
    recall: float | None = None
    """Of the positive class, if there is one."""
    average_precision: float | None = None
    """Of the positive class, if there is one."""
    r2: float | None = None
    """The share of the true values' variance that is explained."""


class ExplainedModel(Described):
    """The audit against the caller's own model, before `until_agreed` adds any feature."""

    asked: bool
    """Whether training could ask it about augmented rows, and so knows which features it reads."""
    bundled: bool
    """Whether it is in the bundle and gives the full prediction. If not, a surrogate does."""
    labels_only: bool
    """Whether it gave labels without probabilities."""
    agreement: list[ClassAgreement]
    """For each label that it gives. Empty for regression."""
    rest_mean: float
    """The mean gap from the masked prediction to its output, in probability or target units."""
    rest_90: float
    """The gap that nine rows in ten stay under."""
    drivers: list[Driver]
    """Left-out columns that explain what the features cannot."""
    truth: TrueScores | None
    """Its own scores, if training was given the true labels."""


class Withheld(Described):
    """What the features that are never shown do, in probability or the target's units."""

    selected: float
    """The share of rows in which any of them is selected."""
    effect: float
    """The mean size of `withheld` in the reasons."""
    moves: float
    """The mean change in the full prediction when they take another row's values."""
    changes_label: float | None
    """The share of rows whose label then changes."""


class Metrics(Described):
    """The audit, on rows that nothing was fitted or chosen on."""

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
    """The share of rows whose selection stays the same when their hidden values are redrawn."""
    features_per_row: float
    """The mean size of a selection."""
    words_per_row: float | None = None
    """For text, the mean number of words."""
    selection_sizes: list[float]
    """The share of rows with 0, 1, 2, ... selected features."""
    selection_rates: dict[str, float]
    """How often each feature is selected. For text, the most selected words stand here."""
    selection_rates_by_class: dict[str, dict[str, float]]
    """The same within each of the commonest classes, for features that are ever selected."""
    common_sets: list[FeatureSet]
    """The commonest selections."""
    findings: list[Finding]
    """Causes for doubt, the most serious first. Empty when the audit found none."""
    effect_error: float | None = None
    """How far reasons' effects lie from exact Shapley values, as a share of their size."""
    explained: ExplainedModel | None = None
    """Only for a model that explains another."""
    withheld: Withheld | None = None
    """If the wording never shows some features: how much they matter."""


class Special(Described):
    """A value that is a state of its own, and no quantity."""

    value: float | str
    """A category, or a number in the units of `range`."""
    text: str
    """What it stands for."""


class Group(Described):
    """Features that make one reason together."""

    label: str
    """The reason's text."""
    features: list[str]
    """Its members."""


class FeatureInfo(Described):
    """One of the user's columns, or one patch of an image."""

    name: str
    """The key of this feature in instances and explanations."""
    kind: Literal[
        "number", "date", "time", "duration", "category", "boolean", "text", "patch", "words"
    ]
    """What values it takes."""
    categories: list[str] | None = None
    """The categories seen in training, commonest first. For a text, only the common ones."""
    range: tuple[float, float] | None = None
    """The least and greatest value seen in training; for a date, in Unix seconds, and for a time
    of day or a duration, in seconds."""
    has_missing: bool = False
    """Whether training saw it missing."""
    label: str | None = None
    """What the model's wording calls it."""
    shown: bool = True
    """If not, it may be selected, but is never a reason."""
    special: list[Special] = []
    """The values that the wording gives a meaning. `range` leaves them out."""


class ModelEntry(Described):
    """A model that is being served."""

    name: str
    """What requests call it."""
    version: str
    """The version described: the default, unless another was asked for."""
    input: str
    """`table`, `image` or `text`."""
    target: Target
    """What it predicts."""


class ModelList(Described):
    """The models that are being served."""

    models: list[ModelEntry]
    """In order of name."""
    default_model: str | None
    """The model of requests that name none."""


class VersionEntry(Described):
    """A version that requests can ask for."""

    version: str
    """Its number."""
    digest: str
    """The SHA-256 of its manifest, which holds that of every other file."""


class ModelDetails(ModelEntry):
    """All that a caller may want to know of a model."""

    features: list[FeatureInfo]
    """In the model's order."""
    groups: dict[str, Group] = {}
    """The wording's groups, by key."""
    left_out: dict[str, str]
    """Columns that are ignored if sent, each with the reason."""
    settings: TrainedWith
    """How it was trained."""
    curve: list[CurvePoint]
    """The penalties that were tried."""
    metrics: Metrics | None
    """Its audit."""
    versions: list[VersionEntry]
    """Highest first."""
    example: dict[str, Any]
    """One valid instance, made up from column statistics."""
    has_reasons: bool
    """Whether `/explain` can give reasons. A model from before there were any cannot."""
