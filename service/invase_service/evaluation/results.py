"""The results of `invase audit`. `--json` prints them, apart from the excluded fields."""

from pydantic import Field

from invase_service.bundle.audit_records import FeatureSet, Finding, Record, Scores
from invase_service.bundle.manifest import Label

# The findings that make the command exit with 3.
ALARMS = {"scores_fell", "worse_version", "new_labels", "drift", "reasons_shifted"}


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


class GroupAudit(Record):
    """The rows with one value of the `--by` column, which is None where they have none."""

    value: str | None
    rows: int
    scores: Scores | None
    decision_rates: dict[str, float] | None
    mean_prediction: float | None
    reasons: dict[str, float]
    """The most frequent reasons, each with its share of the group's rows."""


class Against(Record):
    """Another version, on the same rows."""

    version: str
    scores: Scores | None
    labels_changed: float | None
    mean_difference: float
    selections_changed: float
    selection_rates: dict[str, float]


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
    by: str | None
    groups: list[GroupAudit] | None
    against: Against | None
