"""A pandas, polars or Arrow column as plain values. No library is imported unless it is in use.

Numbers come as an array, which is quick, and anything else as Python objects, which is exact.
"""

from contextlib import suppress
from datetime import timedelta
from enum import Enum
from importlib import import_module
from typing import Any
from uuid import UUID

import numpy as np

from invase_service.data.batch import Values, listed

# The calendar's average, for an interval that is counted in months.
DAYS_A_MONTH = 365.2425 / 12
PANDAS_EXTENSIONS = ("pandas.period", "pandas.interval")
_POLARS_NUMBERS = ("Float", "Int", "UInt")


def library_of(thing: Any) -> str:
    return type(thing).__module__.partition(".")[0]


def is_categorical(column: Any) -> bool:
    if library_of(column) == "pyarrow":
        return str(column.type).startswith("dictionary")
    return str(getattr(column, "dtype", "")).startswith(("category", "Categorical", "Enum", "dict"))


def column_values(column: Any) -> Values:
    """Of a series, an Arrow or numpy array, or a list."""
    if library_of(column) == "pyarrow":
        return _from_arrow(column)
    if library_of(column) == "polars":
        return _from_polars(column)
    if hasattr(column, "to_list"):
        return _from_pandas(column)
    if not isinstance(column, np.ndarray):
        return _plain(list(column))
    if np.ma.is_masked(column):
        return _plain(column.tolist())
    if column.dtype.kind in "mM":
        # As they are, nanoseconds would come out as whole numbers.
        column = column.astype(f"{column.dtype.kind}8[us]")
        return [
            item if type(item) is not int else column[at] for at, item in enumerate(column.tolist())
        ]
    is_numbers = column.ndim == 1 and column.dtype.kind in "iuf"
    return np.asarray(column) if is_numbers else _plain(column.tolist())


def _from_pandas(series: Any) -> Values:
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _from_arrow(import_module("pyarrow").array(series))
    if str(series.dtype) == "category":
        # Code -1 is a gap. Taking the values in any other way turns whole numbers into floats.
        known = [*listed(column_values(series.array.categories)), None]
        return [known[code] for code in series.array.codes.tolist()]
    if str(series.dtype).startswith("Sparse"):
        return column_values(np.asarray(series))
    if series.dtype.kind in "iuf":
        array = series.to_numpy()
        if array.dtype.kind == series.dtype.kind:
            return np.asarray(array)
    return _plain(series.to_list())


def _from_polars(series: Any) -> Values:
    kind = str(series.dtype)
    if kind.startswith(_POLARS_NUMBERS) and not kind.endswith("128"):
        if kind.startswith("Float") or not series.null_count():
            return np.asarray(series.to_numpy())
    elif kind.startswith(("Date", "Duration")):
        # numpy gives UTC, and holds the dates that are beyond Python's calendar.
        moments = column_values(series.to_numpy())
        is_zoned = getattr(series.dtype, "time_zone", None)
        if not is_zoned or not all(m is None or 1 < getattr(m, "year", 0) < 9999 for m in moments):
            return moments
    return _plain(series.to_list())


def _from_arrow(column: Any) -> Values:
    arrow, kind = import_module("pyarrow"), column.type
    types = arrow.types
    if types.is_dictionary(kind):
        return _from_arrow(column.cast(kind.value_type))
    if getattr(kind, "extension_name", "") in PANDAS_EXTENSIONS:
        return _from_pandas(column.to_pandas())
    if types.is_floating(kind) or (types.is_integer(kind) and not column.null_count):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    # Python's own types stop at microseconds.
    if getattr(kind, "unit", "") == "ns":
        if types.is_timestamp(kind):
            column = column.cast(arrow.timestamp("us", kind.tz), safe=False)
        else:
            coarser = arrow.duration if types.is_duration(kind) else arrow.time64
            column = column.cast(coarser("us"), safe=False)
    try:
        return _plain(column.to_pylist())
    except OverflowError:
        return column_values(column.to_numpy(zero_copy_only=False))


def _plain(values: list[Any]) -> list[Any]:
    """With each object that stands for a plain value replaced by that value."""
    types = set(map(type, values))
    if bytes in types:
        # Some writers do not mark text as text.
        with suppress(UnicodeDecodeError):
            values = [value.decode() if type(value) is bytes else value for value in values]
    if any(map(_stands_for_another, types)):
        values = [_stood_for(v) if _stands_for_another(type(v)) else v for v in values]
    return values


def _stands_for_another(kind: type) -> bool:
    return kind.__name__ in ("Period", "Interval", "MonthDayNano") or issubclass(kind, UUID | Enum)


def _stood_for(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if hasattr(value, "months"):
        return timedelta(value.months * DAYS_A_MONTH + value.days, value.nanoseconds / 1e9)
    # The text that a CSV file would hold, so that the two are read alike.
    return str(value)
