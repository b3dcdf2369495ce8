"""What an explanation holds. `Explainer`, `Client` and the OpenAPI document share these types."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from invase_service.bundle.manifest import Label
from invase_service.core import notebook


def _about(description: str) -> Any:
    return Field(description=description)


class _Warned:
    """Warnings are no field of a prediction, so they play no part in its equality or its JSON."""

    __slots__ = ("_warnings",)
    _warnings: list["Notice"]

    @property
    def warnings(self) -> list["Notice"]:
        """Those that `predict` gave. Inside an explanation, see the explanation's own."""
        return getattr(self, "_warnings", [])


@dataclass(slots=True)
class ClassPrediction(_Warned):
    """A prediction of a class."""

    label: Annotated[
        Label, _about("The most probable class, or that which the model's cutoff gives.")
    ]
    probabilities: Annotated[dict[str, float], _about("Each class's probability.")]


@dataclass(slots=True)
class ValuePrediction(_Warned):
    """A prediction of a number."""

    value: Annotated[float, _about("The predicted value, in the target's units.")]
    std: Annotated[float, _about("Its standard deviation, in the same units.")]
    interval: Annotated[
        list[float] | None,
        _about(
            "[low, high], which holds the target nine times in ten. A prediction that you sent, "
            "that of your own model, and that of an older bundle have none."
        ),
    ] = None


Prediction = ClassPrediction | ValuePrediction


@dataclass(slots=True)
class Notice:
    """A warning that comes with an answer."""

    feature: Annotated[str | None, _about("The feature or key concerned, if there is one.")]
    code: Annotated[
        str,
        _about("An open set. The head of /docs says what each means, under Warnings."),
    ]
    message: Annotated[str, _about("The warning in plain words.")]


@dataclass(slots=True)
class Reason:
    """One selected feature, and what it does to the prediction."""

    feature: Annotated[str, _about("The feature's name, or the key of a group.")]
    effect: Annotated[
        float, _about("Its Shapley value within the selection, against the average case.")
    ]
    text: Annotated[str, _about("The feature and its value, in words.")]
    value: Annotated[
        Label | None,
        _about("The value as it was read: null if missing or for a group, and absent for a patch."),
    ] = None
    label: Annotated[str | None, _about("What the model's wording calls it, if anything.")] = None
    members: Annotated[
        list[str] | None, _about("For a group: its selected features, whose effects it sums.")
    ] = None


@dataclass(slots=True)
class Reasons:
    """The way from the average prediction to this one, in probability or the target's units."""

    toward: Annotated[
        Label | None, _about("The class whose probability is meant; null for a number.")
    ]
    base: Annotated[
        float, _about("The average prediction. With the effects, it is the masked one.")
    ]
    rest: Annotated[float, _about("What the hidden features add, to make the full prediction.")]
    items: Annotated[list[Reason], _about("One for each selected feature, largest effect first.")]
    withheld: Annotated[
        float | None,
        _about(
            "If the model's wording never shows some features: their effects, which join the sum."
        ),
    ] = None


@dataclass(slots=True)
class Explanation:
    """The features that decide one instance, and the prediction made from them alone."""

    selected_features: Annotated[list[str], _about("The deciding features, most probable first.")]
    selection_probabilities: Annotated[
        dict[str, float],
        _about(
            "Every feature's selection probability, in the model's order. It is empty if the "
            "request turned it off."
        ),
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
    reasons: Annotated[
        Reasons | None, _about("When asked for: each selected feature's signed effect, in words.")
    ] = None
    spans: Annotated[
        dict[str, list[int]] | None,
        _about("For text: [start, end] of each selected word, in code points of the text as sent."),
    ] = None

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        full = self.full_prediction
        if isinstance(full, ClassPrediction):
            headline = notebook.class_headline(full.label, full.probabilities)
        else:
            headline = notebook.value_headline(full.value, full.std, full.interval)
        return notebook.explanation_html(self, headline)


def prediction_from_json(fields: dict[str, Any]) -> Prediction:
    if "label" in fields:
        return ClassPrediction(fields["label"], fields["probabilities"])
    return ValuePrediction(fields["value"], fields["std"], fields.get("interval"))


def predictions_from_json(predictions: list[Any], warnings: list[Any]) -> list[Prediction]:
    results = list(map(prediction_from_json, predictions))
    for result, notices in zip(results, warnings, strict=True):
        result._warnings = _notices(notices)
    return results


def _notices(warnings: list[dict[str, Any]]) -> list[Notice]:
    return [Notice(w["feature"], w["code"], w["message"]) for w in warnings]


def explanation_from_json(fields: dict[str, Any]) -> Explanation:
    return Explanation(
        fields["selected_features"],
        fields["selection_probabilities"],
        prediction_from_json(fields["masked_prediction"]),
        prediction_from_json(fields["full_prediction"]),
        fields["divergence"],
        _notices(fields["warnings"]),
        fields.get("contributions"),
        fields.get("boxes"),
        _reasons_from_json(fields["reasons"]) if fields.get("reasons") else None,
        fields.get("spans"),
    )


def _reasons_from_json(fields: dict[str, Any]) -> Reasons:
    items = [
        Reason(
            i["feature"], i["effect"], i["text"], i.get("value"), i.get("label"), i.get("members")
        )
        for i in fields["items"]
    ]
    return Reasons(fields["toward"], fields["base"], fields["rest"], items, fields.get("withheld"))
