"""`--by`: scores, decisions and reasons for each value of a column."""

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Manifest, label_text
from invase_service.data.batch import listed
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.predictions import class_to_show
from invase_service.engine.reason_items import ReasonItems
from invase_service.engine.streaming import Rows
from invase_service.errors import InvaseError, plural, quote, suggest
from invase_service.evaluation.accumulator import Accumulator
from invase_service.evaluation.drift import SIGNIFICANCE_LEVEL, g_test
from invase_service.evaluation.population import MAX_REASONS, EffectSums
from invase_service.evaluation.reservoir import Arrays
from invase_service.evaluation.results import GroupAudit
from invase_service.evaluation.true_labels import find_column
from invase_service.parsing import cells

MAX_GROUPS = 100
# The size of each group's sample, as a fraction of the whole file's.
SAMPLE_FRACTION = 0.1
# The four-fifths rule: a ratio of decision rates below 0.8 is reported. Small groups are skipped.
MIN_RATE_RATIO, MIN_GROUP_ROWS = 0.8, 30


class Groups:
    def __init__(self, manifest: Manifest, items: ReasonItems, by: str) -> None:
        self._manifest, self._items, self._by = manifest, items, by
        self._effects: dict[str, EffectSums] = {}
        self._accumulators: dict[str, Accumulator] = {}

    def add(
        self, rows: Rows, explanations: ExplanationBatch, truth: Arrays, effects: Floats | None
    ) -> None:
        """`effects` come from `Population.add`. A model without reasons has none."""
        if (name := find_column(rows, self._by)) is None:
            hint = suggest(self._by, rows.columns)
            raise InvaseError(f"The data has no column {quote(self._by)} to group by.{hint}")
        members: dict[str, list[int]] = {}
        for row, value in enumerate(listed(rows.columns[name])):
            members.setdefault(self._group_key(value), []).append(row)
        if len(members.keys() | self._accumulators.keys()) > MAX_GROUPS:
            raise InvaseError(
                f"{quote(name)} has over {MAX_GROUPS} values, which is too many to group by. "
                "Add a column that puts them in a few bands, and group by that."
            )
        for text, indices in members.items():
            if text not in self._accumulators:
                self._accumulators[text] = Accumulator(self._manifest, SAMPLE_FRACTION)
            self._accumulators[text].add(explanations, truth, np.array(indices))
            if effects is not None:
                self._effects.setdefault(text, EffectSums(self._items)).add(effects[indices])

    def results(self) -> list[GroupAudit]:
        """One result per group, largest group first."""
        accumulators = sorted(self._accumulators.items(), key=lambda item: (-item[1].rows, item[0]))
        return [self._group(text, accumulator) for text, accumulator in accumulators]

    def findings(self) -> list[Finding]:
        large = {text: t for text, t in self._accumulators.items() if t.rows >= MIN_GROUP_ROWS}
        found = self._differences(large)
        if self._manifest.target.classes and (small := len(self._accumulators) - len(large)):
            message = (
                f"The decisions of {plural(small, 'group')} with under {MIN_GROUP_ROWS} "
                "rows were not compared with the others."
            )
            found.append(Finding(code="partly_checked", message=message))
        return found

    def _differences(self, large: dict[str, Accumulator]) -> list[Finding]:
        target = self._manifest.target
        if not target.classes or len(large) < 2:
            return []
        decided = np.sum([t.decisions for t in large.values()], 0)
        label = class_to_show(target, self._manifest.base or decided.tolist())
        assert label is not None
        given = np.array([t.decisions[target.classes.index(label)] for t in large.values()])
        rows = np.array([t.rows for t in large.values()])
        rates, names = given / rows, [quote(text) if text else "no value" for text in large]
        low, high = rates.argmin(), rates.argmax()
        # Being rejected less often and being accepted more often are the same difference.
        pairs = [(rates[low], rates[high]), (1 - rates[high], 1 - rates[low])]
        is_large = any(less < MIN_RATE_RATIO * more for less, more in pairs)
        if not is_large or g_test(np.c_[given, rows - given]) >= SIGNIFICANCE_LEVEL:
            return []
        message = (
            f"Decisions differ by {quote(self._by)}: the label is {quote(label)} for "
            f"{rates[high]:.0%} of rows with {names[high]}, and {rates[low]:.0%} of those with "
            f"{names[low]}. The groups may truly differ, so compare their scores and reasons."
        )
        return [Finding(code="groups_differ", message=message)]

    def _group_key(self, value: object) -> str:
        """The group's key: empty for a missing value. Text such as NA is an ordinary key."""
        try:
            return "" if cells.is_null(value) else cells.category_text(value)
        except cells.ParseError as error:
            raise InvaseError(f"In column {quote(self._by)}, {quote(value)} {error}.") from None

    def _group(self, text: str, accumulator: Accumulator) -> GroupAudit:
        classes = list(map(label_text, self._manifest.target.classes))
        rates = sorted(accumulator.selection_rates.items(), key=lambda item: -item[1])[:MAX_REASONS]
        decided = (accumulator.decisions / accumulator.rows).tolist()
        return GroupAudit(
            value=text or None,
            rows=accumulator.rows,
            scores=accumulator.scores(),
            decision_rates=dict(zip(classes, decided, strict=True)) if classes else None,
            mean_prediction=None if classes else accumulator.mean_prediction,
            reasons={name: rate for name, rate in rates if rate},
            effects=self._effects[text].largest() if self._effects else None,
        )
