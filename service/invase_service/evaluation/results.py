"""The results of `invase audit`. `--json` prints them, apart from the excluded fields."""

from pydantic import Field

from invase_service.bundle.audit_records import FeatureSet, Finding, Record, Scores
from invase_service.bundle.manifest import Attribution, Label
from invase_service.engine.agreement import Check

# The findings that make the command exit with 3.
ALARMS = {"scores_fell", "worse_version", "new_labels", "drift", "reasons_shifted", "model_changed"}


class FileMetrics(Record):
    """The manifest's metrics that need no evaluator. `rows` counts the labelled rows."""

    rows: int
    full: Scores
    masked: Scores
    fidelity: dict[str, float]
    divergence_90: float
    features_per_row: float
    selection_sizes: list[float]
    selection_rates: dict[str, float]
    selection_rates_by_class: dict[str, dict[str, float]]
    common_sets: list[FeatureSet]


class Drift(Record):
    """A distribution in the audited data, compared with training."""

    score: float
    """The population stability index."""
    drifted: bool
    bins: list[tuple[str, float, float]] = Field(exclude=True)
    """Each bin's name, its share in training, and its share now."""

    @property
    def change(self) -> str:
        """The bin that gained most, in words."""
        name, before, now = max(self.bins, key=lambda item: item[2] - item[1])
        return f"{name} in {now:.0%} of rows, up from {before:.0%}"


class Importance(Record):
    """The effects of a feature, or of a group of features, averaged over rows."""

    label: str | None
    """What the model's wording calls it."""
    mean_abs_effect: float
    mean_effect: float


class Segment(Record):
    """The rows that meet a description, and have similar effects."""

    description: str
    rows: int
    share: float
    mean_prediction: float
    """The full prediction: a value, or the probability of the class `toward`."""
    decision_rate: float | None
    """The share of its rows that are predicted as the class `toward`."""
    effects: dict[str, Importance]
    """Its largest reasons, by the size of their mean effect."""
    members: list[int] = Field(exclude=True)
    """The indices of its rows, of those that were sampled."""


class GroupAudit(Record):
    """The rows with one value of the `--by` column, which is None where they have none."""

    value: str | None
    rows: int
    scores: Scores | None
    decision_rates: dict[str, float] | None
    mean_prediction: float | None
    reasons: dict[str, float]
    """The most frequent reasons, each with its share of the group's rows."""
    effects: dict[str, Importance] | None
    """The largest reasons, by the size of their mean effect."""


class Against(Record):
    """Another version, on the same rows."""

    version: str
    scores: Scores | None
    labels_changed: float | None
    mean_difference: float
    selections_changed: float
    selection_rates: dict[str, float]


class PredictionCheck(Record):
    """The rows whose supplied prediction fails one check."""

    rows: int
    share: float
    audited_share: float
    limit: float
    """The largest share that an unchanged model is taken to give."""
    changed: bool
    """Whether `share` is significantly over `limit`."""


class PredictionComparison(Record):
    """Supplied predictions, against the bundle's full predictions."""

    mean_difference: float
    checks: dict[Check, PredictionCheck]
    """Empty if the bundle has no level to compare with."""


class FileAudit(Record):
    model: str
    version: str
    rows: int
    alarm: bool
    findings: list[Finding]
    notes: list[str]
    """What was assumed or skipped in reading the file."""
    metrics: FileMetrics | None
    drift: dict[str, Drift]
    selection_rates: dict[str, float]
    reason_drift: dict[str, Drift]
    toward: Label | None
    """The class that reasons raise or lower."""
    attribution: Attribution | None
    """What the effects in `importance`, `segments` and `groups` are."""
    importance: dict[str, Importance] | None
    segments: list[Segment] | None
    sampled_rows: int | None
    """How many rows the segments were estimated from, if not from all."""
    by: str | None
    groups: list[GroupAudit] | None
    against: Against | None
    predictions: PredictionComparison | None
