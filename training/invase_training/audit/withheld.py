"""How much the features that are never shown move predictions."""

from typing import Any

import numpy as np

from invase_service.bundle.audit_records import Withheld
from invase_service.engine.engine import Engine
from invase_service.engine.options import Options
from invase_service.engine.predictions import decide
from invase_training.audit.sample import MAX_ROWS, explain_sample
from invase_training.core.modality import HeldOut


def measure_withheld(engine: Engine, held_out: HeldOut) -> Withheld | None:
    """A feature moves the full prediction whether or not it is selected, so both are measured."""
    target, inputs = engine.manifest.target, held_out.inputs[:MAX_ROWS]
    hidden = [index for index, feature in enumerate(engine.manifest.features) if not feature.shown]
    if not hidden:
        return None
    explanations = explain_sample(engine, held_out, Options(reasons=True))
    assert explanations.reasons
    # The rows are in random order, so each one's neighbour is a random other.
    swapped = inputs.copy()
    swapped[:, hidden] = np.roll(inputs[:, hidden], 1, axis=0)
    # The user model cannot run on encoded rows, so the surrogate is used before and after.
    before, after = (engine.explain_encoded(rows, Options()).full for rows in (inputs, swapped))
    moves = abs(after - before)[np.arange(len(inputs)), explanations.reasons.toward]
    changed = decide(target, before) != decide(target, after)

    weights = None if held_out.weights is None else held_out.weights[:MAX_ROWS]

    def mean(values: Any) -> float:
        return float(np.average(values, weights=weights))

    return Withheld(
        selected=mean(explanations.selected[:, hidden].any(1)),
        effect=mean(abs(explanations.reasons.withheld)),
        moves=mean(moves),
        changes_label=mean(changed) if target.classes else None,
    )
