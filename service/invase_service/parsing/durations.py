"""Parse and format times of day and durations. Both are stored as seconds."""

import re
from datetime import time, timedelta
from typing import Any

import numpy as np

from invase_service.arrays import Floats
from invase_service.parsing.cells import Ambiguous, ParseError, tidy

UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}

_TIME = re.compile(
    r"(?i)(?P<hour>[01]?[0-9]|2[0-3]|24(?=[0:.]+$)):(?P<minute>[0-5][0-9])"
    # A UTC offset is accepted only after seconds, or the range 09:00-17:00 would parse as a time.
    r"(:(?P<second>[0-5][0-9](\.[0-9]{1,9})?)(Z|[+-](0[0-9]|1[0-4]):?[0-9]{2})?)?"
    r"( ?(?P<half>[ap])\.?m\.?)?"
)
_COUNT = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_DURATIONS = [
    # ISO 8601: P1DT2H30M.
    re.compile(
        rf"(?P<minus>-)?P(?=.*[0-9])((?P<day>-?{_COUNT})D)?"
        rf"(T((?P<hour>{_COUNT})H)?((?P<minute>{_COUNT})M)?((?P<second>{_COUNT})S)?)?"
    ),
    # Python, pandas and spreadsheets: 1 day, 2:30:00. In -1 days +23:00:00, the hours are added.
    re.compile(
        r"((?P<day>-?[0-9]{1,9}) days?,? \+?|(?P<minus>-))?(?P<hour>[0-9]{1,9}):"
        r"(?P<minute>[0-5][0-9]):(?P<second>[0-5][0-9](\.[0-9]{1,9})?)"
    ),
    # Informal: 1d 2h 30m, or 1 day 2 hours. Alone, 3d, 5m and 20s often mean something else.
    re.compile(
        rf"(?P<minus>-)?(?=[0-9])(?!{_COUNT} ?[dms]$)((?P<day>{_COUNT}) ?d(ays?)?,? ?)?"
        rf"((?P<hour>{_COUNT}) ?h((ou)?rs?)?,? ?)?((?P<minute>{_COUNT}) ?m(in(ute)?s?)?,? ?)?"
        rf"((?P<second>{_COUNT}) ?s(ec(ond)?s?)?)?"
    ),
]
_TWO_PARTS = re.compile(r"[0-9]{1,3}:[0-5][0-9]")


def read_time(value: Any) -> float:
    """Parse a time of day as seconds since local midnight. A UTC offset is ignored."""
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    match = _TIME.fullmatch(tidy(value)) if isinstance(value, str) else None
    if not match or (match["half"] and int(match["hour"]) > 12):
        raise ParseError("is not a time of day, such as 14:05")
    seconds = _seconds(match)
    if match["half"]:
        noon = 12 * UNITS["hour"]
        return round(seconds % noon + noon * (match["half"].lower() == "p"), 9)
    return seconds


def read_duration(value: Any) -> float:
    """Parse a duration as seconds. A bare number is rejected, because its unit is unknown."""
    if isinstance(value, timedelta):
        return value / timedelta(seconds=1)
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, str):
        text = tidy(value)
        for pattern in _DURATIONS:
            if match := pattern.fullmatch(text):
                if abs(seconds := _seconds(match)) >= timedelta.max.days * UNITS["day"]:
                    raise ParseError("is too long for a duration")
                return -seconds if match["minus"] else seconds
        if _TWO_PARTS.fullmatch(text):
            raise Ambiguous(
                "may be hours and minutes, or minutes and seconds; write it as h:mm:ss, "
                "or leave the column out with --drop"
            )
    raise ParseError("is not a length of time, such as 1:30:00, 90 minutes or PT1H30M")


READERS = {"time": read_time, "duration": read_duration}


def written(kind: str, seconds: float) -> tuple[str, str]:
    """Format a time or a duration twice: in ISO 8601, and for use in a sentence."""
    whole, _, digits = f"{abs(seconds):.{9 if abs(seconds) < 1 else 6}f}".partition(".")
    minutes, second = divmod(int(whole), 60)
    hours, minute = divmod(minutes, 60)
    fraction = f".{digits}".rstrip("0").rstrip(".")
    if kind == "time":
        shown = f"{hours:02}:{minute:02}"
        return f"{shown}:{second:02}{fraction}", shown + f":{second:02}" * bool(second)
    parts = *divmod(hours, 24), minute, f"{second}{fraction}"
    counts = dict(zip(UNITS, map(str, parts), strict=True))
    used = {unit: count for unit, count in counts.items() if count != "0"} or {"second": "0"}
    clock = "".join(count + unit[0].upper() for unit, count in used.items() if unit != "day")
    iso = "P" + f"{counts['day']}D" * ("day" in used) + f"T{clock}" * bool(clock)
    # A sentence shows only the two largest units.
    largest = [*UNITS][[*UNITS].index(next(iter(used))) :][:2]
    words = [f"{used[unit]} {unit}{'s' * (used[unit] != '1')}" for unit in largest if unit in used]
    return "-" * (seconds < 0) + iso, "minus " * (seconds < 0) + " ".join(words)


def axis_values(kind: str, name: str, seconds: Floats) -> tuple[str, Floats]:
    """An axis label and values for a plot, converted to a suitable unit."""
    if kind == "time":
        return f"{name} (hour of the day)", seconds / UNITS["hour"]
    longest = np.nanmax(abs(seconds), initial=0)
    unit = next((unit for unit, size in UNITS.items() if longest >= 3 * size), "second")
    return f"{name} ({unit}s)", seconds / UNITS[unit]


def _seconds(match: re.Match[str]) -> float:
    parts = match.groupdict()
    return round(sum(float(parts.get(unit) or 0) * size for unit, size in UNITS.items()), 9)
