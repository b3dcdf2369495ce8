"""The audit's results, as the manifest stores them."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Scores(Record):
    """How good one set of predictions is. A score that does not apply is null."""

    log_loss: float
    """Mean negative log-likelihood, in nats; for regression, of the standardised target."""
    auroc: float | None = None
    """Area under the ROC curve; with more classes, each against the rest, weighted by size."""
    accuracy: float | None = None
    """The share of right labels; for an explained model, the share that agree with it."""
    r2: float | None = None
    """The share of the target's variance that is explained."""
    coverage_90: float | None = None
    """The share of targets inside the predicted 90% interval."""
    calibration_error: float
    """The mean gap between stated and observed frequencies."""
    calibration: list[tuple[float, float]]
    """Pairs of a stated and an observed frequency."""


class Fidelity(Record):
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


class FeatureSet(Record):
    """A selection that recurs."""

    features: list[str]
    """Its features."""
    share: float
    """The share of rows that get exactly these."""


class Finding(Record):
    """Something that whoever relies on the model should know."""

    code: str
    """weak_model, giveaway, leak, unstable, poor_fidelity or few_rows."""
    message: str
    """The finding in plain words."""


class Metrics(Record):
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
    selection_sizes: list[float]
    """The share of rows with 0, 1, 2, ... selected features."""
    selection_rates: dict[str, float]
    """How often each feature is selected."""
    selection_rates_by_class: dict[str, dict[str, float]]
    """The same within each of the commonest classes, for features that are ever selected."""
    common_sets: list[FeatureSet]
    """The commonest selections."""
    findings: list[Finding]
    """Causes for doubt. Empty when the audit found none."""

    @property
    def weak(self) -> bool:
        return any(finding.code == "weak_model" for finding in self.findings)
