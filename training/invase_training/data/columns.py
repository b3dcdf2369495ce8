"""Type inference for a column, and the rules for leaving a column out."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from invase_service.bundle.manifest import Spelling
from invase_service.data.batch import Values
from invase_service.errors import InvaseError, plural, quote
from invase_service.modalities.table.values import plain_numbers
from invase_service.parsing import cells
from invase_service.parsing.cells import ParseError
from invase_training.data.ordered import FEW_VALUES, OrderedParser, ParsedColumn

# Each category has a place in the manifest and a vector in every network.
MAX_CATEGORIES = 50_000
# A column with fewer values than this is left out.
MIN_VALUES = 3
# Distinct integers look like a sequential id if half their range is under this share of their
# count. Consecutive integers give 0.5, and the margin allows for deleted rows.
ID_HALF_RANGE = 0.55
# Values with more spaces than this, on average, are sentences and not names.
PROSE_SPACES = 2
# An id-like column that is missing this often is kept, since its missingness is informative.
ABSENT_ONE_IN = 20
# Huge numbers are read as categories if under this share would stay distinct as floats.
MIN_DISTINCT_SHARE = 0.75
ID_REASON, INDEX_REASON = "it looks like an id", "it is a pandas index"

Forced = Literal["categorical", "numeric"] | None
Counts = Counter[tuple[type, Any]]

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index)$)|[a-z](Id|ID)$|^column 1$|^Unnamed: 0$")
_CODE = re.compile(r"[A-Z]{2}|APAC|EMEA|LATAM")


def read_column(
    name: str,
    values: Values,
    spelling: Spelling,
    forced: Forced,
    where: Callable[[int], str],
    holds_codes: bool = False,
) -> ParsedColumn:
    """Infers a column's type and parses its values.

    A few invalid cells among numbers or dates raise an error, and do not change the type.
    `holds_codes` means that the column's dtype is categorical.
    """
    holds_codes &= forced is None
    if forced != "categorical" and not holds_codes:
        numbers = plain_numbers(values, spelling.decimal)
        is_text = len(values) and isinstance(values[0], str)
        if numbers is not None and not np.isinf(numbers).any():
            missing = int(np.isnan(numbers).sum())
            if not (missing and is_text) and not _loses_precision(values, numbers, forced):
                return ParsedColumn("number", Spelling(), numbers, missing=missing)
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    counts = _count(items)
    if forced != "categorical":
        texts = [value for _, value in counts if isinstance(value, str)]
        if spelling.day_first is None:
            spelling = spelling.model_copy(update={"day_first": cells.day_comes_first(texts)})
        if spelling.decimal is None:
            spelling = spelling.model_copy(update={"decimal": cells.decimal_mark(texts)})
        for attempt in _attempts(name, spelling, counts, forced, holds_codes):
            if not forced and attempt.is_postcode_column:
                return attempt.postcodes(items)
            if attempt.accepts(forced == "numeric", items, where):
                reading = attempt.reading(items)
                if not _loses_precision(items, reading.numbers, forced):
                    return reading
    return _categories(counts, case_sensitive=forced == "categorical")


def _attempts(
    name: str, spelling: Spelling, counts: Counts, forced: Forced, holds_codes: bool
) -> Iterator[OrderedParser]:
    """Tries the ordered types, most likely first."""
    attempt = partial(OrderedParser, name, spelling=spelling, counts=counts)
    if forced:
        yield attempt("number")
        return
    number, is_varied = attempt("number"), len(counts) > FEW_VALUES
    # A categorical of many amounts such as $12.50 was made to save memory, and holds no codes.
    if number.is_clean and (not holds_codes or (number.unit and is_varied)):
        yield number
    # Values such as 45 min and 2 h would be invalid as numbers, since their units differ.
    duration = attempt("duration")
    if not holds_codes and not duration.is_clean:
        yield number
    date = attempt("date")
    if date.is_clean or not holds_codes:
        yield date
    # 9:30:00 is a time of day, unless others are longer than a day. A few such as 16:10 and 21:9
    # are names.
    for clock in sorted([attempt("time"), duration], key=lambda clock: clock.bad_cells):
        if clock.is_clean or (is_varied and not holds_codes):
            yield clock


def reason_to_leave_out(name: str, reading: ParsedColumn, rows: int, forced: Forced) -> str | None:
    if re.fullmatch(r"__index_level_\d+__", name) and not forced:
        return INDEX_REASON
    present = rows - reading.missing
    if reading.numbers is not None:
        distinct = np.unique(reading.numbers[~np.isnan(reading.numbers)])
        count = len(distinct)
    else:
        count = len(reading.categories)
    if present < MIN_VALUES and not (present and forced):
        return f"it has only {plural(present, 'value')}" if present else "it has no values"
    if count == 1 and not reading.missing:
        return "it is constant"
    if forced is None and reading.kind == "number" and count == present > FEW_VALUES:
        counts_up = (
            distinct[-1] / 2 - distinct[0] / 2 < ID_HALF_RANGE * count and not reading.missing
        )
        if (distinct % 1 == 0).all() and (counts_up or _ID_NAME.search(name)):
            return f"{ID_REASON} (--numeric keeps it)"
    if forced is None and reading.numbers is None and count > FEW_VALUES:
        singles = sum(seen == 1 for seen in reading.categories.values())
        is_prose = sum(text.count(" ") for text in reading.categories) > PROSE_SPACES * count
        if singles > present / 2 and (is_prose or reading.missing < rows / ABSENT_ONE_IN):
            return (
                f"{'it looks like free text' if is_prose else ID_REASON} (--categorical keeps it)"
            )
    if reading.numbers is None and count > MAX_CATEGORIES:
        raise InvaseError(
            f"{quote(name)} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Group them, or leave it out with --drop."
        )
    return None


def _loses_precision(values: Values, numbers: Any, forced: Forced) -> bool:
    """Whether converting to floats would merge many values, such as long account numbers."""
    if forced or not (abs(numbers) >= 2**53).any():
        return False
    return len(np.unique(numbers)) < MIN_DISTINCT_SHARE * len({str(value) for value in values})


def _count(values: list[Any]) -> Counts:
    """Counts (type, value) pairs, since True equals 1. Nulls count as empty text."""
    try:
        counts = Counter(zip(map(type, values), values, strict=True))
    except TypeError:
        raise ParseError("is a list or an object") from None
    for key in [key for key in counts if key[0] is not str and cells.is_null(key[1])]:
        counts[str, ""] += counts.pop(key)
    return counts


def _categories(counts: Counts, case_sensitive: bool) -> ParsedColumn:
    texts: Counter[str] = Counter()
    for (_, value), count in counts.items():
        texts[cells.category_text(value)] += count
    missing_tokens = {text for text in texts if text.casefold() in cells.MISSING_WORDS}
    # Among codes such as US and ZA, NA is Namibia or North America. Na and Nan are always names.
    if any(_CODE.fullmatch(text) for text in texts.keys() - missing_tokens):
        missing_tokens -= {"NA", "na"}
    missing_tokens -= {"Na", "Nan"}
    missing = sum(texts.pop(text) for text in missing_tokens)
    categories: Counter[str] = Counter()
    canonical: dict[str, str] = {}
    for text, count in sorted(texts.items(), key=lambda item: (-item[1], item[0])):
        categories[
            canonical.setdefault(text if case_sensitive else cells.loose_category(text), text)
        ] += count
    remarks = [f"{quote(text)} is missing" for text in sorted(missing_tokens - {""})]
    if merged := len(texts) - len(categories):
        remarks.append(f"{merged} merged by spelling; --categorical keeps them apart")
    is_boolean = categories and categories.keys() <= {"true", "false"}
    return ParsedColumn(
        "boolean" if is_boolean else "category",
        Spelling(
            missing=sorted(missing_tokens - {""}),
            case_sensitive=case_sensitive
            and len(set(map(cells.loose_category, texts))) < len(texts),
        ),
        categories=categories,
        missing=missing,
        remark=", ".join(remarks),
    )
