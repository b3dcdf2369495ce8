"""An explanation as HTML. Its styles are inline and its text inherits the notebook's colour."""

from html import escape

from invase_service.bundle.manifest import label_text
from invase_service.results.types import ClassPrediction, Notice, Prediction, Reasons
from invase_service.results.waterfall import Step, measure, number_format, waterfall_steps

MAX_REASONS = 30
_CELL = "padding:3px 8px;border:0;vertical-align:middle"


def explanation_html(
    full: Prediction,
    features: list[str],
    reasons: Reasons | None,
    warnings: list[Notice],
    noun: str,
) -> str:
    parts = [f'<div style="font-size:1.15em;margin-bottom:6px">{_headline(full)}</div>']
    if reasons:
        parts.append(_waterfall(reasons, noun))
    else:
        selected = escape(", ".join(features)) or "none"
        parts.append(f"<div>Selected features: {selected}</div>")
        parts.append('<div style="opacity:.7">Pass reasons=True to see what each one does.</div>')
    for warning in warnings:
        about = f"{warning.feature}: " if warning.feature else ""
        parts.append(
            '<div style="border-left:3px solid #b07800;padding-left:8px;margin-top:6px">'
            f"{escape(about + warning.message)}</div>"
        )
    # The classes keep MathJax from reading two dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="max-width:52em;overflow-wrap:anywhere">{"".join(parts)}</div>'
    )


def _headline(full: Prediction) -> str:
    if isinstance(full, ClassPrediction):
        text = label_text(full.label)
        return f"<b>{escape(text)}</b>, with probability {full.probabilities[text]:.3f}"
    form = number_format(full.std)
    value = f"<b>{full.value:{form}}</b>"
    if full.interval:
        low, high = full.interval
        return f"{value}, and 90% likely to be from {low:{form}} to {high:{form}}"
    return f"{value}, give or take {full.std:{form}}"


def _waterfall(reasons: Reasons, parts: str) -> str:
    steps = waterfall_steps(reasons, MAX_REASONS, parts)
    levels = [step.end for step in steps]
    rows = "".join(_row(step, min(levels), max(levels) - min(levels) or 1) for step in steps)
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
