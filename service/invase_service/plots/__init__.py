"""Pictures of reasons, for explanations from `Explainer` or `Client`.

Each plot draws on `ax`, or else on a new pyplot figure, and returns the matplotlib axes.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from invase_service.errors import InvaseError, needs_extra
from invase_service.modalities.image.overlays import drawn_on
from invase_service.plots.reason_arrays import ReasonArrays, reasons_of
from invase_service.plots.shap_export import shap_explanation
from invase_service.plots.summaries import tally
from invase_service.results.explanation import Explanation, feature_noun
from invase_service.results.waterfall import measure, waterfall_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["effect_by_value", "frequency", "overlay", "to_shap", "waterfall"]


def waterfall(explanation: Explanation, *, most: int = 15, ax: "Axes | None" = None) -> "Axes":
    """One case, from the average prediction to its own. Reasons past `most` share one bar."""
    with needs_extra("plots"):
        from invase_service.plots import drawing
    reasons = reasons_of(explanation)
    way = waterfall_steps(reasons, _checked(most), feature_noun(explanation))
    ax = ax or drawing.new_axes(len(way))
    drawing.waterfall(ax, way, measure(reasons.toward))
    return ax


def frequency(
    explanations: Iterable[Explanation], *, most: int = 15, ax: "Axes | None" = None
) -> "Axes":
    """How often each of the `most` commonest reasons raises the prediction, and lowers it."""
    with needs_extra("plots"):
        from invase_service.plots import drawing
    cases = ReasonArrays(explanations)
    shares = tally(cases.titles, cases.effects, cases.selected)[: _checked(most)]
    if not shares:
        raise InvaseError("No feature is a reason in any of these explanations.")
    ax = ax or drawing.new_axes(len(shares))
    drawing.frequency(ax, shares, measure(cases.toward))
    return ax


def effect_by_value(
    explanations: Iterable[Explanation], feature: str, *, ax: "Axes | None" = None
) -> "Axes":
    """A dot for each case where `feature` is a reason, and the mean of similar values."""
    with needs_extra("plots"):
        from invase_service.plots import drawing
    cases = ReasonArrays(explanations)
    column = cases.column(feature)
    ax = ax or drawing.new_axes()
    drawing.dots(ax, column, measure(cases.toward))
    return ax


def overlay(explanation: Explanation, picture: Any, *, ax: "Axes | None" = None) -> "Axes":
    """An picture with its selected patches and their effects. Give it as it was explained."""
    with needs_extra("plots"):
        from invase_service.plots import drawing
    reasons = reasons_of(explanation)
    if explanation.boxes is None:
        raise InvaseError("This explanation is not of an picture. Draw it with waterfall.")
    drawn = drawn_on(picture, explanation.boxes, {r.feature: r.effect for r in reasons.items})
    ax = ax or drawing.new_axes()
    drawing.image(ax, np.asarray(drawn), measure(reasons.toward))
    return ax


def to_shap(explanations: Iterable[Explanation]) -> Any:
    """A `shap.Explanation`. Its last column holds `rest`, so that f(x) is the full prediction."""
    return shap_explanation(ReasonArrays(explanations))


def _checked(most: int) -> int:
    if most < 1:
        raise InvaseError("most must be at least 1.")
    return most
