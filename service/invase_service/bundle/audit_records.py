"""The audit's results, as the manifest stores them.

`server/protocols/model_schemas.py` says what each figure means, in the words that users read.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

Seriousness = Literal["serious", "caution", "note"]
# A finding that states no seriousness has its code's, and any other code is a caution.
_USUAL: dict[str, Seriousness] = {"weak_model": "serious", "leak": "serious", "few_rows": "note"}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Tails(Record):
    """Of rows with like predictions, the shares whose target is under and over the interval."""

    rows: int
    predicted: float
    below: float
    above: float


class Scores(Record):
    """A score that does not apply to the task is None."""

    log_loss: float
    auroc: float | None = None
    accuracy: float | None = None
    guess_accuracy: float | None = None  # Of always giving the commonest label.
    precision: float | None = None
    recall: float | None = None
    average_precision: float | None = None
    r2: float | None = None
    coverage_90: float | None = None
    below_90: float | None = None
    above_90: float | None = None
    tails: list[Tails] = []  # From the lowest predictions to the highest.
    calibration_error: float
    calibration: list[tuple[float, float]]  # (stated, observed)


class Fidelity(Record):
    """Mean KL in nats. `served` is by the model's predictor, and the rest by the evaluator."""

    served: float
    selected: float
    random: float
    fixed: float
    nothing: float

    def kept(self, divergence: float) -> float:
        """The share of what all the features tell that a prediction with this divergence has."""
        return max(0.0, 1 - divergence / max(self.nothing, 1e-9))


class FeatureSet(Record):
    features: list[str]
    share: float


class Finding(Record):
    code: str
    message: str


class RatedFinding(Finding):
    """One of training's findings."""

    seriousness: Seriousness

    @model_validator(mode="before")
    @classmethod
    def _rated(cls, fields: Any) -> Any:
        if not isinstance(fields, dict | Finding):
            return fields
        given = dict(fields)
        return {"seriousness": _USUAL.get(str(given.get("code")), "caution")} | given


class ClassAgreement(Record):
    label: str
    rows: int
    masked: float
    full: float


class Driver(Record):
    column: str
    share: float
    like_labels: bool


class TrueScores(Record):
    rows: int
    auroc: float | None = None
    accuracy: float | None = None
    guess_accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    average_precision: float | None = None
    r2: float | None = None


class ExplainedModel(Record):
    """The audit against a caller's own model."""

    asked: bool
    bundled: bool
    labels_only: bool
    agreement: list[ClassAgreement]
    rest_mean: float
    rest_90: float
    drivers: list[Driver]
    truth: TrueScores | None


class Withheld(Record):
    """What the features that are never shown do to held-out predictions."""

    selected: float
    effect: float
    moves: float
    changes_label: float | None


class Metrics(Record):
    """`full` scores the baseline, `masked` the predictor, and the other three the evaluator."""

    rows: int
    full: Scores
    masked: Scores
    evaluated: Scores
    fixed: Scores
    random: Scores
    fidelity: Fidelity
    divergence_90: float
    stability: float
    features_per_row: float
    words_per_row: float | None = None  # For text, whose selections are tallied by word.
    selection_sizes: list[float]  # Indexed by the size.
    selection_rates: dict[str, float]
    selection_rates_by_class: dict[str, dict[str, float]]  # By class, then by feature.
    common_sets: list[FeatureSet]
    findings: list[RatedFinding]  # The most serious first.
    effect_error: float | None = None  # Relative L1, against a far slower estimate.
    explained: ExplainedModel | None = None
    withheld: Withheld | None = None

    @property
    def weak(self) -> bool:
        return any(finding.code == "weak_model" for finding in self.findings)
