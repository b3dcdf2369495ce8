"""Compares both attributions with the Shapley values of the full model."""

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import AttributionAudit, ShapAgreement, ShapReference
from invase_service.bundle.manifest import Attribution
from invase_service.engine.engine import Engine
from invase_service.engine.options import Options
from invase_service.engine.reasons import BatchReasons
from invase_training.audit.sample import explain_sample
from invase_training.core.modality import HeldOut, TrainingModality

TOP = 4
# An effect under this share of its row's largest is negligible: its rank and sign are noise.
NEGLIGIBLE = 0.05
# TreeSHAP is cheap enough for this many rows, which put a share within about four points.
EXACT_ROWS = 500


def measure_attributions(engine: Engine, modality: TrainingModality) -> AttributionAudit | None:
    """Each attribution is asked for with its default options. None without a reference."""
    manifest, held_out = engine.manifest, modality.held_out
    is_exact = manifest.abilities.shap == "exact"
    rows = EXACT_ROWS if is_exact else modality.reference_rows
    if not (manifest.abilities.shap and rows):
        return None

    def reasons(attribution: Attribution) -> BatchReasons:
        options = Options(reasons=True, attribution=attribution)
        found = explain_sample(engine, held_out, options, rows).reasons
        assert found
        return found

    def by_item(effects: Floats) -> Floats:
        return shap.listing.fold(effects, shap.listed)[0]

    selection, shap = reasons("selection"), reasons("shap")
    reference = shap.effects
    if not is_exact:
        sampled = modality.reference_shap(np.arange(len(shap.toward)), shap.toward)
        reference = sampled * manifest.target.scale
    reference = by_item(reference)
    if not reference.any():
        return None
    return AttributionAudit(
        reference="tree_shap" if is_exact else _sampled_model(held_out),
        rows=len(reference),
        selection=agreement(by_item(selection.effects), reference),
        shap=agreement(by_item(shap.effects), reference),
    )


def agreement(effects: Floats, reference: Floats) -> ShapAgreement:
    """Both are [rows, items]. An item that is not a reason has the effect 0."""
    error = abs(effects - reference).sum() / abs(reference).sum()
    # Where the model gives its average prediction for no reason, nothing can be ranked.
    effects, reference = effects[reference.any(1)], reference[reference.any(1)]
    largest = abs(reference).max(1, keepdims=True)
    ranks, true_ranks = ranks_by_size(effects), ranks_by_size(reference)
    given, counts = (ranks < TOP) & (effects != 0), abs(reference) >= NEGLIGIBLE * largest
    wanted = (true_ranks < TOP) & counts
    signed = given & (counts | (abs(effects) >= NEGLIGIBLE * largest))
    # Features that only act together, as in a product, have exactly the same Shapley value.
    is_first = np.isclose(abs(reference), largest, rtol=1e-6, atol=0)
    return ShapAgreement(
        first_reason=float((given & (ranks == 0) & is_first).any(1).mean()),
        top_4_overlap=float(((given & wanted).sum(1) / wanted.sum(1)).mean()),
        wrong_signs=float((signed & (effects * reference < 0)).sum() / max(signed.sum(), 1)),
        relative_error=float(error),
    )


def ranks_by_size(effects: Floats) -> Indices:
    """Each effect's place in its row, from 0 for the largest of either sign."""
    return np.argsort(-abs(effects), axis=1, kind="stable").argsort(1)


def _sampled_model(held_out: HeldOut) -> ShapReference:
    if not held_out.model:
        return "baseline"
    return "user_model" if held_out.model.asked else "surrogate"
