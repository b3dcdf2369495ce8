"""The bodies of the service's own routes. Their docstrings are the text of /docs."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from invase_service.bundle.audit import Metrics, Record
from invase_service.bundle.manifest import CurvePoint, Target, TrainedWith
from invase_service.core.engine import Options
from invase_service.core.results import Explanation, Notice, Prediction

# The encoder checks instances against the model, so pydantic need not walk them.
Instance = Annotated[Any, WithJsonSchema({"type": "object", "additionalProperties": True})]
Version = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int and value < 2**63 else value),
    WithJsonSchema({"type": ["string", "integer"]}),
]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class Choices(Strict):
    threshold: float = Field(0.5, ge=0, le=1)
    """Features whose selection probability exceeds this are selected."""
    max_features: int | None = Field(None, ge=0)
    """Cut each selection to the features whose hiding would move the prediction most."""
    contributions: bool = False
    """Add how much the masked prediction falls when each selected feature is hidden too."""

    @property
    def options(self) -> Options:
        return Options(self.threshold, self.max_features, self.contributions)


class ModelRequest(Strict):
    model: str | None = None
    """The model's name. It may be left out if the service has a default."""
    version: Version | None = None
    """The version to use. The default is the highest that loads."""
    instances: list[Instance] = Field(min_length=1)
    """Objects with every feature under its name, and null for a missing value.
    For an image model, `{"image": "<base64>"}`."""


class ExplainRequest(Choices, ModelRequest):
    """Instances to explain."""


class PredictRequest(ModelRequest):
    """Instances to predict."""

    keep: Annotated[list[str], Field(max_length=5000, fail_fast=True)] | None = None
    """Predict from just these features; `[]` hides all. Without it: the full prediction."""


class Reply(Record):
    model: str
    """The model that answered."""
    version: str
    """Its version."""


class ExplainReply(Reply):
    """One explanation for each instance."""

    explanations: list[Explanation]
    """In the order of the instances."""


class PredictReply(Reply):
    """One prediction for each instance."""

    predictions: list[Prediction]
    """In the order of the instances."""
    warnings: list[list[Notice]]
    """Each instance's warnings."""


class FeatureInfo(Record):
    """One of the user's columns, or one patch of a picture."""

    name: str
    """The key of this feature in instances and explanations."""
    kind: Literal["number", "date", "category", "boolean", "patch"]
    """What values it takes."""
    categories: list[str] | None = None
    """The categories seen in training, commonest first."""
    range: tuple[float, float] | None = None
    """The least and greatest value seen in training; for a date, in Unix seconds."""
    has_missing: bool = False
    """Whether training saw it missing."""


class ModelEntry(Record):
    """A model that is being served."""

    name: str
    """What requests call it."""
    version: str
    """The version described: the default, unless another was asked for."""
    input: str
    """`table` or `image`."""
    target: Target
    """What it predicts."""


class ModelList(Record):
    """The models that are being served."""

    models: list[ModelEntry]
    """In order of name."""
    default_model: str | None
    """The model of requests that name none."""


class VersionEntry(Record):
    """A version that requests can ask for."""

    version: str
    """Its number."""
    digest: str
    """The SHA-256 of its manifest, which holds that of every other file."""


class ModelDetails(ModelEntry):
    """All that a caller may want to know of a model."""

    features: list[FeatureInfo]
    """In the model's order."""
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


class Health(Record):
    """A probe's answer."""

    status: str
    """`ok`."""


class FieldError(Record):
    """One thing wrong with a request."""

    pointer: str
    """Where, as a JSON Pointer such as `/instances/3/age`."""
    detail: str
    """What."""


class Problem(Record):
    """An RFC 9457 problem detail."""

    type: str
    """Always `about:blank`: the status says what kind of problem it is."""
    title: str
    """The status in words."""
    status: int
    """The HTTP status."""
    detail: str
    """The cause, and the remedy."""
    errors: list[FieldError] = []
    """For bad input, the first twenty faults."""
