"""Parses a column as numbers, dates, times or durations, and reports invalid cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Spelling
from invase_service.data.batch import LENIENT, Dialect
from invase_service.errors import InvaseError, quote
from invase_service.modalities.table.values import OrderedReader
from invase_service.parsing import cells, durations
from invase_service.parsing.cells import Ambiguous, ParseError
from invase_service.parsing.workbook_cells import FORMULA_ERRORS, Percentage

# Up to this many distinct values may well be categories, whatever they look like.
FEW_VALUES = 20
# A column with at most this many invalid cells is still numbers or dates, and the cells are errors.
# The limit is lower for a column with few distinct values, which could be categories.
INVALID_SHARE, INVALID_SHARE_IF_FEW, INVALID_CELLS_IF_FEW = 0.2, 0.005, 2
# Many distinct numbers mixed with at most this many distinct words are still numbers.
STRAY_WORDS = 2
# Two-digit years only cause a note, so checking the first rows is enough.
YEAR_SAMPLE = 1000
# An error names this many of a column's invalid cells, and counts them all.
MAX_LISTED_CELLS = 10

_POSTCODE_NAME = re.compile(
    r"(?i:(?<![a-z])(zip|plz)(?![a-z])|(zip|post|postal)[\W_]?code)|[a-z](Zip|ZIP)$"
)

OrderedKind = Literal["number", "date", "time", "duration"]


@dataclass
class ParsedColumn:
    """A column's kind and its values, cleaned."""

    kind: Literal["number", "date", "time", "duration", "category", "boolean", "text"]
    spelling: Spelling
    numbers: NDArray[np.float64] | None = None
    """For the ordered kinds; NaN where missing."""
    categories: Counter[str] = field(default_factory=Counter)
    missing: int = 0
    remark: str = ""


