"""Everything about a model but its weights, as it is held in memory whatever its format on disk."""

from typing import Any, Literal

from pydantic import Field

from invase_service.bundle.audit_records import Metrics, Record
from invase_service.errors import printable

# Names and categories are cut to this many characters in a sentence.
MAX_SENTENCE_PART = 120
Label = bool | int | float | str
Attribution = Literal["selection", "shap"]
Change = Literal["fixed", "up", "down", "any"]
Method = Literal["staged", "joint", "l2x"]


class Spelling(Record):
    """How the training file wrote a column's values. Text in a request is read the same way."""

    decimal: Literal[".", ","] | None = "."
    thousands: bool | None = None
    """With a decimal comma, whether points stood between thousands. Older bundles do not say."""
    day_first: bool | None = None
    unit: str = ""
    fractions: bool = False
    """With the unit %, whether 12% is 0.12. In older bundles it is 12."""
    missing: list[str] = []
    case_sensitive: bool = False
    postcodes: bool = False
    """Whether these numbers are postcodes as people typed them, so that no text is rejected."""


class Histogram(Record):
    """How a feature's training rows fell over a few bins."""

    edges: list[float] = []
    """The greatest value in each bin but the last."""
    categories: list[str] = []
    """Those that have a bin of their own. The others share the last."""
    counts: list[int] = []
    """Of missing values, of unseen ones, and then of each bin."""


class NgramEmbedding(Record):
    """How a text's pieces give its coordinates."""

    table: str
    """Each bucket's weight and then its coordinates, as float16 in base64."""
    edges: list[list[float]]
    """For each coordinate, where its bins meet."""
    is_open: bool = False
    """Whether training often met a text that was like no common one."""


class Special(Record):
    """A value that is a code for a state, and not a quantity."""

    value: float | str
    """A category, or a number in the units of `range`."""
    text: str
    """What it stands for."""


class Feature(Record):
    """A column of a table, a patch of an image, or the text whose words are selected."""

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
    if_missing: float | str | None = None
    """What the networks get for a missing value: a category, or a number in the units of `range`.
    With None, they get the code for a missing value."""
    if_unseen: str | None = None
    """The category that the networks get for an unseen one. With None, they get its own code."""
    example: Label | None = None
    """A typical value: the median or commonest category, within the commonest class."""
    edges: list[float] = []
    """Where the bins of a number or a date meet."""
    spelling: Spelling = Spelling()
    percentiles: list[float] = []
    """The value in the middle of each hundredth of the training rows that have one."""
    matters: bool = True
    """If not, the full prediction never reacts to it, and it is never selected."""
    rhythms: list[Literal["hour", "weekday", "month"]] | None = None
    """The parts of a date that the networks also see. None where a date is read as a number is."""
    pulls: dict[str, list[float]] = {}
    """For a date's bins, as `time`, and each rhythm: how far each value moves the prediction."""
    pieces: NgramEmbedding | None = None
    histogram: Histogram | None = None
    label: str | None = None
    """What the model's wording calls it."""
    code: str | None = None
    """Its reason code."""
    raises: str | None = None
    """Its sentence when it raises the positive class's probability, or the value."""
    lowers: str | None = None
    """Its sentence when it lowers that."""
    change: Change | None = None
    """How a counterfactual may change it, if the wording says."""
    shown: bool = True
    """If not, it may be selected, but is never a reason."""
    special: list[Special] = []
    """The values that the wording gives a meaning. `range` leaves them out."""

    @property
    def title(self) -> str:
        return self.label or self.name

    def sentence_for(self, special: Special) -> str:
        return f"{printable(self.title, MAX_SENTENCE_PART)}: {special.text}"


class FeatureGroup(Record):
    """Features that make one reason together."""

    label: str
    """The reason's text."""
    features: list[str]
    """Its members."""
    raises: str | None = None
    """Its sentence when it raises the positive class's probability, or the value."""
    lowers: str | None = None
    """Its sentence when it lowers that."""


class LabelColumn(Record):
    """The training table's column of true labels or values."""

    name: str
    spelling: Spelling = Spelling()
    classes: list[Label | None] = []
    """Its label for each of the model's classes, or None where it held none."""


class Target(Record):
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
    range: tuple[float, float] | None = None
    """For regression, the least and greatest value seen in training."""
    whole: bool = False
    """For regression, whether every value seen in training was a whole number."""
    positive: Label | None = None
    """Of two classes, the one whose probability decides the label, if training named one."""
    cutoff: float = 0.5
    """The label is the positive class from this probability on."""
    imitates_model: bool = False
    """Whether it learnt from another model's predictions, and so explains that model."""
    labels: LabelColumn | None = None
    fractions: bool = False
    """For regression, whether it learnt from percentages, with 12% as 0.12."""


class Calibration(Record):
    """Where the bounds of a number's 90% interval lie. All of it is in the networks' units."""

    power: float
    """A prediction's width is its standard deviation to this power."""
    knots: list[float] = Field(min_length=1)
    """Predicted values, in rising order. Between two of them, the distances are interpolated."""
    below: list[float]
    """At each knot, how many widths the low bound lies under the prediction."""
    above: list[float]
    """At each knot, how many widths the high bound lies over it."""


