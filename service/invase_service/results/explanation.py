"""One instance's explanation, as `Explainer`, `Client` and the OpenAPI document give it."""

from dataclasses import dataclass
from typing import Annotated, Any

from invase_service.results.notebook import explanation_html
from invase_service.results.types import (
    Notice,
    Prediction,
    Reasons,
    about,
    prediction_from_json,
    reasons_from_json,
    warnings_from_json,
)


@dataclass(slots=True)
class Explanation:
    """The features that decide one instance, and the prediction made from them alone."""

    selected_features: Annotated[list[str], about("The deciding features, most probable first.")]
    selection_probabilities: Annotated[
        dict[str, float],
        about(
            "Every feature's selection probability, in the model's order. It is empty if the "
            "request turned it off."
        ),
    ]
    masked_prediction: Annotated[Prediction, about("From the selected values alone.")]
    full_prediction: Annotated[Prediction, about("From all values.")]
    divergence: Annotated[
        float,
        about(
            "KL(full || masked) in nats: near 0 when the selection accounts for the full "
            "prediction. It does not say whether that prediction is right."
        ),
    ]
    warnings: Annotated[list[Notice], about("Reasons to treat this explanation with care.")]
    contributions: Annotated[
        dict[str, float] | None,
        about(
            "When asked for: how much the masked prediction (its class's probability, or its "
            "value) falls when each selected feature is hidden too."
        ),
    ] = None
    boxes: Annotated[
        dict[str, list[int]] | None,
        about("For images: [left, top, right, bottom] of each selected patch, upright pixels."),
    ] = None
    reasons: Annotated[Reasons | None, about("When asked for: signed effects, in words.")] = None
    spans: Annotated[
        dict[str, list[int]] | None,
        about("For text: [start, end] of each selected word, in code points of the text as sent."),
    ] = None
    id: Annotated[str | int | None, about("The instance's id, if the request gave `ids`.")] = None

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        shown = self.full_prediction, self.selected_features, self.reasons, self.warnings
        return explanation_html(*shown, feature_noun(self))


def explanation_from_json(fields: dict[str, Any]) -> Explanation:
    return Explanation(
        fields["selected_features"],
        fields["selection_probabilities"],
        prediction_from_json(fields["masked_prediction"]),
        prediction_from_json(fields["full_prediction"]),
        fields["divergence"],
        warnings_from_json(fields["warnings"]),
        fields.get("contributions"),
        fields.get("boxes"),
        reasons_from_json(fields["reasons"]) if fields.get("reasons") else None,
        fields.get("spans"),
        fields.get("id"),
    )


def feature_noun(explanation: Explanation) -> str:
    """What to call its features."""
    if explanation.boxes is not None:
        return "patches"
    return "features" if explanation.spans is None else "words"