class OrderedParser:
    """An attempt to read a column as one of the ordered kinds."""

    def __init__(
        self, name: str, kind: OrderedKind, spelling: Spelling, counts: Counter[tuple[type, Any]]
    ) -> None:
        self.name, self.kind, self.spelling = name, kind, spelling
        self.missing_tokens: list[str] = []
        self.invalid: dict[Any, ParseError] = {}
        self.units: Counter[str] = Counter()
        self.good_values = self.good_cells = self.bad_cells = 0
        self.has_points = False
        by_unit = defaultdict(list)
        for (_, value), count in counts.items():
            if isinstance(value, str) and cells.fold(value) in cells.MISSING_NUMBER_WORDS:
                self.missing_tokens.append(cells.tidy(value))
                continue
            try:
                unit = self._unit(value)
            except ParseError as error:
                self.invalid[value] = error
                self.bad_cells += count
                continue
            self.has_points |= isinstance(value, str) and "." in value
            self.good_values += 1
            self.good_cells += count
            self.units[unit] += count
            by_unit[unit].append((value, count))
        self._mixed_percentages = self._percentage_and_bare(by_unit)
        # $5 beside 500 is one scale, but 5 M beside 500 is not.
        words = [u for u in self.units if u[:1].isalpha() and not cells.CURRENCY_SIGN.fullmatch(u)]
        if len(self.units) > 1 and not words:
            del self.units[""]
            by_unit.pop("", None)
        self.unit = self.units.most_common(1)[0][0] if self.units else ""
        for unit in by_unit.keys() - {self.unit}:
            for value, count in by_unit[unit]:
                self.invalid[value] = ParseError("is not in the same unit as the others")
                self.good_cells, self.bad_cells = self.good_cells - count, self.bad_cells + count

    def _percentage_and_bare(self, by_unit: dict[str, list[tuple[Any, int]]]) -> list[Any]:
        """A text such as 12% and a bare number, which may be on either scale, if both occur."""
        texts = [value for value, _ in by_unit.get("%", []) if isinstance(value, str)]
        bare = (value for value, _ in by_unit.get("", []) if str(value).strip("0., "))
        return [texts[0], other] if texts and (other := next(bare, None)) else []

    def _unit(self, value: Any) -> str:
        if self.kind == "date":
            cells.read_date(value, self.spelling.day_first)
        elif self.kind in durations.READERS:
            durations.READERS[self.kind](value)
        elif isinstance(value, str):
            return cells.read_number(value, self.spelling.decimal)[1]
        else:
            OrderedReader(self.name, "number", self.spelling).read_one(value, LENIENT)
        return "%" if isinstance(value, Percentage) else ""

    @property
    def is_clean(self) -> bool:
        return bool(self.good_cells) and not self.bad_cells

    @property
    def is_postcode_column(self) -> bool:
        """Whether the column is postcodes with a few invalid entries, which are read as missing."""
        return (
            self.kind == "number"
            and bool(_POSTCODE_NAME.search(self.name))
            and self.good_values > FEW_VALUES
            and 0 < self.bad_cells <= INVALID_SHARE * (self.good_cells + self.bad_cells)
        )

    def postcodes(self, values: list[Any]) -> ParsedColumn:
        spelling = Spelling(missing=sorted({*self.missing_tokens} - {""}), postcodes=True)
        dialect = Dialect(spellings={self.name: self.spelling})
        numbers = OrderedReader(self.name, self.kind, spelling).read(values, dialect, {})
        missing = int(np.isnan(numbers).sum())
        remark = f"postcodes; the {missing:,} cell(s) that hold none are taken as missing"
        return ParsedColumn(self.kind, spelling, numbers, missing=missing, remark=remark)

    def accepts(self, forced: bool, values: list[Any], where: Callable[[int], str]) -> bool:
        """Whether the column has this type. Raises if it nearly does, or is ambiguous."""
        ambiguous = [value for value, error in self.invalid.items() if isinstance(error, Ambiguous)]
        if self._mixed_percentages and self.is_clean and not forced:
            both = [f"{quote(v)} on {where(values.index(v))}" for v in self._mixed_percentages]
            raise InvaseError(
                f"Column {quote(self.name)} mixes percentages with bare numbers: "
                f"{' and '.join(both)}. Write them alike, or pass --numeric to read the bare "
                "numbers as fractions, so that 0.12 is 12%."
            )
        if not ambiguous and (forced or self.is_clean):
            return True
        total = self.good_cells + self.bad_cells
        if self.good_values > FEW_VALUES:
            tolerated = INVALID_SHARE * total
        else:
            tolerated = max(INVALID_CELLS_IF_FEW, INVALID_SHARE_IF_FEW * total)
        one_word = self.good_values > FEW_VALUES and len(self.invalid) <= STRAY_WORDS
        if len(ambiguous) > len(self.invalid) / 2 or (ambiguous and forced):
            place = f"Column {quote(self.name)}, {where(values.index(ambiguous[0]))}"
            raise InvaseError(f"{place}: {quote(ambiguous[0])} {self.invalid[ambiguous[0]]}.")
        if not one_word and (
            self.good_values <= 1 or self.bad_cells > min(tolerated, self.good_cells / 2)
        ):
            return False
        invalid = {(type(value), value) for value in self.invalid}  # True equals 1.
        bad = ((row, value) for row, value in enumerate(values) if (type(value), value) in invalid)
        errors = [
            f"{where(row)}: {quote(value)} {self.invalid[value]}"
            for row, value in islice(bad, MAX_LISTED_CELLS)
        ]
        remedy = f" Correct the {self.bad_cells:,} such cell(s), or pass --categorical or --drop"
        remedy += ", or --numeric to read them as missing." if self.kind == "number" else "."
        raise InvaseError(f"Column {quote(self.name)}, {'; '.join(errors)}.{remedy}")

    def reading(self, values: list[Any]) -> ParsedColumn:
        invalid = [cells.tidy(str(value)) for value in self.invalid]
        spelling = Spelling(
            decimal=(self.spelling.decimal or ".") if self.kind == "number" else ".",
            thousands=self.has_points if self.spelling.decimal == "," else None,
            day_first=self.spelling.day_first if self.kind == "date" else None,
            unit=self.unit,
            fractions=self.unit == "%",
            missing=sorted({*self.missing_tokens, *invalid} - {""}),
        )
        if invalid:
            values = [None if not cells.is_null(v) and v in self.invalid else v for v in values]
        dialect = Dialect(spellings={self.name: self.spelling})
        numbers = OrderedReader(self.name, self.kind, spelling).read(values, dialect, {})
        remarks = [f"{self.bad_cells:,} unreadable cell(s) taken as missing"] * bool(invalid)
        errors = [text for text in spelling.missing if text.casefold() in FORMULA_ERRORS]
        remarks += [f"{quote(text)} is missing" for text in errors]
        if self.unit:
            remarks.append(
                "12% is read as 0.12" if spelling.fractions else f"in {quote(self.unit)}"
            )
        remarks += ["decimal comma"] * (spelling.decimal == ",")
        if spelling.day_first is not None:
            remarks.append("day first" if spelling.day_first else "month first")
        if self.kind == "date" and any(
            isinstance(value, str) and cells.has_short_year(value) for value in values[:YEAR_SAMPLE]
        ):
            remarks.append("year last, and its two digits taken as 1969 to 2068")
        missing = int(np.isnan(numbers).sum())
        return ParsedColumn(
            self.kind, spelling, numbers, missing=missing, remark=", ".join(remarks)
        )
