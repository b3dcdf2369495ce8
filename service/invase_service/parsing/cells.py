"""Parse cell values: numbers, dates, categories and missing values."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal

import dateutil.parser
import numpy as np

from invase_service.parsing.workbook_cells import FORMULA_ERRORS

# Shared by all parsers

NUMBER_TYPES = (int, float, Decimal, np.integer, np.floating)
BOOLEAN_TYPES = (bool, np.bool_)
_MAX_LENGTH = 400
# Superscripts, subscripts, circled digits and fractions. NFKC would turn 10² into 102.
_DIGIT_VARIANTS = r"\xb2\xb3\xb9\xbc-\xbe\u2070-\u208e\u2150-\u215f\u2460-\u24ff"
_VARIANT_BY_DIGIT = re.compile(rf"((?<=[\d.,])[{_DIGIT_VARIANTS}]+|[{_DIGIT_VARIANTS}]+(?=[\d.,]))")


class ParseError(ValueError):
    """A value cannot be parsed. The message follows the value in a sentence: "is not a number"."""


class Ambiguous(ParseError):
    """A value can be parsed in two ways, such as 01/02/2024."""


def tidy(text: str) -> str:
    """Strip padding and apply Unicode NFKC normalisation."""
    if not text.isascii():
        parts = _VARIANT_BY_DIGIT.split(text)
        parts[::2] = [unicodedata.normalize("NFKC", part) for part in parts[::2]]
        text = "".join(parts)
    return text.strip(" \t\r\n\0")


def fold(text: str) -> str:
    """Normalise text for case-insensitive comparison."""
    return tidy(text).casefold()


def _ascii_digits(text: str) -> str:
    """Convert the digits of any script, and the Unicode minus sign, to ASCII."""
    text = tidy(text)
    if text.isascii():
        return text
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text).replace("\u2212", "-")


# Numbers

DecimalMark = Literal[".", ","]
# Only common codes are listed: accepting any three capitals would parse the id INV 1042 as money.
CURRENCY_CODES = re.findall(
    r"\w+",
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HUF IDR ILS INR ISK "
    "JPY KES KRW KWD LKR MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD "
    "THB TRY TWD TZS UAH UGX USD VND XAF XOF ZAR",
)
# A currency sign, after its country's letters if it has any: $, R$, HK$.
CURRENCY_SIGN = re.compile(r"[A-Z]{0,3}[$£¥]|[\u0e3f\u20a0-\u20c0]")
# R 12 and RM 101 may be names, so these two need cents.
_CURRENCY_WORDS = r"R[sp]\.?|[Kk]r\.?|S?Fr\.|zł|Kč|S/\.?|(RM|R(?= ))(?=[0-9 ,.]+[.,][0-9]{2}\)?$)"
_AMOUNT = re.compile(
    r"(?P<open>\()?(?P<sign>[+-])?"
    rf"(?P<currency>({CURRENCY_SIGN.pattern}) ?"
    rf"|({'|'.join(CURRENCY_CODES)}|{_CURRENCY_WORDS})( |(?=[0-9]+[.,])))?(?P<inner_sign>-)?"
    r"(?P<digits>[.,]?[0-9]([0-9.,' \u2019]*[0-9])?\.?)(?P<power>[eE][+-]?[0-9]{1,3})?"
    rf"(?P<last_sign>-)?(?P<unit> ?(%|{CURRENCY_SIGN.pattern})| kr\.| (?:[^\W\d]|[°/]){{1,8}})?"
    r"(?(open)\))"
)
_DIGITS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}([{group}' \u2019][0-9]{{3}})+"
        rf"|[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}})"
        rf"(\{mark}[0-9]*)?"
    )
    for mark, group in [(".", ","), (",", r"\.")]
}


def read_number(text: str, decimal: DecimalMark | None) -> tuple[float, str]:
    """Parse a number and its unit: "$1,200.50" gives (1200.5, "$").

    If `decimal` is None, either mark is accepted, and `Ambiguous` is raised when both fit.
    """
    match = _AMOUNT.fullmatch(_ascii_digits(text)) if len(text) < _MAX_LENGTH else None
    if not match:
        raise ParseError("is not a number")
    candidates = {
        float(
            re.sub(rf"[^0-9\{mark}]", "", match["digits"]).replace(",", ".")
            + (match["power"] or "")
        )
        for mark in ([decimal] if decimal else _DIGITS)
        if _DIGITS[mark].fullmatch(match["digits"])
    }
    if len(candidates) > 1:
        raise Ambiguous(
            "may have a decimal or a thousands mark; say which with --decimal, "
            "or in a request send a number"
        )
    if not candidates:
        raise ParseError(f"is not a number with the decimal mark '{decimal or '.'}'")
    number = candidates.pop()
    if not math.isfinite(number):
        raise ParseError("is not a finite number")
    negative = match["open"] or "-" in match.group("sign", "inner_sign", "last_sign")
    return -number if negative else number, (match["currency"] or match["unit"] or "").strip()


def shift_point(number: float, places: int) -> float:
    """Move the decimal point right by `places`, without the rounding error of 0.07 * 100."""
    return float(Decimal(str(number)).scaleb(places))


def decimal_mark(texts: Iterable[str]) -> DecimalMark | None:
    """Infer the decimal mark by majority vote. Returns None if every text is ambiguous."""
    votes: Counter[DecimalMark] = Counter()
    for text in texts:
        if ("." in text or "," in text) and (match := _AMOUNT.fullmatch(_ascii_digits(text))):
            fitting = [mark for mark in (".", ",") if _DIGITS[mark].fullmatch(match["digits"])]
            if len(fitting) == 1:
                votes["." if fitting[0] == "." else ","] += 1
    return votes.most_common(1)[0][0] if votes else None


# Dates

# The first and last Unix second of the years 1 to 9999. Dates outside are clamped to them.
EARLIEST, LATEST = -62_135_596_800, 253_402_300_799
# Two-digit years fall in the century that starts with this year, as in POSIX.
FIRST_SHORT_YEAR = 1969
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)([ T].+)?|(\d{4})-(0[1-9]|1[0-2])")
# A quarter or a week, as pandas writes them. It is parsed as its first day.
_PERIOD = re.compile(r"(?P<year>\d{4})[ -]?Q(?P<quarter>[1-4])|(?P<week>[\d-]{10})/[\d-]{10}")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)([ T,].+)?")
_MONTH_NAME = re.compile(
    r"(?i)(\w{3,9},? )?(\d\d?(st|nd|rd|th)?[ .-]*)?"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ .,-]*"
    r"(\d\d?(st|nd|rd|th)?[ ,-]+)?(?P<year>\d{4}|(?(2)\d\d|(?(5)\d\d|(?!))))([ T,].+)?"
)


def read_date(value: Any, day_first: bool | None) -> float:
    """Parse a date as Unix seconds. A time with no zone is UTC, whatever the machine's zone."""
    if isinstance(value, np.datetime64):
        # Check the range in seconds first, because a distant date overflows in microseconds.
        seconds = int(value.astype("datetime64[s]").astype(np.int64))
        if EARLIEST <= seconds < LATEST:
            return float(value.astype("datetime64[us]").astype(np.int64)) / 1e6
        return _clamp_seconds(seconds)
    if isinstance(value, str) and len(value) < _MAX_LENGTH:
        value = _parse_date(_ascii_digits(value), day_first)
    if not isinstance(value, date):
        raise ParseError("is not a date, such as 2024-01-31")
    parsed = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    if not 1 <= parsed.year <= 9999:  # Only pandas allows such years.
        return _clamp_seconds(math.inf if parsed.year > 0 else -math.inf)
    return _clamp_seconds((parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp())


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Infer the date order from a date such as 31/01/2024. Returns None if all are ambiguous."""
    for text in texts:
        match = _YEAR_LAST.fullmatch(text.strip())
        if match and (int(match[1]) > 12) != (int(match[3]) > 12):
            return int(match[1]) > 12
    return None


def has_short_year(text: str) -> bool:
    """Whether a date is written with a two-digit year."""
    numbered, named = _YEAR_LAST.fullmatch(text.strip()), _MONTH_NAME.fullmatch(text.strip())
    return len(numbered[4] if numbered else named["year"] if named else "") == 2


def _clamp_seconds(seconds: float) -> float:
    return float(min(max(seconds, EARLIEST), LATEST))


def _parse_date(text: str, day_first: bool | None) -> datetime | None:
    if period := _PERIOD.fullmatch(text):
        text = period["week"] or f"{period['year']}-{int(period['quarter']) * 3 - 2:02}"
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = match[1] or match[6], match[3] or match[7], match[4] or "1"
    elif match := _YEAR_LAST.fullmatch(text):
        first, mark, second, year = match.group(1, 2, 3, 4)
        if len(year) == 2:
            if mark == "." and len(first + second) < 4:
                return None  # More likely a version, such as 1.2.10.
            year = _full_year(year)
        day_first = day_comes_first([text]) if day_first is None else day_first
        if day_first is None and int(first) != int(second) and int(first) <= 12:
            raise Ambiguous("may put the day or the month first; say which with --date-order")
        day, month = (first, second) if day_first else (second, first)
    elif named := _MONTH_NAME.fullmatch(text):
        # dateutil would choose the century by today's date.
        start, end = named.span("year")
        year = _full_year(named["year"])
        text = text[:start] + year + text[end:]
    else:
        return None
    try:
        if match:
            text = f"{date(int(year), int(month), int(day))} {(match[5] or '')[1:].strip()}".strip()
        try:
            parsed = datetime.fromisoformat(text)
        except ValueError:
            # dateutil would read GMT+2 as POSIX does, as two hours behind.
            text = re.sub(r"(GMT|UTC)(?=[+-])", "", text)
            parsed = dateutil.parser.parse(text, default=datetime(1970, 1, 1), tzinfos=_zone_offset)
        parsed = parsed.replace(year=int(year))  # dateutil parses 0001 as 2001.
        parsed.utcoffset()
    except (ValueError, ArithmeticError):
        return None
    return parsed


def _full_year(digits: str) -> str:
    if len(digits) > 2:
        return digits
    return str(FIRST_SHORT_YEAR + (int(digits) - FIRST_SHORT_YEAR) % 100)


def _zone_offset(name: str | None, offset: int | None) -> int | None:
    """Reject zone names such as CST, which dateutil would resolve by the machine's own zone."""
    if name and offset is None:
        raise ValueError(name)
    return offset


# Categories

_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][+-]?[0-9]{1,3})?")
_INTEGER_AS_FLOAT = re.compile(r"(-?[1-9][0-9]*|0)\.0*")
_UNSUPPORTED_TYPES: dict[type, str] = {
    bytes: "is binary data",
    complex: "is a complex number",
    tuple: "is a list or an object",
}
# A number with this many characters may be a float32 that was printed as a float64.
_WIDENED_FLOAT32_LENGTH = 14


