"""The columns that --time, --group and --weight name, read and checked."""

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.errors import InvaseError, quote
from invase_service.parsing import cells
from invase_service.parsing.cells import ParseError
from invase_training.data.columns import Forced, read_column
from invase_training.data.ordered import ParsedColumn
from invase_training.data.raw import RawTable, take
from invase_training.data.splitting.duplicates import value_codes

# A weight under this share of the greatest counts for nothing in 32-bit sums.
MIN_WEIGHT = 1e-30


def read_times(table: RawTable, name: str, rows: Indices) -> Floats:
    reading = _read(table, "--time", name, rows, None)
    if reading.numbers is None:
        raise InvaseError(
            f"--time: {quote(name)} must hold dates, such as 2024-01-31, or numbers that grow "
            "with time."
        )
    _raise_if_any(table, "--time", name, rows, np.isnan(reading.numbers), "has no time")
    return reading.numbers


def read_weights(table: RawTable, name: str, rows: Indices) -> Floats:
    """The weights, scaled so that the largest is 1."""
    reading = _read(table, "--weight", name, rows, "numeric")
    weights = reading.numbers
    assert weights is not None
    _raise_if_any(
        table, "--weight", name, rows, ~np.isfinite(weights), "is missing or not a number"
    )
    _raise_if_any(table, "--weight", name, rows, weights < 0, "is negative")
    if not weights.any():
        raise InvaseError(f"--weight: {quote(name)} is 0 in every row, so no row would count.")
    shares: Floats = weights / weights.max()
    return np.where(shares < MIN_WEIGHT, 0, shares)


def read_groups(table: RawTable, name: str, rows: Indices) -> Indices:
    """A number for each row's group, or -1 where the cell is empty."""
    values = take(table.values(name), rows)
    is_empty = [cells.is_null(v) or (isinstance(v, str) and not v.strip()) for v in values]
    return np.where(is_empty, -1, value_codes(values))


def _read(table: RawTable, option: str, name: str, rows: Indices, forced: Forced) -> ParsedColumn:
    values = take(table.values(name), rows)
    try:
        return read_column(
            name, values, table.spellings[name], forced, lambda i: table.where(rows[i])
        )
    except ParseError as error:
        raise InvaseError(f"{option}: a value of {quote(name)} {error}.") from None


def _raise_if_any(
    table: RawTable, option: str, name: str, rows: Indices, bad: Mask, error_text: str
) -> None:
    if bad.any():
        raise InvaseError(
            f"{option}: {quote(name)} {error_text} on {table.where(rows[bad.argmax()])}. "
            f"Correct or remove the {bad.sum():,} such row(s)."
        )
