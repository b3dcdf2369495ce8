"""The bodies of the service's own routes. Their docstrings are the text of /docs."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
)

from invase_service.bundle.manifest import Attribution, Label
from invase_service.counterfactuals.request import MAX_CHANGES, MAX_COUNT
from invase_service.engine.options import Direction, Options
from invase_service.results.counterfactuals import Counterfactuals
from invase_service.results.explanation import Explanation
from invase_service.results.types import Notice, Prediction

# The encoder checks instances against the model, so pydantic need not walk them.
Instance = Annotated[Any, WithJsonSchema({"type": "object", "additionalProperties": True})]
Id = Annotated[Any, WithJsonSchema({"type": ["string", "integer"]})]
_NUMBER = {"type": "number"}
SuppliedPrediction = Annotated[
    Any,
    WithJsonSchema(
        {
            "anyOf": [
                _NUMBER,
                {"type": "object", "additionalProperties": _NUMBER},
                {"type": "array", "items": _NUMBER},
            ]
        }
    ),
]
Version = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int and value < 2**63 else value),
    WithJsonSchema({"type": ["string", "integer"]}),
]


def _one_error(message: str) -> Callable[[Any, Callable[[Any], Any]], Any]:
    """Reports one error for a field, instead of one for each type in its union."""

    def validated(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(message) from None

    return validated


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class ResponseSchema(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class ExplainOptions(Strict):
    threshold: float = Field(0.5, ge=0, le=1)
    """Features whose selection probability exceeds this are selected."""
    max_features: int | None = Field(None, ge=0)
    """Cut each selection to the features whose hiding would move the prediction most."""
    contributions: bool = False
    """Add how much the masked prediction drops when each selected feature is hidden too."""
    reasons: Annotated[
        Annotated[int, Field(ge=0)] | bool,
        WrapValidator(_one_error("must be true, false or a count")),
    ] = False
    """Add signed effects, largest first, each with its feature's value in words. A number
    keeps that many, and adds the others to `rest`."""
    direction: Direction | None = None
    """Keep only the reasons that move the prediction toward the class `toward`, or only those that
    move it away. The others are added to `rest`."""
    toward: Annotated[Label | None, WrapValidator(_one_error("must be one of the classes"))] = None
    """The class whose probability the reasons are about. The default is the model's positive
    class if it has one, and else each instance's full label."""
    until_agreed: bool | None = None
    """Add hidden features until the masked and full predictions agree. By default it is on for
    reasons that describe the selection."""
    attribution: Attribution | None = None
    """What reasons describe. `selection`: the selected features' effects on the masked prediction.
    `shap`: every feature's effect on the full prediction. The default is the model's own."""
    selection_probabilities: bool = True
    """Send every feature's selection probability. Without them, a wide model's response is far
    smaller."""

    @property
    def options(self) -> Options:
        return Options(
            self.threshold,
            self.max_features,
            self.contributions,
            self.reasons,
            self.toward,
            self.until_agreed,
            self.selection_probabilities,
            self.attribution,
            self.direction,
        )


class WithIds(Strict):
    ids: list[Id] | None = None
    """A string or an integer for each instance. It is returned as `id` in the instance's result,
    and written to the decision log."""


class ModelRequest(WithIds):
    model: str | None = None
    """The model's name. It may be left out if the service has a default."""
    version: Version | None = None
    """The version to use. The default is the promoted one, or else the highest."""
    instances: list[Instance] = Field(min_length=1)
    """Objects with every feature under its name, and null for a missing value.
    For an image model, `{"image": "<base64>"}`. For a text model, its one column and the text."""


class WithPredictions(Strict):
    predictions: list[SuppliedPrediction] | None = None
    """For a table model, the user model's prediction for each instance, which replaces the full
    one: the positive class's probability, the value, or an object of class probabilities."""


class ExplainRequest(WithPredictions, ExplainOptions, ModelRequest):
    """Instances to explain."""


class PredictRequest(ModelRequest):
    """Instances to predict."""

    keep: Annotated[list[str], Field(max_length=5000, fail_fast=True)] | None = None
    """Predict from just these features; `[]` hides all. Without it: the full prediction."""


_BOUNDS = {"type": "object", "additionalProperties": {"type": ["number", "string"]}}
_LABEL = {"type": ["string", "number", "boolean"]}


class CounterfactualsRequest(ModelRequest):
    """Instances to find counterfactuals for, with a model of tables."""

    goal: Annotated[Any, WithJsonSchema({"anyOf": [_LABEL, _BOUNDS]})]
    """A class or, for a number, `{"at_least": x}` or `{"at_most": x}`."""
    constraints: dict[str, Any] | None = None
    """By feature: `"fixed"`, `"up"`, `"down"`, `"any"`, `{"min": a, "max": b}`, or a list of
    allowed categories. They can only narrow what the model's wording allows."""
    max_changes: int = Field(3, ge=1, le=MAX_CHANGES)
    """The most features that one option changes."""
    count: int = Field(1, ge=1, le=MAX_COUNT)
    """The most options for one instance."""


class ModelResponse(ResponseSchema):
    model: str
    """The model that served the request."""
    version: str
    """Its version."""


class ExplainReply(ModelResponse):
    """One explanation for each instance."""

    explanations: list[Explanation]
    """In the order of the instances."""


class CounterfactualsResponse(ModelResponse):
    """One result for each instance."""

    counterfactuals: list[Counterfactuals]
    """In the order of the instances."""


class PredictReply(ModelResponse):
    """One prediction for each instance."""

    predictions: list[Prediction]
    """In the order of the instances. Each also has an `id` if the request gave `ids`."""
    warnings: list[list[Notice]]
    """Each instance's warnings."""


class Health(ResponseSchema):
    """The response to a health check."""

    status: str
    """`ok`."""


class FieldError(ResponseSchema):
    """One thing wrong with a request."""

    pointer: str
    """Where, as a JSON Pointer such as `/instances/3/age`."""
    detail: str
    """What is wrong."""


class Problem(ResponseSchema):
    """An RFC 9457 problem detail."""

    type: str
    """Always `about:blank`: the status says what kind of error it is."""
    title: str
    """The status in words."""
    status: int
    """The HTTP status."""
    detail: str
    """The cause, and the remedy."""
    errors: list[FieldError] = []
    """For bad input, the first twenty errors."""
