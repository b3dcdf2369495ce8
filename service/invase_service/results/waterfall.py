"""The steps from the average prediction to one instance's, for a waterfall or a notebook."""

import math
from typing import NamedTuple

from invase_service.bundle.manifest import Label, label_text
from invase_service.errors import printable
from invase_service.results.types import Reasons

# Orange and blue stay apart for readers who confuse red and green.
RAISES, LOWERS, GREY = "#d9661a", "#2b72c4", "#8a929b"


class Step(NamedTuple):
    """The first and the last step are levels, and so end where they start."""

    text: str
    start: float
    end: float
    amount: str
    colour: str | None = None


def measure(toward: Label | None) -> str:
    """What the numbers are in."""
    if toward is None:
        return "predicted value"
    return f"probability of “{printable(label_text(toward), 40)}”"


def waterfall_steps(reasons: Reasons, most: int, noun: str) -> list[Step]:
    moves = [(r.text, r.effect, RAISES if r.effect > 0 else LOWERS) for r in reasons.items]
    if len(moves) > most + 1:
        smaller = moves[most:]
        moves[most:] = [(f"{len(smaller)} smaller reasons", sum(m[1] for m in smaller), GREY)]
    if reasons.withheld:
        moves.append(("Features that are not shown", reasons.withheld, GREY))
    if reasons.rest or reasons.attribution == "selection":
        moves.append((f"All other {noun}", reasons.rest, GREY))
    largest = max((abs(effect) for _, effect, _ in moves), default=0) or abs(reasons.base)
    form = number_format(largest) if reasons.toward is None else ".3f"

    level = reasons.base
    start = "Average prediction" if noun == "features" else "With everything hidden"
    # Exact SHAP values start from the average margin, which is not the average prediction.
    start = "Base value" if reasons.exact else start
    steps = [Step(start, level, level, f"{level:z{form}}")]
    for text, effect, colour in moves:
        steps.append(Step(text, level, level + effect, f"{effect:+z{form}}", colour))
        level += effect
    return [*steps, Step("This prediction", level, level, f"{level:z{form}}")]


def number_format(size: float) -> str:
    """A format that shows three digits of `size`, and an exponent only at the extremes."""
    if not 1e-5 <= size < 1e13:
        return ".4g"
    return f",.{max(0, 2 - math.floor(math.log10(size)))}f"
