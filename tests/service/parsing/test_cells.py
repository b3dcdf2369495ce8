from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invase_service.parsing.cells import (
    Ambiguous,
    ParseError,
    category_text,
    read_date,
    read_number,
)


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        (" 29.85 ", ".", (29.85, "")),
        ("29,85", ",", (29.85, "")),
        ("29,85", None, (29.85, "")),
        ("1,234.5", ".", (1234.5, "")),
        ("1.234,5", None, (1234.5, "")),
        ("1\u00a0234,5", ",", (1234.5, "")),
        ("1.234", ",", (1234, "")),
        ("0,125", None, (0.125, "")),
        ("\u22123", ".", (-3, "")),
        ("(12.5)", ".", (-12.5, "")),
        ("12.5-", ".", (-12.5, "")),
        ("-$1,200", ".", (-1200, "$")),
        ("12 kg", ".", (12, "kg")),
        ("2,5E-3", ",", (0.0025, "")),
    ],
)
def test_numbers(text, decimal, expected):
    assert read_number(text, decimal) == expected


@pytest.mark.parametrize(
    "text", ["1_2", "1,2,3", "12,34", "1e999", "inf", "3+", "1-2", "", "12,34.567,8"]
)
def test_what_is_not_a_number(text):
    with pytest.raises(ParseError):
        read_number(text, ".")


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_is_read_back_with_either_mark(number):
    assert read_number(repr(number), ".")[0] == number
    assert read_number(repr(number).replace(".", ","), ",")[0] == number


@given(st.text(max_size=12) | st.text("0123456789.,-/ e:T", max_size=16))
def test_any_text_is_read_or_rejected(text):
    for read in (read_number, read_date):
        try:
            assert read(text, None) is not None
        except ParseError:
            continue


@pytest.mark.parametrize(
    "value",
    [
        *["2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024"],
        *["January 31, 2024", "31-JAN-24", "2024-01-31T01:00:00+01:00", "1/31/2024 12:00 AM"],
        *["2024-01-31 02:00 UTC+02:00", "Wed Jan 31 2024 02:00:00 GMT+0200"],
        date(2024, 1, 31),
    ],
)
def test_dates(value):
    assert read_date(value, None) == datetime(2024, 1, 31, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("time", ["10:00 +25:00", "10:00 EST", "1:" + "9" * 40])
def test_a_time_that_is_impossible_or_depends_on_the_machine_is_rejected(time):
    with pytest.raises(ParseError):
        read_date(f"31 Jan 2024 {time}", None)


def test_what_has_two_readings_is_not_guessed_at():
    with pytest.raises(Ambiguous, match="--decimal"):
        read_number("1,234", None)
    with pytest.raises(Ambiguous, match="--date-order"):
        read_date("01/02/2024", None)


@pytest.mark.parametrize(
    ("spellings", "text"),
    [
        ([2, 2.0, "2", " 2.0"], "2"),
        ([True, "TRUE", "True"], "true"),
        ([2**70 + 1, str(2**70 + 1)], "1180591620717411303425"),
        (["007"], "007"),
        (["Zo\u00eb", "Zoe\u0308"], "Zo\u00eb"),
    ],
)
def test_one_category_has_one_text(spellings, text):
    assert {category_text(value) for value in spellings} == {text}


@pytest.mark.parametrize("text", ["10²", "2³⁴", "10₂", "1½", "²5", "1.⁵", "5①", "10⁻³"])
def test_a_small_digit_is_not_joined_to_a_number(text):
    with pytest.raises(ParseError):
        read_number(text, ".")
    assert category_text("10²") == "10²"


@pytest.mark.parametrize("zero", [0xFF10, 0x0660, 0x0966])
def test_digits_of_any_script_are_read(zero):
    script = {ord("0") + digit: zero + digit for digit in range(10)}
    assert read_number("1,204.5".translate(script), None) == (1204.5, "")
    assert read_date("31/01/70".translate(script), None) == 30 * 86_400


@pytest.mark.parametrize("year", [1969, 1970, 1999, 2000, 2031, 2068])
@pytest.mark.parametrize(
    "form",
    ["%d/%m/%y", "%d-%b-%y", "%d%b%y", "%d %B %y", "%b %d, %y", "%a, %d %b %y %H:%M:%S +0000"],
)
def test_two_digits_mean_one_year_in_every_spelling(year, form):
    moment = datetime(year, 1, 31, tzinfo=UTC)
    assert read_date(moment.strftime(form), None) == moment.timestamp()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("9999-12-31T23:59:59-05:00", "9999-12-31T23:59:59"),
        ("0001-01-01T00:00:00+05:00", "0001-01-01"),
        ("31 Jan 0001", "0001-01-31"),
        (np.datetime64("400000-01-01"), "9999-12-31T23:59:59"),
        (np.datetime64("1500-01-01"), "1500-01-01"),
        (pd.Timestamp(np.datetime64("20000-01-01", "s")), "9999-12-31T23:59:59"),
        (pd.Timestamp(np.datetime64("9999-12-31", "s")), "9999-12-31"),
    ],
    ids=range(7),
)
def test_a_far_date_stays_in_the_calendar(value, expected):
    assert read_date(value, None) == np.datetime64(expected, "s").astype(int)
