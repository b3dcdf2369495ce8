"""A file's true labels, read as training read them."""

from itertools import islice

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Feature, LabelColumn, Manifest, Spelling
from invase_service.data.batch import LENIENT, Dialect, Values, match_columns
from invase_service.engine.streaming import Rows
from invase_service.engine.warnings import Warnings
from invase_service.errors import MAX_ERRORS, InvalidInput, InvaseError, plural, quote
from invase_service.evaluation.reservoir import Arrays
from invase_service.modalities.table import encoding
from invase_service.modalities.table.encoding import FIRST_VALUE, MISSING, UNSEEN
from invase_service.modalities.table.histograms import ROUNDING
from invase_service.modalities.table.values import CellErrors, OrderedReader
from invase_service.parsing import cells

# From this share of the labelled rows, labels that the model does not know raise an alarm.
UNKNOWN_ALARM_SHARE = 0.01
# Targets are clipped to this many standard deviations, so that squaring cannot overflow.
MAX_TARGET = 1e4


def find_column(rows: Rows, name: str) -> str | None:
    """Finds a column by name, ignoring padding and letter case as for features."""
    if cells.fold(name) not in map(cells.fold, rows.columns):
        return None
    try:
        return match_columns([name], list(rows.columns))[0]
    except InvalidInput as error:
        raise InvaseError(f"In the data, {error.faults[0].detail}.") from None


def label_column(manifest: Manifest) -> LabelColumn | None:
    """The column of true labels. For an older bundle it is inferred from the target."""
    target = manifest.target
    if target.labels or target.imitates_model:
        return target.labels
    return LabelColumn(name=target.name, classes=list(target.classes))


class TrueLabels:
    def __init__(self, manifest: Manifest) -> None:
        self._target, self._column = manifest.target, label_column(manifest)
        self._weight = manifest.settings.split.weight if manifest.settings.split else None
        self.columns = list(filter(None, [self._column.name if self._column else "", self._weight]))
        self._is_present = False
        self._rows = self._labelled = self._unknown = 0
        self._example = ""

    def read(self, rows: Rows, count: int) -> Arrays:
        """Returns `truth`, shaped like the predictions, with NaN for a missing or unknown label.

        Also returns `weights` if training used them. A row with no positive weight is not scored.
        """
        target, column = self._target, self._column
        truth = np.full((count, len(target.classes) or 2), np.nan)
        if column and (name := find_column(rows, column.name)):
            self._is_present = True
            if target.classes:
                codes = self._codes(rows, name, column)
                known = codes >= FIRST_VALUE
                truth[known] = np.eye(len(target.classes))[codes[known] - FIRST_VALUE]
                self._count_unknown(codes, rows.columns[name])
            else:
                limit = MAX_TARGET * target.scale
                numbers = self._numbers(rows, name, column.spelling)
                truth[:, 0] = numbers.clip(target.centre - limit, target.centre + limit)
                truth[:, 1] = 0
        arrays = {"truth": truth}
        if self._weight and (name := find_column(rows, self._weight)):
            arrays["weights"] = weights = self._numbers(rows, name, Spelling()).astype(np.float64)
            truth[~(weights > 0)] = np.nan
        self._rows += count
        return arrays

    def findings(self, is_scored: bool) -> list[Finding]:
        found, name = [], quote(self._column.name) if self._column else ""
        if self._unknown:
            code = (
                "new_labels"
                if self._unknown >= UNKNOWN_ALARM_SHARE * self._labelled
                else "odd_labels"
            )
            message = (
                f"In {plural(self._unknown, 'row')}, {name} has a label that the model does "
                f"not know, such as {self._example}. Those rows are not scored."
            )
            found.append(Finding(code=code, message=message))
        if not is_scored:
            cause = f"Too few rows have a known {name}"
            if not self._column:
                cause = "This model was trained on another's outputs, with no true labels"
            elif not self._is_present:
                cause = f"The data has no column {name}"
            found.append(Finding(code="no_target", message=f"{cause}, so there are no scores."))
        return found

    def _codes(self, rows: Rows, name: str, column: LabelColumn) -> Indices:
        errors: CellErrors = {}
        values, classes = rows.columns[name], column.classes
        types = set(map(type, classes)) - {type(None)}
        if types <= {int, float}:
            numbers = self._numbers(rows, name, column.spelling)
            distances = np.nan_to_num(abs(numbers[:, None] - np.array(classes, float)), nan=np.inf)
            is_known = distances.min(1) <= abs(numbers) * ROUNDING
            codes = np.where(is_known, FIRST_VALUE + distances.argmin(1), UNSEEN)
            return np.where(np.isnan(numbers), MISSING, codes)
        indices = [position for position, label in enumerate(classes) if label is not None]
        feature = Feature(
            name=name,
            kind="boolean" if types == {bool} else "category",
            categories=[cells.category_text(classes[position]) for position in indices],
            spelling=column.spelling,
        )
        read = encoding.CategoryEncoder(feature).encode(values, LENIENT, errors, Warnings())[0]
        self._raise_errors(name, errors)
        return np.take([MISSING, UNSEEN, *(FIRST_VALUE + p for p in indices)], np.asarray(read))

    def _numbers(self, rows: Rows, name: str, spelling: Spelling) -> Floats:
        errors: CellErrors = {}
        reader = OrderedReader(name, "number", spelling)
        numbers = reader.read(rows.columns[name], _dialect(rows, name, spelling), errors)
        self._raise_errors(name, errors)
        return numbers

    def _raise_errors(self, name: str, errors: CellErrors) -> None:
        messages = [
            f"In row {self._rows + row + 1:,} of the data, column {quote(name)}: {detail}."
            for row, detail in islice(errors.items(), MAX_ERRORS)
        ]
        if messages:
            raise InvaseError("\n".join(messages))

    def _count_unknown(self, codes: Indices, values: Values) -> None:
        unknown = np.flatnonzero(codes == UNSEEN)
        self._unknown += len(unknown)
        self._labelled += int((codes != MISSING).sum())
        if len(unknown) and not self._example:
            self._example = quote(values[unknown[0]])


def _dialect(rows: Rows, name: str, trained: Spelling) -> Dialect:
    """The file's own decimal mark where it shows one, and else that of the training file."""
    if name not in rows.spellings:
        return LENIENT
    return Dialect(
        spellings={name: Spelling(decimal=rows.spellings[name].decimal or trained.decimal)}
    )
