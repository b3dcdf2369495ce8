"""Summarises the held-out rows' reasons as aggregates that disclose no row."""

from dataclasses import dataclass, replace

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import Attribution, Feature, Label, ReasonCounts
from invase_service.engine.engine import Engine
from invase_service.engine.options import Options
from invase_service.engine.predictions import class_to_show
from invase_service.evaluation.population import importance_attribution
from invase_service.modalities.table.cyclical import MONTHS, WEEKDAYS
from invase_service.modalities.table.encoding import (
    FIRST_VALUE,
    MISSING,
    UNSEEN,
    code_count,
    digit_sizes,
    special_codes,
)
from invase_service.parsing import durations
from invase_service.plots.summaries import (
    FeatureEffects,
    FeatureShare,
    FeatureSize,
    Trend,
    mean_sizes,
    tally,
    trend,
)
from invase_training.audit.attributions import TOP, ranks_by_size
from invase_training.audit.sample import MAX_ROWS, explain_sample
from invase_training.core.modality import HeldOut

MAX_SHARES, MAX_TRENDS = 12, 4


@dataclass
class ReasonSummary:
    toward: Label | None
    rows: int
    shares: list[FeatureShare]
    trends: list[Trend]
    sizes: list[FeatureSize]
    attribution: Attribution
    """That of `sizes`, which may not be the default."""


def summarise_reasons(engine: Engine, held_out: HeldOut) -> ReasonSummary:
    """Describes the reasons that a request gets by default."""
    inputs, manifest = held_out.inputs[:MAX_ROWS], engine.manifest
    toward = class_to_show(manifest.target, manifest.base)
    reasons = explain_sample(engine, held_out, Options(reasons=True, toward=toward)).reasons
    assert reasons
    listing = reasons.listing
    effects, listed = listing.fold(reasons.effects, reasons.listed)
    counted = listed
    if reasons.attribution == "shap":
        # Every feature has a SHAP value in every row, so only a row's largest are counted.
        counted = (ranks_by_size(effects) < TOP) & (effects != 0)
    titles = dict(zip(listing.keys, listing.titles, strict=True))
    shares = tally(listing.keys, effects, counted)[:MAX_SHARES]
    trends = []
    for share in shares if manifest.input.kind == "table" else []:
        if share.name not in manifest.groups:
            index = engine.names.index(share.name)
            rows = listed[:, index]
            trends.append(
                _trend(manifest.features[index], inputs[rows, index], effects[rows, index])
            )
    shares = [share._replace(name=titles[share.name]) for share in shares]
    drawable = [t for t in trends if len(t.groups) + len(t.states) > 1]
    attribution = importance_attribution(manifest)
    if attribution != reasons.attribution:
        options = Options(reasons=True, toward=toward, attribution=attribution)
        reasons = explain_sample(engine, held_out, options).reasons
        assert reasons
    sizes = mean_sizes(listing.titles, listing.fold(reasons.effects, reasons.listed)[0])
    return ReasonSummary(
        toward, len(inputs), shares, drawable[:MAX_TRENDS], sizes[:MAX_SHARES], attribution
    )


def count_reasons(engine: Engine, held_out: HeldOut) -> ReasonCounts:
    """The reference counts that `invase audit` uses to detect drift in the reasons."""
    toward = class_to_show(engine.manifest.target, engine.manifest.base)
    options = Options(attribution="selection", reasons=True, toward=toward, until_agreed=False)
    explanations = engine.explain_encoded(held_out.inputs, options, held_out.user_outputs)
    assert explanations.reasons
    rising = explanations.reasons.effects >= 0
    raises, lowers = ((explanations.selected & side).sum(0).tolist() for side in (rising, ~rising))
    return ReasonCounts(toward=toward, rows=len(rising), raises=raises, lowers=lowers)


def _trend(feature: Feature, codes: Indices, effects: Floats) -> Trend:
    seen = codes % code_count(feature) != UNSEEN
    codes, title = codes[seen], feature.title
    values = _decoded_values(feature, codes % code_count(feature))
    if feature.kind in durations.READERS:
        title, values = durations.axis_values(feature.kind, title, values)
    special_texts = {special.value: special.text for special in feature.special}
    categories = feature.categories and [
        special_texts.get(name, name) for name in feature.categories
    ]
    states = {code: special.text for special, code in special_codes(feature)}
    special = [states.get(code) for code in codes.tolist()]
    column = FeatureEffects(
        title, values, effects[seen], categories, feature.kind == "date", special
    )
    return trend(_by_cyclical_feature(column, feature, codes))


def _by_cyclical_feature(
    column: FeatureEffects, feature: Feature, codes: Indices
) -> FeatureEffects:
    """Plots a date by its hour, weekday or month if that part has the largest effect."""
    parts = ["time", *(feature.rhythms or [])]
    strongest = int(np.argmax([np.mean(feature.pulls.get(part, 0.0)) for part in parts]))
    if not strongest:
        return column
    sizes, name = digit_sizes(feature), f"{column.name} ({parts[strongest]})"
    cycle_values = codes // np.prod(sizes[:strongest]) % sizes[strongest] - FIRST_VALUE
    names = {"weekday": [*WEEKDAYS], "month": [*MONTHS]}.get(parts[strongest])
    values = np.where(np.isnan(column.values), np.nan, cycle_values)
    return replace(column, name=name, values=values, categories=names, is_date=False)


def _decoded_values(feature: Feature, codes: Indices) -> Floats:
    """What each code stands for: a category's index, or a value typical of the bin."""
    indices = np.maximum(codes.astype(np.intp) - FIRST_VALUE, 0)
    if feature.categories is not None:
        return np.where(codes == MISSING, np.nan, indices)
    low, high = feature.range or (0.0, 0.0)
    bounds, percentiles = np.array([low, *feature.edges, high]), np.array(feature.percentiles)
    typical = bounds[:-1] / 2 + bounds[1:] / 2
    typical[bounds[1:-1].searchsorted(percentiles)] = percentiles
    return np.where(codes == MISSING, np.nan, typical[indices])
