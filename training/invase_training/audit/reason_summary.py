"""Summarises the held-out rows' reasons as aggregates that disclose no row."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import Attribution, Feature, Label, ReasonCounts
from invase_service.engine.engine import Engine
from invase_service.engine.options import Options
from invase_service.engine.predictions import class_to_show, decide
from invase_service.evaluation.model_summary import amount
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
    MIN_INSTANCES,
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
# A smaller mean effect on a probability would be shown as 0 points.
MIN_MEAN_EFFECT = 0.005


class MeanReason(NamedTuple):
    name: str
    effect: float
    typical: str | None
    """Its usual value where it speaks for the label."""


class ClassReasons(NamedTuple):
    """What speaks most for a label, in the rows that are given it."""

    label: Label
    rows: int
    reasons: list[MeanReason]


@dataclass
class ReasonSummary:
    toward: Label | None
    rows: int
    shares: list[FeatureShare]
    trends: list[Trend]
    sizes: list[FeatureSize]
    attribution: Attribution
    """That of `sizes`, which may not be the default."""
    classes: list[ClassReasons]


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
    classes = _reasons_by_class(engine, held_out) if manifest.target.classes else []
    return ReasonSummary(
        toward, len(inputs), shares, drawable[:MAX_TRENDS], sizes[:MAX_SHARES], attribution, classes
    )


def _reasons_by_class(engine: Engine, held_out: HeldOut) -> list[ClassReasons]:
    """Each row is explained toward its own label, so one pass serves any number of classes."""
    target, features = engine.manifest.target, engine.manifest.features
    batch = explain_sample(engine, held_out, Options(reasons=True))
    assert batch.reasons
    listing, labels = batch.reasons.listing, batch.reasons.toward
    effects, listed = listing.fold(batch.reasons.effects, batch.reasons.listed)
    effects = np.where(listed, effects, 0)
    if len(target.classes) == 2:
        # The reasons may point to the positive class, and what lowers one class raises the other.
        labels = decide(target, batch.full)
        effects[labels != batch.reasons.toward] *= -1

    def mean_reason(item: int, rows: Indices) -> MeanReason:
        typical, raised = None, rows[effects[rows, item] > 0]
        if listing.keys[item] not in engine.manifest.groups and len(raised) >= MIN_INSTANCES:
            typical = _typical_value(features[item], held_out.inputs[raised, item])
        return MeanReason(listing.titles[item], float(effects[rows, item].mean()), typical)

    found = []
    for index, label in enumerate(target.classes):
        rows, reasons = np.flatnonzero(labels == index), []
        if len(rows) >= MIN_INSTANCES:
            means = effects[rows].mean(0)
            largest = np.argsort(-means, kind="stable")[:TOP]
            reasons = [mean_reason(i, rows) for i in largest if means[i] >= MIN_MEAN_EFFECT]
        found.append(ClassReasons(label, len(rows), reasons))
    return found


def _typical_value(feature: Feature, codes: Indices) -> str | None:
    """The median of a plain number, or a category that most of the rows have."""
    if feature.kind not in ("number", "category") or feature.special:
        return None
    values = _decoded_values(feature, codes % code_count(feature))
    values = values[~np.isnan(values) & (codes % code_count(feature) != UNSEEN)]
    if len(values) <= len(codes) / 2:
        return None
    if feature.categories is None:
        return f"typically about {amount(float(np.median(values)))}"
    counts = np.bincount(values.astype(np.intp))
    is_most = counts.max() > len(codes) / 2
    return f"mostly {feature.categories[counts.argmax()]}" if is_most else None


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
