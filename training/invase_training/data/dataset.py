"""Builds the training dataset from a raw table: chooses features, splits rows, encodes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Feature, FeatureGroup, ModelSource, Split, Target
from invase_service.data.batch import Batch, Dialect, Values
from invase_service.engine.warnings import Warnings
from invase_service.errors import MAX_ERRORS, InvaseError, printable, quote
from invase_service.evaluation.model_summary import describe
from invase_service.evaluation.true_labels import MAX_TARGET
from invase_service.modalities.table.encoding import (
    FIRST_VALUE,
    OrderedEncoder,
    TableEncoder,
    digit_sizes,
    has_special_digit,
)
from invase_service.modalities.table.histograms import make_histogram
from invase_service.parsing.cells import ParseError
from invase_service.user_models.layout import ModelLayout
from invase_service.wording.features import worded
from invase_service.wording.file import Wording
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.core.split import check_enough
from invase_training.core.ties import SplitConstraints
from invase_training.data.columns import Forced, read_column, reason_to_leave_out
from invase_training.data.encoded_table import TrainingTable
from invase_training.data.features import bin_centres, make_feature, typical_value
from invase_training.data.grouping import bin_column
from invase_training.data.ordered import ParsedColumn
from invase_training.data.raw import RawTable, take
from invase_training.data.special import declared_values, quantities, undeclared_codes
from invase_training.data.splitting.hints import hints
from invase_training.data.splitting.plan import drop_zero_weight_rows, make_plan
from invase_training.data.splitting.test_table import encode_test_rows
from invase_training.data.targets import Labels, QueryModel
from invase_training.data.texts import is_text, text_feature
from invase_training.nn.outcomes import Classes, Gaussian
from invase_training.nn.tabular.embedding import Column


@dataclass
class BundledModel:
    """The user model, as it is stored in the bundle."""

    content: bytes
    layout: ModelLayout


@dataclass
class Roles:
    """The roles that the options give to columns, by the table's column names."""

    ignored: dict[str, str]
    """The target and dropped columns, each with its reason."""
    forced: dict[str, Forced]
    earlier_order: Sequence[str] = ()
    withheld: Sequence[str] = ()
    """Those of the ignored columns that cannot be a model's inputs, such as its outputs."""
    model: BundledModel | None = None
    """The user model, if any. It needs every column that is not ignored."""
    split: Split = field(default_factory=Split)
    wording: Wording = field(default_factory=Wording)
    model_source: ModelSource | None = None
    findings: list[Finding] = field(default_factory=list)
    """What had to be assumed about the user model."""


@dataclass
class Dataset:
    features: list[Feature]
    left_out: dict[str, str]
    target: Target
    table: TrainingTable
    audit_codes: Tensor
    audit_targets: Tensor
    audit_rows: Indices
    """Where the audit's rows are in the table."""
    audit_batch: Callable[[slice], Batch]
    """Gives some of the audit's rows as they were written."""
    audit_truth: Tensor | None
    """With a user model: the audit rows' true labels, if given. NaN marks a missing label."""
    audit_unused: dict[str, Indices]
    """With a user model: the audit rows' bins in each left-out column."""
    model: BundledModel | None
    audit_ties: SplitConstraints
    audit_weights: Floats | None
    split: Split
    findings: list[Finding]
    groups: dict[str, FeatureGroup]
    model_source: ModelSource | None
    audit_query: Callable[[Tensor], Tensor] | None
    """Like the table's `query`, with the audit's rows numbered after the table's own."""


