"""Cyclical date features: the hour, weekday and month of a date, in UTC."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
HOUR, DAY = 3600, 86_400
# The calendar module would name these in the machine's language.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
# 1 January 1970 was a Thursday.
FIRST_WEEKDAY = 3


@dataclass(frozen=True)
class Cycle:
    count: Callable[[Integers], Integers]
    """Converts Unix seconds to a running count of hours, days or months."""
    phrases: list[str]
    """The phrase for each position in the cycle, such as "on a Monday"."""

    def positions(self, seconds: NDArray[np.float64]) -> Integers:
        """Each date's position in the cycle, as an index into `phrases`."""
        return self.count(np.floor(seconds).astype(np.int64)) % len(self.phrases)


def _months(seconds: Integers) -> Integers:
    return seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)


CYCLES = {
    "hour": Cycle(lambda s: s // HOUR, [f"in the hour from {hour:02}:00" for hour in range(24)]),
    "weekday": Cycle(lambda s: s // DAY + FIRST_WEEKDAY, [f"on a {day}" for day in WEEKDAYS]),
    "month": Cycle(_months, [f"in {month}" for month in MONTHS]),
}
