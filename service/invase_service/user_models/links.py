"""From a tree model's SHAP values, which add up to its margins, to effects on its prediction."""

from collections.abc import Callable

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.engine.networks import ShapValues
from invase_service.user_models.layout import Link

# The nodes and weights of Gauss-Legendre quadrature, on the interval from 0 to 1.
_NODES, _WEIGHTS = (part / 2 for part in np.polynomial.legendre.leggauss(32))
_NODES = _NODES + 0.5
# The least distance between the two margins that give a slope.
_MIN_STEP = 1e-6


def softmax(margins: Floats) -> Floats:
    powers: Floats = np.exp(margins - margins.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


INVERSE_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda margins: margins,
    "exp": np.exp,
    "sigmoid": lambda margins: np.exp(-np.logaddexp(0, -margins)),
    "softmax": softmax,
    "softplus": lambda margins: np.logaddexp(0, margins),
    "square": lambda margins: margins * abs(margins),
}


def through_link(contributions: Floats, link: Link, toward: Indices, classes: int) -> ShapValues:
    """`contributions` is [rows, margins, features + 1], with the base margin last.

    Each SHAP value is multiplied by the link's mean gradient on the straight path from the base
    margins to the row's. The effects then add up to the change in the prediction.
    """
    rows, inverse = np.arange(len(toward)), INVERSE_LINKS[link.name]
    start, end = link.scale * contributions[..., -1], link.scale * contributions.sum(2)
    is_pair = classes == 2 and contributions.shape[1] == 1
    margin = np.zeros_like(toward) if is_pair else toward
    raw, base = contributions[rows, margin], inverse(start)[rows, margin]
    if link.name == "softmax":
        gradient = np.zeros(start.shape)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            probabilities = softmax(start + node * (end - start))
            own = weight * probabilities[rows, margin]
            gradient -= own[:, None] * probabilities
            gradient[rows, margin] += own
        effects = link.scale * np.einsum("rm,rmf->rf", gradient, contributions[..., :-1])
    else:
        step = (end - start)[rows, margin]
        step = np.where(abs(step) < _MIN_STEP, _MIN_STEP, step)
        slope = (inverse(start[rows, margin] + step) - base) / step
        effects = link.scale * slope[:, None] * raw[:, :-1]
    if is_pair:
        # The one margin is the second class's.
        signs = np.where(toward == 0, -1, 1)[:, None]
        base, effects, raw = np.where(toward == 0, 1 - base, base), signs * effects, signs * raw
    return ShapValues(base, effects, raw[:, -1], raw[:, :-1])
