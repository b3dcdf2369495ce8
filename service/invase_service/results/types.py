"""The parts of an explanation. `Explainer`, `Client` and the OpenAPI document share these types."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from invase_service.bundle.manifest import Attribution, Label


def about(description: str) -> Any:
    return Field(description=description)


class _Warned:
    """Warnings and an id are no fields of a prediction, so they play no part in its equality."""

    __slots__ = ("_id", "_warnings")
    _id: str | int | None
    _warnings: list["Notice"]

    @property
    def warnings(self) -> list["Notice"]:
        """Those that `predict` gave. Inside an explanation, see the explanation's own."""
        return getattr(self, "_warnings", [])

    @property
    def id(self) -> str | int | None:
        """The instance's id, if `predict` was given `ids`."""
        return getattr(self, "_id", None)


@dataclass(slots=True)
class ClassPrediction(_Warned):
    """A prediction of a class."""

    label: Annotated[
        Label, about("The most probable class, or that which the model's cutoff gives.")
    ]
    probabilities: Annotated[dict[str, float], about("Each class's probability.")]


@dataclass(slots=True)
class ValuePrediction(_Warned):
    """A prediction of a number."""

    value: Annotated[float, about("The predicted value, in the target's units.")]
    std: Annotated[float, about("Its standard deviation, in the same units.")]
    interval: Annotated[
        list[float] | None,
        about(
            "[low, high], which holds the target nine times in ten. A supplied prediction, "
            "that of your own model, and that of an older bundle have none."
        ),
    ] = None


Prediction = ClassPrediction | ValuePrediction


@dataclass(slots=True)
class Notice:
    """A warning that comes with an explanation or a prediction."""

    feature: Annotated[str | None, about("The feature or key concerned, if there is one.")]
    code: Annotated[
        str,
        about("An open set. The head of /docs says what each means, under Warnings."),
    ]
    message: Annotated[str, about("The warning as a sentence.")]


@dataclass(slots=True)
class Reason:
    """One feature, and what it does to the prediction."""

    feature: Annotated[str, about("The feature's name, or the key of a group.")]
    effect: Annotated[float, about("Its Shapley value, in probability or the target's units.")]
    text: Annotated[str, about("The feature and its value, in words.")]
    value: Annotated[
        Label | None,
        about("The value as it was read: null if missing or for a group, and absent for a patch."),
    ] = None
    label: Annotated[str | None, about("What the model's wording calls it, if anything.")] = None
    members: Annotated[
        list[str] | None, about("For a group: its features, whose effects it sums.")
    ] = None
    raw_effect: Annotated[
        float | None, about("If `exact`: the library's own TreeSHAP value, in margin units.")
    ] = None
    code: Annotated[str | None, about("Its reason code, if the model's wording gives one.")] = None


@dataclass(slots=True)
class Reasons:
    """The steps from the average prediction to this one, in probability or the target's units."""

    toward: Annotated[
        Label | None, about("The class whose probability is meant; null for a number.")
    ]
    base: Annotated[float, about("The average prediction, from which the effects start.")]
    rest: Annotated[
        float, about("What is not listed, and must be added to make the full prediction.")
    ]
    items: Annotated[list[Reason], about("The reasons, largest effect first.")]
    withheld: Annotated[
        float | None,
        about(
            "If the model's wording never shows some features: their effects, which join the sum."
        ),
    ] = None
    attribution: Annotated[
        Attribution,
        about(
            "`selection`: effects on the masked prediction, of the selected features. "
            "`shap`: effects on the full prediction, of all features."
        ),
    ] = "selection"
    exact: Annotated[
        bool, about("Whether the effects come from the user model's own TreeSHAP.")
    ] = False
    raw_base: Annotated[float | None, about("If `exact`: the base in margin units.")] = None


def prediction_from_json(fields: dict[str, Any]) -> Prediction:
    if "label" in fields:
        return ClassPrediction(fields["label"], fields["probabilities"])
    return ValuePrediction(fields["value"], fields["std"], fields.get("interval"))


def predictions_from_json(predictions: list[Any], warnings: list[Any]) -> list[Prediction]:
    results = list(map(prediction_from_json, predictions))
    for result, fields, notices in zip(results, predictions, warnings, strict=True):
        result._warnings, result._id = warnings_from_json(notices), fields.get("id")
    return results


def warnings_from_json(warnings: list[dict[str, Any]]) -> list[Notice]:
    return [Notice(w["feature"], w["code"], w["message"]) for w in warnings]


def reasons_from_json(given: dict[str, Any]) -> Reasons:
    """Fields that a newer service has added are ignored."""
    items = [
        Reason(
            item["feature"],
            item["effect"],
            item["text"],
            item.get("value"),
            item.get("label"),
            item.get("members"),
            item.get("raw_effect"),
            item.get("code"),
        )
        for item in given["items"]
    ]
    return Reasons(
        given["toward"],
        given["base"],
        given["rest"],
        items,
        given.get("withheld"),
        given.get("attribution", "selection"),
        given.get("exact", False),
        given.get("raw_base"),
    )