def prepare(table: RawTable, labels: Labels, roles: Roles, settings: Settings) -> Dataset:
    if skipped := int((~labels.present).sum()):
        say(f"Skipped {skipped:,} row(s) with no {'model output' if roles.model else 'target'}.")
    labels = drop_zero_weight_rows(table, labels, roles.split)
    rows = np.flatnonzero(labels.present)
    training_rows, tested = np.split(rows, [rows.searchsorted(table.train_row_count)])
    check_enough(len(training_rows), "rows to train on")
    readings, left_out = _read_columns(table, training_rows, roles)
    plan = make_plan(table, labels, readings, roles.split)
    fitted, audited = plan.fitted, plan.audited
    target = with_scale(labels.target, labels.values[fitted, 0])
    targets = distributions(target, labels.values)

    # An example made of all classes' medians would lie between them, and be like no real row.
    groups = labels.values[: len(training_rows)].argmax(1)
    typical = groups == np.bincount(groups).argmax()

    features, codes, plain = [], [], {}
    for name, reading in readings.items():
        values = take(table.values(name), training_rows)
        feature, column = _feature(name, values, reading, roles.wording, fitted, typical)
        plain[name] = quantities(name, reading, feature.special)
        if len(tested):
            column = torch.cat([column, torch.from_numpy(encode_test_rows(table, feature, tested))])
        features.append(feature)
        codes.append(column)
    findings = (
        roles.findings
        + hints(table, training_rows, readings, left_out, roles.split)
        + undeclared_codes(plain)
    )
    for finding in findings:
        say(f"Warning: {finding.message}")

    encoded = torch.stack(codes, 1)
    fitted_codes = encoded[fitted]
    columns = [_column(feature, fitted_codes[:, i]) for i, feature in enumerate(features)]
    outcome = Gaussian() if target.task == "regression" else Classes(len(target.classes))
    names = [feature.name for feature in features]
    query = audit_query = None
    if labels.query:
        ask = partial(_query_user_model, labels.query, target, names)
        query = partial(ask, rows[fitted])
        # A Python function is only queried on values from the training frame.
        if roles.model or not len(tested):
            audit_query = partial(ask, np.concatenate([rows[fitted], rows[audited]]))
    weights = plan.weights_of(fitted)
    training_table = TrainingTable(
        fitted_codes,
        targets[fitted],
        columns,
        outcome,
        settings.effort,
        query,
        plan.ties.of(fitted),
        None if weights is None else torch.from_numpy(weights).float(),
        settings.config,
    )
    held_out = encoded[audited], targets[audited], rows[audited]
    truth = None if labels.truth is None else distributions(target, labels.truth[rows[audited]])
    possible_inputs = [
        name for name in left_out if target.imitates_model and name not in roles.withheld
    ]
    grouped = {name: bin_column(table, name, rows[audited]) for name in possible_inputs}
    unused = {name: found for name, found in grouped.items() if found is not None}
    return Dataset(
        features,
        left_out,
        target,
        training_table,
        *held_out,
        partial(_raw_batch, table, names, rows[audited]),
        truth,
        unused,
        roles.model,
        plan.ties.of(audited),
        plan.weights_of(audited),
        plan.split,
        findings,
        roles.wording.groups_among(readings),
        roles.model_source,
        audit_query,
    )


def _query_user_model(
    query: QueryModel, target: Target, names: list[str], rows: Indices, sources: Tensor
) -> Tensor:
    """Implements `TrainingTable.query`. `rows` maps training rows to rows of the raw table."""
    return distributions(target, query(dict(zip(names, rows[sources.numpy().T], strict=True))))


def _raw_batch(table: RawTable, names: list[str], rows: Indices, some: slice) -> Batch:
    columns = [take(table.values(name), rows[some]) for name in names]
    return Batch(columns, Dialect(spellings=table.spellings))


def _read_columns(
    table: RawTable, rows: Indices, roles: Roles
) -> tuple[dict[str, ParsedColumn], dict[str, str]]:
    """The parsed feature columns in order, and the reason for each column that is left out."""
    rank = {name: index for index, name in enumerate(roles.earlier_order)}
    readings, left_out = {}, dict(roles.ignored)
    errors: list[str] = []
    for name in sorted(table.parts, key=lambda name: rank.get(name, len(rank))):
        try:
            outcome = left_out.get(name) or _parse_or_exclude(table, name, rows, roles)
        except InvaseError as error:
            errors.append(str(error))
            continue
        if isinstance(outcome, str):
            left_out[name] = outcome
            say(f"  {printable(name):28} left out: {outcome}")
        else:
            readings[name] = outcome
    if errors:
        raise InvaseError("\n".join(errors[:MAX_ERRORS]))
    if not readings:
        raise InvaseError("No column is left to learn from. --categorical or --numeric keeps one.")
    return readings, left_out


