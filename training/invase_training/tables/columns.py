"""Deciding what a column is: numbers, dates, categories, or something to leave out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from invase_service.batch import Batch, Values
from invase_service.errors import InvaseError, quote
from invase_service.manifest import Spelling
from invase_service.tables import spelling as cells
from invase_service.tables.encoding import OrderedReader, plain_numbers
from invase_service.tables.spelling import Ambiguous, Unreadable

MAX_CATEGORIES = 50_000
FEW_VALUES = 20
Forced = Literal["categorical", "numeric"] | None

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index)$)|[a-z](Id|ID)$|^column 1$|^Unnamed: 0$")
_CODE = re.compile(r"[A-Z]{2}|APAC|EMEA|LATAM")


@dataclass
class Reading:
    """A column's kind and its values, cleaned."""

    kind: Literal["number", "date", "category", "boolean"]
    spelling: Spelling
    numbers: NDArray[np.float64] | None = None
    """For numbers and dates; NaN where missing."""
    categories: Counter[str] = field(default_factory=Counter)
    missing: int = 0
    remark: str = ""


def read_column(
    name: str, values: Values, spelling: Spelling, forced: Forced, where: Callable[[int], str]
) -> Reading:
    """Raises where a few cells spoil a column of numbers or dates, rather than retype it."""
    if forced != "categorical":
        numbers = plain_numbers(values, spelling.decimal)
        is_text = len(values) and isinstance(values[0], str)
        if numbers is not None and not np.isinf(numbers).any():
            missing = int(np.isnan(numbers).sum())
            if not (missing and is_text):
                return Reading("number", Spelling(), numbers, missing=missing)
    cells_of = values.tolist() if isinstance(values, np.ndarray) else list(values)
    counts = _count(cells_of)
    if forced != "categorical":
        texts = [value for _, value in counts if isinstance(value, str)]
        if spelling.day_first is None:
            spelling = spelling.model_copy(update={"day_first": cells.day_comes_first(texts)})
        if spelling.decimal is None:
            spelling = spelling.model_copy(update={"decimal": cells.decimal_mark(texts)})
        for kind in ("number", "date"):
            if forced is None or kind == "number":
                trial = _Trial(name, kind, spelling, counts)
                if trial.holds(forced == "numeric", lambda v: where(cells_of.index(v))):
                    return trial.reading(cells_of)
    return _categories(counts, case_sensitive=forced == "categorical")


def reason_to_leave_out(name: str, reading: Reading, rows: int, forced: Forced) -> str | None:
    present = rows - reading.missing
    if reading.numbers is not None:
        distinct = np.unique(reading.numbers[~np.isnan(reading.numbers)])
        count = len(distinct)
    else:
        count = len(reading.categories)
    if present < 3 and not (present and forced):
        return f"it has only {present} value(s)" if present else "it has no values"
    if count == 1 and not reading.missing:
        return "it is constant"
    if forced is None and reading.kind == "number" and count == present > FEW_VALUES:
        counts_up = distinct[-1] / 2 - distinct[0] / 2 < 0.55 * count and not reading.missing
        if (distinct % 1 == 0).all() and (counts_up or _ID_NAME.search(name)):
            return "it looks like an id (--numeric keeps it)"
    if forced is None and reading.numbers is None and count > FEW_VALUES:
        singles = sum(seen == 1 for seen in reading.categories.values())
        is_prose = sum(text.count(" ") for text in reading.categories) > 2 * count
        # A code that is often absent, such as a cabin number, says something by its absence.
        if singles > present / 2 and (is_prose or reading.missing < rows / 20):
            return f"it looks like {'free text' if is_prose else 'an id'} (--categorical keeps it)"
    if reading.numbers is None and count > MAX_CATEGORIES:
        raise InvaseError(
            f"{quote(name)} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Group them, or leave it out with --drop."
        )
    return None


def _count(values: list[Any]) -> Counter[tuple[type, Any]]:
    """With the type beside each value, since True equals 1. Nulls become None."""
    try:
        counts = Counter(zip(map(type, values), values, strict=True))
    except TypeError:
        raise Unreadable("is a list or an object") from None
    for key in [key for key in counts if key[0] is not str and cells.is_null(key[1])]:
        counts[str, ""] += counts.pop(key)
    return counts


