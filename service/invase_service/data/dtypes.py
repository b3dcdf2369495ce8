"""Convert a pandas, polars or Arrow column to plain values.

Numeric columns become numpy arrays, for speed. All others become Python objects, which keeps
them exact. A dataframe library is imported only when one of its columns is passed in.
"""

from contextlib import suppress
from datetime import timedelta
from enum import Enum
from importlib import import_module
from typing import Any
from uuid import UUID

import numpy as np

from invase_service.data.batch import Values, listed

# The mean Gregorian month, for intervals that are counted in months.
DAYS_PER_MONTH = 365.2425 / 12
PANDAS_EXTENSIONS = ("pandas.period", "pandas.interval")
_POLARS_NUMBERS = ("Float", "Int", "UInt")


def library_of(value: Any) -> str:
    """The top-level package that defines an object's type, such as "pandas"."""
    return type(value).__module__.partition(".")[0]


def is_categorical(column: Any) -> bool:
    """Whether a column has a categorical, enum or dictionary type."""
    if library_of(column) == "pyarrow":
        return str(column.type).startswith("dictionary")
    return str(getattr(column, "dtype", "")).startswith(("category", "Categorical", "Enum", "dict"))


def column_values(column: Any) -> Values:
    """The values of a series, an Arrow or numpy array, or a list."""
    if library_of(column) == "pyarrow":
        return _from_arrow(column)
    if library_of(column) == "polars":
        return _from_polars(column)
    if hasattr(column, "to_list"):
        return _from_pandas(column)
    if not isinstance(column, np.ndarray):
        return _plain_values(list(column))
    if np.ma.is_masked(column):
        return _plain_values(column.tolist())
    if column.dtype.kind in "mM":
        # tolist() would turn nanosecond values into integers.
        column = column.astype(f"{column.dtype.kind}8[us]")
        return [
            item if type(item) is not int else column[at] for at, item in enumerate(column.tolist())
        ]
    is_numbers = column.ndim == 1 and column.dtype.kind in "iuf"
    return np.asarray(column) if is_numbers else _plain_values(column.tolist())


def _from_pandas(series: Any) -> Values:
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _from_arrow(import_module("pyarrow").array(series))
    if str(series.dtype) == "category":
        return _decoded(listed(column_values(series.array.categories)), series.array.codes)
    if str(series.dtype) in ("str", "string"):
        # A repeated text is then one object, which is made and hashed once.
        codes, distinct = series.factorize()
        return _decoded(distinct.to_list(), codes)
    if str(series.dtype).startswith("Sparse"):
        return column_values(np.asarray(series))
    if series.dtype.kind in "iuf":
        array = series.to_numpy()
        if array.dtype.kind == series.dtype.kind:
            return np.asarray(array)
    return _plain_values(series.to_list())


def _decoded(distinct: list[Any], codes: Any) -> list[Any]:
    """Code -1 is a missing value. Indexing by code keeps integers from becoming floats."""
    return listed(np.fromiter([*distinct, None], object)[codes])


def _from_polars(series: Any) -> Values:
    kind = str(series.dtype)
    if kind.startswith(_POLARS_NUMBERS) and not kind.endswith("128"):
        if kind.startswith("Float") or not series.null_count():
            return np.asarray(series.to_numpy())
    elif kind.startswith(("Date", "Duration")):
        # numpy converts to UTC, and can hold dates outside Python's years 1 to 9999.
        times = column_values(series.to_numpy())
        has_zone = getattr(series.dtype, "time_zone", None)
        if not has_zone or not all(m is None or 1 < getattr(m, "year", 0) < 9999 for m in times):
            return times
    return _plain_values(series.to_list())


def _from_arrow(column: Any) -> Values:
    arrow, kind = import_module("pyarrow"), column.type
    types = arrow.types
    if types.is_dictionary(kind):
        return _from_arrow(column.cast(kind.value_type))
    if getattr(kind, "extension_name", "") in PANDAS_EXTENSIONS:
        return _from_pandas(column.to_pandas())
    if types.is_floating(kind) or (types.is_integer(kind) and not column.null_count):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    # Python's date and time types have only microsecond precision.
    if getattr(kind, "unit", "") == "ns":
        if types.is_timestamp(kind):
            column = column.cast(arrow.timestamp("us", kind.tz), safe=False)
        else:
            arrow_type = arrow.duration if types.is_duration(kind) else arrow.time64
            column = column.cast(arrow_type("us"), safe=False)
    try:
        return _plain_values(column.to_pylist())
    except OverflowError:
        return column_values(column.to_numpy(zero_copy_only=False))


def _plain_values(values: list[Any]) -> list[Any]:
    """Decode bytes, and replace periods, intervals, UUIDs and enums with plain values."""
    types = set(map(type, values))
    if bytes in types:
        # Some Parquet writers store strings as binary.
        with suppress(UnicodeDecodeError):
            values = [value.decode() if type(value) is bytes else value for value in values]
    if any(map(_needs_conversion, types)):
        values = [_plain_value(v) if _needs_conversion(type(v)) else v for v in values]
    return values


def _needs_conversion(kind: type) -> bool:
    return kind.__name__ in ("Period", "Interval", "MonthDayNano") or issubclass(kind, UUID | Enum)


def _plain_value(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if hasattr(value, "months"):
        return timedelta(value.months * DAYS_PER_MONTH + value.days, value.nanoseconds / 1e9)
    # This is the text that a CSV export would hold, so both give the same result.
    return str(value)