def category_text(value: Any) -> str:
    """The canonical text of a category: 2, 2.0 and "2" give "2"; True and "TRUE" give "true"."""
    if isinstance(value, BOOLEAN_TYPES):
        return "true" if value else "false"
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, time):
        return value.isoformat()
    if isinstance(value, timedelta | np.timedelta64):
        length = value if isinstance(value, timedelta) else value.astype("m8[us]").item()
        return str(timedelta(length.days, length.seconds, length.microseconds))
    if isinstance(value, NUMBER_TYPES):
        if (isinstance(value, int) and value.bit_length() > 1000) or not math.isfinite(value):
            raise ParseError("is not a finite number")
        number = Decimal(str(value))
        return str(int(number)) if number == int(number) else _shortest_repr(float(number))
    if not isinstance(value, str):
        raise ParseError(_UNSUPPORTED_TYPES.get(type(value), "is not text, a number or a boolean"))
    text = tidy(value)
    if whole := _INTEGER_AS_FLOAT.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def loose_category(text: str) -> str:
    """A comparison key that ignores letter case and number formatting, such as 0.5, 0.50, 50%."""
    if text.endswith("%") and len(text) < 18 and _PLAIN_NUMBER.fullmatch(text[:-1]):
        text = repr(shift_point(float(text[:-1]), -2))
    if text.startswith(("(", "[")):
        # pandas writes the interval (0, 10] as (0.0, 10.0] if its column has a missing value.
        text = re.sub(r"\.0(?=[,\])])", "", text)
    if len(text) < 25 and _PLAIN_NUMBER.fullmatch(text) and abs(number := float(text)) < 2**53:
        shortest = _shortest_repr(number)
        if len(text) < 18 or shortest != repr(number):
            return shortest
    return text.casefold()


def _shortest_repr(number: float) -> str:
    """Format a float without float32 noise: 0.10000000149011612 gives "0.1"."""
    text = repr(number)
    if len(text) >= _WIDENED_FLOAT32_LENGTH and number % 1 and float(np.float32(number)) == number:
        return repr(float(str(np.float32(number))))
    return text


# Missing values

# Missing in any column. "None" and "-" are often real categories, so they are in the second set,
# which applies only to numbers and dates.
MISSING_WORDS = FORMULA_ERRORS.union({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"})
MISSING_NUMBER_WORDS = MISSING_WORDS | {
    "none",
    "nat",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "missing",
    "n.a.",
}
_NAN_TYPES = (float, Decimal, np.floating, np.datetime64, np.timedelta64)


def is_null(value: Any) -> bool:
    """Whether a value is None, NaN, NaT or pandas.NA."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, _NAN_TYPES) and bool(value != value)
