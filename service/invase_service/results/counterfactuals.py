"""One instance's counterfactuals, as `Explainer`, `Client` and the OpenAPI document give them."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from invase_service.bundle.manifest import Label
from invase_service.results.types import (
    Notice,
    Prediction,
    about,
    prediction_from_json,
    warnings_from_json,
)


@dataclass(slots=True)
class Change:
    """A new value for one feature."""

    feature: Annotated[str, about("The feature's name.")]
    from_: Annotated[
        Label | None, Field(alias="from", description="Its value now, as it was read.")
    ]
    to: Annotated[Label, about("Its new value, as a request would give it.")]
    text: Annotated[str, about("The change in words.")]


@dataclass(slots=True)
class Counterfactual:
    """Changes that together reach the goal. None of them can be left out."""

    changes: Annotated[list[Change], about("In the order of the model's features.")]
    prediction: Annotated[Prediction, about("The full prediction of the changed instance.")]


@dataclass(slots=True)
class Counterfactuals:
    """The ways that were found for one instance to reach the goal."""

    prediction: Annotated[Prediction, about("The full prediction of the instance as it is.")]
    options: Annotated[
        list[Counterfactual],
        about("Fewest changes first. Empty with the warning `goal_met` or `no_counterfactual`."),
    ]
    warnings: Annotated[list[Notice], about("Reasons to treat this result with care.")]
    id: Annotated[str | int | None, about("The instance's id, if the request gave `ids`.")] = None


def counterfactuals_from_json(fields: dict[str, Any]) -> Counterfactuals:
    options = [
        Counterfactual(
            [Change(c["feature"], c["from"], c["to"], c["text"]) for c in option["changes"]],
            prediction_from_json(option["prediction"]),
        )
        for option in fields["options"]
    ]
    prediction = prediction_from_json(fields["prediction"])
    warnings = warnings_from_json(fields["warnings"])
    return Counterfactuals(prediction, options, warnings, fields.get("id"))
