"""Special (sentinel) values such as -1 or 999: reads declared ones and detects likely ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Special
from invase_service.errors import InvaseError, plural, quote
from invase_service.modalities.table.encoding import is_special
from invase_service.wording.features import special_values
from invase_service.wording.file import Wording, place
from invase_training.data.ordered import ParsedColumn

# A column has few distinct sentinel values, and each occurs in several rows.
MAX_SENTINELS, MIN_SENTINEL_ROWS = 5, 5
# A sentinel is this many typical steps from the real values, or this many times as frequent as the
# nearest one.
SEPARATION = 3
NINES = [10.0**digits - 1 for digits in range(2, 11)]
MAX_NAMED = 3


def declared_values(name: str, reading: ParsedColumn, wording: Wording) -> list[Special]:
    numbers = reading.numbers

    def occurs(special: Special) -> bool:
        return numbers is not None and bool(is_special(numbers, special).any())

    categories = reading.categories if numbers is None else None
    return special_values(wording, name, reading.kind, reading.spelling, categories, occurs)


def quantities(name: str, reading: ParsedColumn, special: Sequence[Special]) -> ParsedColumn:
    """The parsed column with its special values replaced by NaN."""
    if reading.numbers is None or not special:
        return reading
    states = np.any([is_special(reading.numbers, one) for one in special], axis=0)
    numbers = np.where(states, np.nan, reading.numbers)
    if np.isnan(numbers).all():
        raise InvaseError(
            f"{place('features', name)}: every value is special. Pass --categorical {quote(name)}."
        )
    return replace(reading, numbers=numbers)


def undeclared_codes(readings: Mapping[str, ParsedColumn]) -> list[Finding]:
    """Warns of likely sentinels. Declared ones must already be removed from `readings`."""
    found = {
        name: codes
        for name, reading in readings.items()
        if reading.kind == "number" and reading.numbers is not None
        if (codes := list(_likely_sentinels(reading.numbers)))
    }
    if not found:
        return []
    named = [f"{', '.join(f'{c:.0f}' for c in found[name])} in {quote(name)}" for name in found]
    more = len(named) - MAX_NAMED
    listed = "; ".join(named[:MAX_NAMED])
    listed += f"; and more in {plural(more, 'other column')}" * (more > 0)
    message = (
        f"Some values look like codes, but were read as quantities: {listed}. If they mean "
        'something like "no record", declare them as special values with --wording.'
    )
    return [Finding(code="undeclared_codes", message=message)]


def _likely_sentinels(numbers: Floats) -> Iterator[float]:
    """A few whole negative numbers under values that are never negative, or 99, 999 and so on."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    first = int(values.searchsorted(0))
    if len(values) - first <= MAX_SENTINELS:
        return
    step = np.median(np.diff(values[first:]))
    if 0 < first <= MAX_SENTINELS and (values[:first] % 1 == 0).all():
        is_apart = values[first] - values[first - 1] >= SEPARATION * step
        if (is_apart and counts[:first].mean() >= MIN_SENTINEL_ROWS) or _is_spike(
            counts, first - 1, first
        ):
            yield from values[:first].tolist()
    if values[-1] in NINES and counts[-1] >= MIN_SENTINEL_ROWS:
        # A long tail has wide spacing anyway, so the distance is compared with the whole range.
        is_apart = SEPARATION * (values[-1] - values[-2]) >= values[-2] - values[first]
        if is_apart or _is_spike(counts, -1, -2):
            yield float(values[-1])


def _is_spike(counts: Indices, code: int, neighbour: int) -> bool:
    return bool(counts[code] >= SEPARATION * max(counts[neighbour], MIN_SENTINEL_ROWS))
