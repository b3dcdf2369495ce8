"""What an explanation holds. `Explainer`, `Client` and the OpenAPI document share these types."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from invase_service.bundle.manifest import Label


def _about(description: str) -> Any:
    return Field(description=description)


@dataclass(slots=True)
class ClassPrediction:
    """A prediction of a class."""

    label: Annotated[Label, _about("The most probable class, in the target's own type.")]
    probabilities: Annotated[dict[str, float], _about("Each class's probability.")]


@dataclass(slots=True)
class ValuePrediction:
    """A prediction of a number."""

    value: Annotated[float, _about("The predicted value, in the target's units.")]
    std: Annotated[float, _about("Its standard deviation, in the same units.")]


Prediction = ClassPrediction | ValuePrediction


@dataclass(slots=True)
class Notice:
    """A warning that comes with an answer."""

    feature: Annotated[str | None, _about("The feature or key concerned, if there is one.")]
    code: Annotated[
        str,
        _about(
            "An open set: unknown_key, unseen_category, unexpected_missing, out_of_range, "
            "empty_selection, weak_model, untrained_mask."
        ),
    ]
    message: Annotated[str, _about("The warning in plain words.")]


@dataclass(slots=True)
class Explanation:
    """The features that decide one instance, and the prediction made from them alone."""

    selected_features: Annotated[list[str], _about("The deciding features, most probable first.")]
    selection_probabilities: Annotated[
        dict[str, float], _about("Every feature's selection probability, in the model's order.")
    ]
    masked_prediction: Annotated[Prediction, _about("From the selected values alone.")]
    full_prediction: Annotated[Prediction, _about("From all values.")]
    divergence: Annotated[
        float,
        _about(
            "KL(full || masked) in nats: near 0 when the selection accounts for the full "
            "prediction. It does not say whether that prediction is right."
        ),
    ]
    warnings: Annotated[list[Notice], _about("Reasons to take this answer with care.")]
    contributions: Annotated[
        dict[str, float] | None,
        _about(
            "When asked for: how much the masked prediction (its class's probability, or its "
            "value) falls when each selected feature is hidden too."
        ),
    ] = None
    boxes: Annotated[
        dict[str, list[int]] | None,
        _about("For pictures: [left, top, right, bottom] of each selected patch, upright pixels."),
    ] = None


def prediction_from_json(fields: dict[str, Any]) -> Prediction:
    if "label" in fields:
        return ClassPrediction(fields["label"], fields["probabilities"])
    return ValuePrediction(fields["value"], fields["std"])


def explanation_from_json(fields: dict[str, Any]) -> Explanation:
    return Explanation(
        fields["selected_features"],
        fields["selection_probabilities"],
        prediction_from_json(fields["masked_prediction"]),
        prediction_from_json(fields["full_prediction"]),
        fields["divergence"],
        [Notice(w["feature"], w["code"], w["message"]) for w in fields["warnings"]],
        fields.get("contributions"),
        fields.get("boxes"),
    )
