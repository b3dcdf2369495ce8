"""Explains a sample of the held-out rows, for the measurements that are too slow for all."""

from invase_service.engine.engine import Engine
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_training.core.modality import HeldOut

# This many rows put every share within about two points.
MAX_ROWS = 2000


def explain_sample(
    engine: Engine, held_out: HeldOut, options: Options, rows: int = MAX_ROWS
) -> ExplanationBatch:
    """Explains the first `rows`, which are a random sample, as the service would."""
    first = slice(rows)
    user_outputs = None if held_out.user_outputs is None else held_out.user_outputs[first]
    values = held_out.values(first) if held_out.values else None
    return engine.explain_encoded(held_out.inputs[first], options, user_outputs, values=values)