class Split(Record):
    """How a table's rows were shared between training and the audit. By default, at random."""

    time: str | None = None
    """The column by which the audit's rows are the latest."""
    group: str | None = None
    """The column whose values each lie on one side."""
    weight: str | None = None
    """The column that says how much each row counts."""
    test: bool = False
    """Whether the audit's rows came from a table of their own."""
    copies: int = 0
    """How many rows repeat another, and were kept on its side."""
    common: int = 0
    """How many rows have values so common that they were not treated as duplicates."""
    unused: int = 0
    """How many rows were used on neither side, to keep the two apart."""


class TrainedWith(Record):
    """The settings of the training run."""

    method: Method
    """How the networks were trained."""
    penalty: float
    """The penalty for each selected feature, in nats."""
    max_features: int | None
    """The most features that an explanation may hold, if there is a limit."""
    seed: int
    """The random seed."""
    rows: int
    """How many rows it was fitted and validated on."""
    split: Split | None = None
    """Absent for images, and from bundles that are older than this field."""
    config: dict[str, Any] | None = None
    """The hyperparameters of a table's staged method. They are a record: serving reads none."""


class InputSource(Record):
    """A file, a folder or a table in memory that training was given."""

    name: str | None
    """Without its folder. What was given in memory has none."""
    sha256: str | None
    """None for a pipe, which can be read only once, and for an estimator in memory."""


class ModelSource(InputSource):
    """The user model that training was given."""

    uri: str | None = None
    """For an MLflow model, its URI as it was given."""
    version: str | None = None
    """Its version in the MLflow registry."""
    run: str | None = None
    """The id of the MLflow run that logged it."""


class Provenance(Record):
    """What made the version."""

    data: InputSource
    test: InputSource | None = None
    model: ModelSource | None = None
    wording: InputSource | None = None
    model_categories: InputSource | None = None
    options: dict[str, Any]
    """Every other option that shapes the result, defaults included."""


class PretrainedWeights(Record):
    """The backbone whose weights the bundle copies."""

    name: str
    """Its name on Hugging Face, or its folder's name without the path."""
    revision: str | None = None
    """Its commit on Hugging Face."""
    sha256: str | None = None
    """For a folder, the hash of its JSON and safetensors files."""
    license: str | None = None
    """The identifier that its model card gives, such as `apache-2.0`."""


class Reworded(Record):
    """The version whose networks this one has, and the file that gave it new words."""

    version: str
    digest: str
    wording: InputSource


class CurvePoint(Record):
    """One penalty that was tried, scored on rows that its selector was not fitted on."""

    penalty: float
    """Nats per selected feature."""
    features_per_row: float
    """The mean size of a selection."""
    divergence: float
    """The mean KL from the full to the masked prediction."""


class Input(Record):
    """What the model takes."""

    kind: str
    """The name of one of the kinds of input, such as `table`."""
    layout: dict[str, Any] = {}
    """Whatever else that kind needs to know. Only the kind itself reads it."""


class Abilities(Record):
    """What the networks can do. The engine asks this, and never how they were trained."""

    any_threshold: bool = True
    """If not, the selector gives exactly its chosen features a probability over a half."""
    in_steps: bool = False
    """If so, the selector takes features in order of probability, each step seeing only those
    before it, and is told the threshold at which to stop."""
    any_mask: bool = True
    """If not, the predictor knows only the masks that its own selector makes."""
    shap: Literal["exact", "estimated"] | None = None
    """Whether its SHAP values come from the user model's library, from a network, or not at all."""
    reasons: bool = True
    """If so, the model also owns up to a masked label that is not the full one, and its masked
    prediction is the average one with nothing shown, and the full one with everything."""


class ReasonCounts(Record):
    """For each feature, in how many held-out rows it raised, and lowered, the prediction."""

    toward: Label | None
    rows: int
    raises: list[int]
    lowers: list[int]


class Manifest(Record):
    input: Input
    abilities: Abilities
    features: list[Feature] = Field(min_length=1)
    groups: dict[str, FeatureGroup] = {}
    unseen_pairs: list[tuple[int, int, int, int]] = []
    """Categories that never occurred together: a feature's index and a code, twice."""
    left_out: dict[str, str] = {}
    """Columns that requests may hold and that are ignored, each with its reason."""
    target: Target
    settings: TrainedWith
    base: list[float] = []
    """Where effects start from: each class's probability, or one standardised value."""
    attribution: Attribution = "selection"
    """What reasons describe, unless a request says otherwise."""
    shap_base: list[float] = []
    """Where estimated SHAP values start from: the full model's mean, in the form of `base`."""
    intervals: dict[str, Calibration] = {}
    """For the `masked` and the `full` prediction of a number, where they have an interval."""
    curve: list[CurvePoint] = []
    metrics: Metrics | None = None
    """None only while training, before the audit."""
    reason_counts: ReasonCounts | None = None
    provenance: Provenance | None = None
    reworded: Reworded | None = None
    pretrained: PretrainedWeights | None = None
    libraries: dict[str, str] = {}
    files: dict[str, str] = {}
    """The SHA-256 of every other file in the bundle."""

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]


def label_text(label: Label) -> str:
    """A label as a key of `probabilities`."""
    return str(label).lower() if isinstance(label, bool) else str(label)
