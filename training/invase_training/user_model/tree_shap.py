"""Whether a model's library gives its exact SHAP values, and through which link."""

from collections.abc import Callable

import numpy as np
from scipy import special

from invase_service.arrays import Floats
from invase_service.user_models.layout import Link, LinkName
from invase_service.user_models.links import INVERSE_LINKS
from invase_service.user_models.runtimes import Columns
from invase_service.user_models.user_model import UserModel, interpret

CHECKED_ROWS = 64
# Some libraries add their trees up in float32.
TOLERANCE = 1e-4
_LINKS: dict[LinkName, Callable[[Floats], Floats]] = {
    "identity": lambda outputs: outputs,
    "exp": np.log,
    "sigmoid": special.logit,
    "softmax": np.log,
    "softplus": lambda outputs: np.log(np.expm1(outputs)),
    "square": lambda outputs: np.sign(outputs) * np.sqrt(abs(outputs)),
}


def find_link(model: UserModel, columns: Columns) -> Link | None:
    """The link that turns the sum of the library's SHAP values into its predictions.

    It is found by trial, so it does not depend on how a library names its objectives.
    """
    some = [column[:: 1 + len(column) // CHECKED_ROWS] for column in columns]
    try:
        margins = model.runtime.contributions(some, model.layout).sum(2)
    # ONNX has no SHAP values, and each library has its own error for trees that lack them.
    except Exception:
        return None
    outputs = interpret(model.runtime.run(some, model.layout), model.layout.scores)
    outputs = outputs[:, -margins.shape[1] :]
    with np.errstate(all="ignore"):
        fits = {
            link: abs(INVERSE_LINKS[link.name](link.scale * margins) - outputs).max()
            for name in _LINKS
            for scale in (1.0, _slope(name, margins, _LINKS[name](outputs)))
            if np.isfinite(scale) and scale > 0 and (link := Link(name=name, scale=scale))
        }
    return next((link for link in fits if fits[link] <= TOLERANCE * abs(outputs).max()), None)


def _slope(name: str, margins: Floats, linked: Floats) -> float:
    """A sigmoid may be scaled, and a random forest's margin is the mean of its trees."""
    if name == "softmax":
        margins, linked = (part - part.mean(1, keepdims=True) for part in (margins, linked))
    ratios = (linked / margins)[np.isfinite(linked / margins)]
    return float(np.median(ratios)) if len(ratios) else np.nan
