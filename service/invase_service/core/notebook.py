"""An explanation as HTML. Its styles are inline and its text inherits the notebook's colour."""

from html import escape
from typing import TYPE_CHECKING

from invase_service.bundle.manifest import Label, label_text
from invase_service.core.steps import Step, measure, number_format, parts_of, steps

if TYPE_CHECKING:
    from invase_service.core.results import Explanation, Reasons

MOST_REASONS = 30
_CELL = "padding:3px 8px;border:0;vertical-align:middle"


def explanation_html(explanation: "Explanation", headline: str) -> str:
    parts = [f'<div style="font-size:1.15em;margin-bottom:6px">{headline}</div>']
    if explanation.reasons:
        parts.append(_waterfall(explanation.reasons, parts_of(explanation)))
    else:
        selected = escape(", ".join(explanation.selected_features)) or "none"
        parts.append(f"<div>Selected features: {selected}</div>")
        parts.append('<div style="opacity:.7">Pass reasons=True to see what each one does.</div>')
    for notice in explanation.warnings:
        about = f"{notice.feature}: " if notice.feature else ""
        parts.append(
            '<div style="border-left:3px solid #b07800;padding-left:8px;margin-top:6px">'
            f"{escape(about + notice.message)}</div>"
        )
    # The classes keep MathJax from reading two dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="max-width:52em;overflow-wrap:anywhere">{"".join(parts)}</div>'
    )


def class_headline(label: Label, probabilities: dict[str, float]) -> str:
    text = label_text(label)
    return f"<b>{escape(text)}</b>, with probability {probabilities[text]:.3f}"


def value_headline(value: float, std: float, interval: list[float] | None) -> str:
    form = number_format(std)
    if interval:
        low, high = interval
        return f"<b>{value:{form}}</b>, and 90% likely to be from {low:{form}} to {high:{form}}"
    return f"<b>{value:{form}}</b>, give or take {std:{form}}"


def _waterfall(reasons: "Reasons", parts: str) -> str:
    way = steps(reasons, MOST_REASONS, parts)
    levels = [step.end for step in way]
    rows = "".join(_row(step, min(levels), max(levels) - min(levels) or 1) for step in way)
    return (
        '<table style="width:100%;border-collapse:collapse;table-layout:auto;color:inherit">'
        '<caption style="caption-side:top;text-align:left;color:inherit;opacity:.7">'
        f"What moves the {escape(measure(reasons.toward))}</caption>{rows}</table>"
    )


def _row(step: Step, low: float, span: float) -> str:
    left, width = (min(step.start, step.end) - low) / span, abs(step.end - step.start) / span
    return (
        f'<tr style="background:none;font-weight:{"normal" if step.colour else "bold"}">'
        f'<td style="{_CELL};text-align:left">{escape(step.text)}</td>'
        f'<td style="{_CELL};text-align:right;white-space:nowrap">{step.amount}</td>'
        f'<td style="{_CELL};width:35%"><div style="height:1.1em;min-width:2px;'
        f"margin-left:{left:.1%};width:{width:.1%};"
        f'background:{step.colour or "currentColor"}"></div></td></tr>'
    )
