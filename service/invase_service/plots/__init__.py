"""Plots of reasons, for explanations from `Explainer` or `Client`.

Each plot draws on `ax`, or else on a new pyplot figure, and returns the matplotlib axes.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from invase_service.errors import InvaseError, needs_extra
from invase_service.modalities.image.overlays import drawn_on
from invase_service.plots.reason_arrays import ReasonArrays, reasons_of
from invase_service.plots.shap_export import shap_explanation
from invase_service.plots.summaries import mean_sizes, tally
from invase_service.results.explanation import Explanation, feature_noun
from invase_service.results.waterfall import measure, waterfall_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["effect_by_value", "frequency", "importance", "overlay", "to_shap", "waterfall"]


def waterfall(explanation: Explanation, *, most: int = 15, ax: "Axes | None" = None) -> "Axes":
    """Draw one instance's reasons, from the average prediction to its own.

    Args:
        explanation: An explanation that was made with `reasons=True`.
        most: How many reasons get a bar each. The rest share one.
        ax: The axes to draw on. By default a new figure is made.

    Example:
        ```python
        plots.waterfall(model.explain(model.example, reasons=True)[0])
        ```
    """
    with needs_extra("plots"):
        from invase_service.plots import drawing
    reasons = reasons_of(explanation)
    steps = waterfall_steps(reasons, _checked(most), feature_noun(explanation))
    ax = ax or drawing.new_axes(len(steps))
    drawing.waterfall(ax, steps, measure(reasons.toward))
    return ax


def importance(
    source: Iterable[Explanation] | Mapping[str, Any], *, most: int = 15, ax: "Axes | None" = None
) -> "Axes":
    """Draw each feature's mean absolute effect, largest first.

    Args:
        source: The result of `Explainer.audit` or of `invase audit --json`, or explanations that
            were made with `reasons=True`. A feature that is not a reason counts as no effect.
        most: How many features to show.
        ax: The axes to draw on. By default a new figure is made.

    Example:
        ```python
        plots.importance(model.audit("customers.csv"))
        plots.importance(model.explain(frame, reasons=True, attribution="shap"))
        ```
    """
    with needs_extra("plots"):
        from invase_service.plots import drawing
    if isinstance(source, Mapping):
        if not source.get("importance"):
            raise InvaseError("Expected explanations, or the audit of a model that has reasons.")
        toward, attribution = source["toward"], source["attribution"]
        found = source["importance"]
        names = [of["label"] or key for key, of in found.items()]
        sizes = mean_sizes(names, np.array([[of["mean_abs_effect"] for of in found.values()]]))
    else:
        arrays = ReasonArrays(source)
        toward, (attribution, *others) = arrays.toward, arrays.attributions
        if others:
            raise InvaseError("These explanations have different attributions. Show each apart.")
        sizes = mean_sizes(arrays.titles, arrays.effects)
    if not (sizes := sizes[: _checked(most)]):
        raise InvaseError("No feature has an effect in any of these rows.")
    ax = ax or drawing.new_axes(len(sizes))
    drawing.importance(ax, sizes, measure(toward), attribution)
    return ax


def frequency(
    explanations: Iterable[Explanation], *, most: int = 15, ax: "Axes | None" = None
) -> "Axes":
    """Draw how often each feature is a reason that raises the prediction, and that lowers it.

    Args:
        explanations: Explanations that were made with `reasons=True`.
        most: How many features to show, most frequent first.
        ax: The axes to draw on. By default a new figure is made.

    Example:
        ```python
        plots.frequency(model.explain(frame, reasons=True, toward="Gentoo"))
        ```
    """
    with needs_extra("plots"):
        from invase_service.plots import drawing
    arrays = ReasonArrays(explanations)
    shares = tally(arrays.titles, arrays.effects, arrays.selected)[: _checked(most)]
    if not shares:
        raise InvaseError("No feature is a reason in any of these explanations.")
    ax = ax or drawing.new_axes(len(shares))
    drawing.frequency(ax, shares, measure(arrays.toward))
    return ax


def effect_by_value(
    explanations: Iterable[Explanation], feature: str, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw a feature's effect against its value: a dot for each instance, and binned means.

    Args:
        explanations: Explanations that were made with `reasons=True`.
        feature: The feature's name or label.
        ax: The axes to draw on. By default a new figure is made.

    Example:
        ```python
        plots.effect_by_value(explanations, "bill_length_mm")
        ```
    """
    with needs_extra("plots"):
        from invase_service.plots import drawing
    arrays = ReasonArrays(explanations)
    column = arrays.column(feature)
    ax = ax or drawing.new_axes()
    drawing.dots(ax, column, measure(arrays.toward))
    return ax


def overlay(explanation: Explanation, picture: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw an image with its selected patches and their effects.

    Args:
        explanation: The image's explanation, made with `reasons=True`.
        picture: The image, as it was given to `explain`.
        ax: The axes to draw on. By default a new figure is made.

    Example:
        ```python
        path = Path("dog.jpg")
        plots.overlay(model.explain({"image": path}, reasons=True)[0], path)
        ```
    """
    with needs_extra("plots"):
        from invase_service.plots import drawing
    reasons = reasons_of(explanation)
    if explanation.boxes is None:
        raise InvaseError("This explanation is not of an image. Draw it with waterfall.")
    drawn = drawn_on(picture, explanation.boxes, {r.feature: r.effect for r in reasons.items})
    ax = ax or drawing.new_axes()
    drawing.image(ax, np.asarray(drawn), measure(reasons.toward))
    return ax


def to_shap(explanations: Iterable[Explanation]) -> Any:
    """Convert reasons to a `shap.Explanation`, for SHAP's own plots.

    Its last column holds `rest`, so that f(x) is the full prediction.

    Args:
        explanations: Explanations that were made with `reasons=True`.

    Example:
        ```python
        shap.plots.beeswarm(plots.to_shap(explanations))
        ```
    """
    return shap_explanation(ReasonArrays(explanations))


def _checked(most: int) -> int:
    if most < 1:
        raise InvaseError("most must be at least 1.")
    return most