class _Trial:
    """An attempt to read a column as numbers, or as dates."""

    def __init__(
        self, name: str, kind: str, spelling: Spelling, counts: Counter[tuple[type, Any]]
    ) -> None:
        self.name, self.kind, self.spelling = name, kind, spelling
        self.gaps: list[str] = []
        self.spoilt: dict[Any, Unreadable] = {}
        self.units: Counter[str] = Counter()
        self.good_values = self.good_cells = self.bad_cells = 0
        by_unit = defaultdict(list)
        for (_, value), count in counts.items():
            if isinstance(value, str) and cells.fold(value) in cells.NUMBER_GAPS:
                self.gaps.append(cells.tidy(value))
                continue
            try:
                unit = self._unit(value)
            except Unreadable as error:
                self.spoilt[value] = error
                self.bad_cells += count
                continue
            self.good_values += 1
            self.good_cells += count
            if unit:
                self.units[unit] += count
                by_unit[unit].append((value, count))
        self.unit = self.units.most_common(1)[0][0] if self.units else ""
        for unit in by_unit.keys() - {self.unit}:
            for value, count in by_unit[unit]:
                self.spoilt[value] = Unreadable(f"is not in {quote(self.unit)}, as others are")
                self.good_cells, self.bad_cells = self.good_cells - count, self.bad_cells + count

    def _unit(self, value: Any) -> str:
        if self.kind == "date":
            cells.read_date(value, self.spelling.day_first)
        elif isinstance(value, str):
            return cells.read_number(value, self.spelling.decimal)[1]
        else:
            OrderedReader("number", self.spelling).read_one(value, Batch([]))
        return ""

    def holds(self, forced: bool, where: Callable[[Any], str]) -> bool:
        ambiguous = [value for value, error in self.spoilt.items() if isinstance(error, Ambiguous)]
        if not ambiguous and (forced or (self.good_cells and not self.bad_cells)):
            return True
        total = self.good_cells + self.bad_cells
        tolerated = 0.2 * total if self.good_values > FEW_VALUES else max(2, 0.005 * total)
        if len(ambiguous) > len(self.spoilt) / 2 or (ambiguous and forced):
            value, remedy = ambiguous[0], ""
        elif self.good_values > 1 and self.bad_cells <= min(tolerated, self.good_cells / 2):
            value = next(iter(self.spoilt))
            remedy = f" Mend the {self.bad_cells:,} such cell(s), or pass --categorical or --drop"
            remedy += ", or --numeric to read them as missing." if self.kind == "number" else "."
        else:
            return False
        place = f"Column {quote(self.name)}, {where(value)}"
        raise InvaseError(f"{place}: {quote(value)} {self.spoilt[value]}.{remedy}")

    def reading(self, values: list[Any]) -> Reading:
        spoilt = [cells.tidy(str(value)) for value in self.spoilt]
        spelling = Spelling(
            decimal=(self.spelling.decimal or ".") if self.kind == "number" else ".",
            day_first=self.spelling.day_first if self.kind == "date" else None,
            unit=self.unit,
            missing=sorted({*self.gaps, *spoilt} - {""}),
        )
        if spoilt:
            values = [None if not cells.is_null(v) and v in self.spoilt else v for v in values]
        batch = Batch([], spelling=self.spelling)
        numbers = OrderedReader(self.kind, spelling).read(values, batch, {})
        remarks = [f"{self.bad_cells:,} unreadable cell(s) taken as missing"] * bool(spoilt)
        remarks += [f"in {quote(self.unit)}"] * bool(self.unit)
        remarks += ["decimal comma"] * (spelling.decimal == ",")
        if spelling.day_first is not None:
            remarks.append("day first" if spelling.day_first else "month first")
        kind: Literal["number", "date"] = "date" if self.kind == "date" else "number"
        missing = int(np.isnan(numbers).sum())
        return Reading(kind, spelling, numbers, missing=missing, remark=", ".join(remarks))


def _categories(counts: Counter[tuple[type, Any]], case_sensitive: bool) -> Reading:
    texts: Counter[str] = Counter()
    for (_, value), count in counts.items():
        texts[cells.category_text(value)] += count
    gaps = {text for text in texts if text.casefold() in cells.GAPS}
    # Among codes such as US and ZA, or beside true blanks, NA is Namibia or North America.
    # Na and Nan, in that case, are names.
    if "" in texts or any(_CODE.fullmatch(text) for text in texts.keys() - gaps):
        gaps -= {"NA", "na"}
    gaps -= {"Na", "Nan"}
    missing = sum(texts.pop(text) for text in gaps)
    categories: Counter[str] = Counter()
    spelt: dict[str, str] = {}
    for text, count in sorted(texts.items(), key=lambda item: (-item[1], item[0])):
        categories[spelt.setdefault(text if case_sensitive else text.casefold(), text)] += count
    remarks = [f"{quote(text)} is missing" for text in sorted(gaps - {""})]
    if merged := len(texts) - len(categories):
        remarks.append(f"{merged} merged by letter case (--categorical keeps them apart)")
    is_boolean = categories and categories.keys() <= {"true", "false"}
    return Reading(
        "boolean" if is_boolean else "category",
        Spelling(
            missing=sorted(gaps - {""}),
            case_sensitive=case_sensitive and len({text.casefold() for text in texts}) < len(texts),
        ),
        categories=categories,
        missing=missing,
        remark=", ".join(remarks),
    )
