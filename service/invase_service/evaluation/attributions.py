"""Judges and words the audit's comparison of the attributions with Shapley values."""

import math
from typing import NamedTuple, get_args

from invase_service.bundle.audit_records import (
    AttributionAudit,
    Finding,
    ShapAgreement,
    ShapReference,
)
from invase_service.bundle.manifest import Attribution

MAX_WRONG_SIGNS, MAX_SHAP_ERROR = 0.05, 0.3
# A selection must fail both. Its error includes the effects that it leaves out by design, and near
# ties change a first reason without misleading anyone.
MAX_SELECTION_ERROR, MIN_FIRST_REASON = 0.5, 0.8
MEASURES = {
    "first_reason": "same first reason",
    "top_4_overlap": "top-4 overlap",
    "wrong_signs": "wrong signs",
    "relative_error": "relative error",
}
_REFERENCES: dict[ShapReference, str] = {
    "tree_shap": "your model's own TreeSHAP values",
    "user_model": "sampled Shapley values of your model",
    "baseline": "sampled Shapley values of the full prediction",
    "surrogate": "sampled Shapley values of the surrogate",
}


class Comparison(NamedTuple):
    """One attribution's results, as the summary and the report show them."""

    name: Attribution
    is_default: bool
    is_poor: bool
    figures: list[float]
    """In the order of `MEASURES`."""


def comparisons(audit: AttributionAudit, default: Attribution) -> list[Comparison]:
    results = {name: getattr(audit, name) for name in get_args(Attribution)}
    return [
        Comparison(name, name == default, _is_poor(audit, name), [getattr(of, m) for m in MEASURES])
        for name, of in results.items()
    ]


def describe_reference(audit: AttributionAudit) -> str:
    text = f"Reasons are compared with {_REFERENCES[audit.reference]}, on {audit.rows:,} rows."
    if audit.reference == "tree_shap":
        return text + " The attribution shap is those values, so it is exact."
    if audit.reference == "surrogate":
        return text + (
            " Your model could not be called, so these figures do not say how close the reasons "
            "are to its Shapley values."
        )
    return text


def attribution_findings(audit: AttributionAudit, default: Attribution) -> list[Finding]:
    """A finding if the reasons that a request gets by default are poor."""
    result: ShapAgreement = getattr(audit, default)
    if not _is_poor(audit, default):
        return []
    message = (
        f"The default reasons are far from {_REFERENCES[audit.reference]}: the effects differ by "
        f"{result.relative_error:.0%} of their size, the first reason is the same in "
        f"{result.first_reason:.0%} of rows, and {result.wrong_signs:.1%} of the main reasons "
        "have the wrong sign. "
    )
    if default == "selection" and not _is_poor(audit, "shap"):
        message += "Where that matters, ask for the attribution shap, or make it the default."
    else:
        message += "More rows or a higher --effort may bring the attribution shap closer."
    return [Finding(code="poor_attribution", message=message)]


def _is_poor(audit: AttributionAudit, name: Attribution) -> bool:
    result: ShapAgreement = getattr(audit, name)
    standard_error = math.sqrt(MAX_WRONG_SIGNS * (1 - MAX_WRONG_SIGNS) / audit.rows)
    if result.wrong_signs > MAX_WRONG_SIGNS + 2 * standard_error:
        return True
    if name == "shap":
        return result.relative_error > MAX_SHAP_ERROR
    return result.relative_error > MAX_SELECTION_ERROR and result.first_reason < MIN_FIRST_REASON