def _parse_or_exclude(
    table: RawTable, name: str, rows: Indices, roles: Roles
) -> ParsedColumn | str:
    """The parsed column, or the reason to leave it out."""
    values, forced = take(table.values(name), rows), roles.forced.get(name)
    try:
        reading = read_column(
            name,
            values,
            table.spellings[name],
            forced,
            lambda i: table.where(rows[i]),
            table.holds_codes(name, values) and not roles.model,
        )
    except ParseError as error:
        return f"a value {error}"
    if not (forced or roles.model) and is_text(reading):
        return replace(reading, kind="text")
    # A sequential --time column is not an id.
    is_kept = roles.model or name == roles.split.time
    reason = reason_to_leave_out(name, reading, len(rows), "numeric" if is_kept else forced)
    if reason and not roles.model:
        return reason
    if reading.missing == len(rows):
        raise InvaseError(f"The model fails on every row in which {quote(name)} has a value.")
    return reading


def _feature(
    name: str,
    values: Values,
    reading: ParsedColumn,
    wording: Wording,
    fitted: Values,
    typical: Mask,
) -> tuple[Feature, Tensor]:
    special = declared_values(name, reading, wording)
    plain = quantities(name, reading, special)
    if reading.kind == "text":
        feature = text_feature(name, reading, [values[row] for row in fitted])
        special = [one for one in special if one.value in (feature.categories or [])]
    else:
        feature = make_feature(name, plain, np.asarray(fitted))
    feature = worded(feature, wording, special)
    remark = f" ({reading.remark})" if reading.remark else ""
    say(f"  {printable(name):28} {describe(feature)}{remark}")
    if reading.numbers is None:
        codes = TableEncoder([feature]).encode(Batch([values]), Warnings()).codes[:, 0]
    else:
        codes = OrderedEncoder(feature).bin(reading.numbers, Warnings())
    example = feature.example or typical_value(feature, plain, codes, typical)
    histogram = make_histogram(
        feature, codes, values if reading.numbers is None else reading.numbers
    )
    feature = feature.model_copy(update={"histogram": histogram})
    return feature.model_copy(update={"example": example}), torch.from_numpy(codes)


def _column(feature: Feature, codes: Tensor) -> Column:
    counts = []
    for size in digit_sizes(feature):
        counts.append((codes % size).bincount(minlength=size).float())
        codes = codes // size
    parts = [Column(c, torch.arange(len(c) - FIRST_VALUE).double()) for c in counts[1:]]
    if has_special_digit(feature):
        parts[-1] = Column(counts[-1])
    centres = torch.from_numpy(bin_centres(feature)) if feature.categories is None else None
    return Column(counts[0], centres, tuple(parts))


def with_scale(target: Target, numbers: Floats) -> Target:
    if target.task == "classification":
        return target
    # Dividing first keeps the squares finite.
    size = float(abs(numbers).max()) or 1.0
    centre, scale = (float(figure(numbers / size)) * size for figure in (np.mean, np.std))
    limits = float(numbers.min()), float(numbers.max())
    shape = {"range": limits, "whole": bool((numbers == numbers.round()).all())}
    return target.model_copy(update={"centre": centre, "scale": scale or size} | shape)


def distributions(target: Target, values: Floats) -> Tensor:
    if target.task == "classification":
        return torch.from_numpy(values).float()
    standardised = torch.from_numpy((values[:, 0] - target.centre) / target.scale)
    standardised = standardised.clamp(-MAX_TARGET, MAX_TARGET).float()
    return torch.stack([standardised, torch.zeros_like(standardised)], 1)
