"""The fidelity-sparsity trade-off on the held-out rows, as the selection threshold varies."""

from typing import NamedTuple

from invase_service.engine.engine import Engine
from invase_service.engine.options import Options
from invase_training.core.modality import HeldOut

# The default, and odds of three and nine to one on each side of it.
THRESHOLDS = (0.9, 0.75, 0.5, 0.25, 0.1)


class Point(NamedTuple):
    size: float
    divergence: float


def trade_off(engine: Engine, held_out: HeldOut) -> list[Point]:
    points = []
    for threshold in THRESHOLDS if engine.manifest.abilities.any_threshold else ():
        explanations = engine.explain_encoded(
            held_out.inputs, Options(threshold), held_out.user_outputs
        )
        points.append(
            Point(float(explanations.selected.sum(1).mean()), float(explanations.divergence.mean()))
        )
    return points
