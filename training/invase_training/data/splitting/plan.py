"""Splits a table's rows between training and the audit, as the options request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Split
from invase_service.data.batch import Dialect, Values
from invase_service.errors import InvaseError, quote
from invase_service.modalities.table.values import OrderedReader
from invase_training.core.progress import say
from invase_training.core.split import MAX_AUDIT_ROWS, MIN_AUDIT_ROWS, check_enough, shuffled, split
from invase_training.core.ties import SplitConstraints, SplitIndices
from invase_training.data.ordered import ParsedColumn
from invase_training.data.raw import RawTable, take
from invase_training.data.splitting.columns import read_groups, read_times, read_weights
from invase_training.data.splitting.duplicates import find_duplicates
from invase_training.data.splitting.test_table import require_in_test
from invase_training.data.targets import Labels

# The rows that are left for training must give at least one fold of this many.
FOLDS = 5
# A test table that would cost training more than this share of its rows is probably a mistake.
MAX_LOST_SHARE = 0.5


@dataclass
class Plan:
    """A split. Its indices count only the rows that have a target."""

    fitted: Indices
    audited: Indices
    ties: SplitConstraints
    weights: Floats | None
    split: Split

    def weights_of(self, rows: Indices) -> Floats | None:
        """The rows' weights, normalised to mean 1."""
        return None if self.weights is None else self.weights[rows] / self.weights[rows].mean()


def drop_zero_weight_rows(table: RawTable, labels: Labels, requested: Split) -> Labels:
    if requested.weight is None:
        return labels
    counts = read_weights(table, requested.weight, np.flatnonzero(labels.present)) > 0
    if not counts.all():
        say(f"Skipped {(~counts).sum():,} row(s) with a weight of 0.")
        check_enough(int(counts.sum()), "rows with a weight over 0")
    return labels.only(counts)


def make_plan(
    table: RawTable, labels: Labels, features: Mapping[str, ParsedColumn | None], requested: Split
) -> Plan:
    require_in_test(table, features)
    rows = np.flatnonzero(labels.present)
    times = None if requested.time is None else read_times(table, requested.time, rows)
    weights = None if requested.weight is None else read_weights(table, requested.weight, rows)
    named = [name for name in (requested.time, requested.group) if name is not None]
    column = partial(_comparable_values, table, features, rows)
    units, common = find_duplicates([*features, *named], column, labels.values)
    copies = len(rows) - len(np.unique(units))
    if requested.group is not None:
        groups = read_groups(table, requested.group, rows)
        units, common = np.where(groups < 0, units, -1 - groups), common & (groups < 0)
    ties, classes = SplitConstraints(units, times), labels.values.argmax(1)
    if requested.test:
        fitted, audited = _split_by_test_table(ties, rows >= table.train_row_count)
    else:
        fitted, audited = split(classes, ties)
    _check(ties.of(fitted), len(audited), requested)
    if (
        labels.target.classes
        and named
        and (labels.values[fitted] == labels.values[fitted[0]]).all()
    ):
        raise InvaseError(f"Split by {_listed(named)}, the rows to train on hold only one class.")
    unused = len(rows) - len(fitted) - len(audited)
    counts = {"copies": copies, "common": int(common.sum()), "unused": unused}
    return Plan(
        fitted, audited[:MAX_AUDIT_ROWS], ties, weights, requested.model_copy(update=counts)
    )


def _comparable_values(
    table: RawTable, features: Mapping[str, ParsedColumn | None], rows: Indices, name: str
) -> Values:
    """A column for finding duplicates. Numbers and dates are compared by parsed value."""
    reading = features.get(name)
    if reading is None or reading.numbers is None:
        return take(table.values(name), rows)
    if not len(tested := rows[len(reading.numbers) :]):
        return reading.numbers
    reader = OrderedReader(name, reading.kind, reading.spelling)
    numbers = reader.read(take(table.values(name), tested), Dialect(spellings=table.spellings), {})
    return np.concatenate([reading.numbers, numbers])


def _split_by_test_table(ties: SplitConstraints, is_test: Mask) -> SplitIndices:
    """Keeps the whole test table, and drops the training rows that would leak into it."""
    training, tested = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if len(tested) < MIN_AUDIT_ROWS:
        raise InvaseError(
            f"--test: {len(tested)} row(s) can be scored, and the audit needs {MIN_AUDIT_ROWS}."
        )
    lost = np.isin(ties.units[training], ties.units[tested])
    cause = "are repeated in the test table, or share a --group with it"
    if ties.times is not None and lost.mean() <= MAX_LOST_SHARE:
        lost |= ties.times[training] >= ties.times[tested].min()
        cause = "are not before the test table's first --time"
    if lost.mean() > MAX_LOST_SHARE:
        raise InvaseError(
            f"--test: {lost.sum():,} of the {len(training):,} rows to train on {cause}. "
            "Give a test table that is apart from them."
        )
    return shuffled(training[~lost]), shuffled(tested)


def _check(fitted: SplitConstraints, audited: int, requested: Split) -> None:
    if audited < MIN_AUDIT_ROWS or not len(fitted.units) or not fitted.folds(FOLDS, 1):
        named = [name for name in (requested.time, requested.group) if name is not None]
        what = f"values of {_listed(named)}" if named else "rows"
        raise InvaseError(
            f"There are too few different {what} to hold some out for the audit, and others "
            "again while training."
        )


def _listed(names: Sequence[str]) -> str:
    return " and ".join(map(quote, names))
