"""Convert any table-like Python object to labelled columns or to rows."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from invase_service.data.batch import Batch, Values, from_columns
from invase_service.data.dtypes import column_values, library_of
from invase_service.errors import ErrorDetail, InvalidInput, printable

# Marks a request whose rows came from a dataframe, so that the server parses them leniently too.
FRAME_HEADER = "Invase-From-Frame"


@dataclass(frozen=True)
class Table:
    """A common view of dataframes, arrays and dicts of columns."""

    labels: Sequence[Any]
    column: Callable[[int], Any]
    """Returns the series, array or list at a column index."""
    frame: Any = None
    """The original pandas, polars or Arrow dataframe, if there is one."""

    @property
    def names(self) -> list[str]:
        return [str(label) for label in self.labels]

    def values(self, index: int) -> Values:
        return column_values(self.column(index))

    def batch(self, names: Sequence[str]) -> Batch:
        present = self.names
        if present and present == [*map(str, range(len(present)))] and names[0] not in present:
            # The table's column order may differ from the model's, so never match by position.
            raise _invalid(
                "the columns have no names. Name them, as in "
                "pandas.DataFrame(values, columns=[...]), after the model's features"
            )
        return from_columns(present, self.values, names)


def as_table_or_rows(data: Any) -> Table | list[Any]:
    """Return a `Table` or a list of dicts. Consumes a generator and collects a lazy frame."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping):
        return _from_column_dict(data) if _holds_columns(data) else _with_string_keys([data])
    if not isinstance(data, list) and (table := _as_table(data)):
        return table
    if isinstance(data, str | bytes | os.PathLike):
        raise _invalid("this is text or a path. Read the file into a frame, or use invase explain")
    if not isinstance(data, Iterable):
        raise _unsupported_type(data)
    rows = list(data)
    if rows and not isinstance(rows[0], Mapping):
        # Rows from itertuples or iloc come from a dataframe, where NaN is a missing value.
        records = [_as_record(row) for row in rows]
        if all(isinstance(record, Mapping) for record in records):
            return table_of_rows(records)
    return _with_string_keys(rows)


def table_of(data: Any) -> Table:
    """Like `as_table_or_rows`, but always returns a `Table`."""
    found = as_table_or_rows(data)
    return found if isinstance(found, Table) else table_of_rows(found)


def table_of_rows(rows: Sequence[Any]) -> Table:
    """Build a table from dicts. A key that a row lacks is a missing value."""
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise _invalid("a row must be a dict, from each column's name to its value", index)
    labels = list(dict.fromkeys(key for row in rows for key in row))
    return Table(labels, lambda at: [row.get(labels[at]) for row in rows])


def _as_table(data: Any) -> Table | None:
    library, kind = library_of(data), type(data).__name__
    if library == "polars" and kind == "LazyFrame":
        try:
            data = data.collect()
        except import_module("polars").exceptions.PolarsError as error:
            raise _invalid(f"the LazyFrame fails: {printable(str(error), 200)}") from error
    if library == "polars" and hasattr(data, "columns"):
        return Table(data.columns, data.to_series, data)
    if hasattr(data, "compute") or hasattr(data, "toPandas"):
        raise _invalid("this frame is not in memory. Call .compute() or .toPandas() on it first")
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Table(list(data.columns), lambda at: data.iloc[:, at], data)
    if hasattr(data, "iloc") or library == "polars":
        return _from_series(data)
    if isinstance(data, np.ndarray):
        return _from_array(data)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "type"):
        table = import_module("pyarrow").table(data)
        return Table(table.column_names, table.column, table)
    return None


def _from_series(series: Any) -> Table | None:
    """Treat a series as one row. Returns None for a series of dicts, which holds many rows."""
    if not hasattr(series, "to_list"):
        raise _unsupported_type(series)
    values = series.to_list()
    if all(isinstance(value, Mapping) for value in values):
        return None
    if not hasattr(series, "index"):
        raise _invalid("a polars Series has no names for its values. Pass a frame, as in frame[:1]")
    return Table(list(series.index), lambda at: [values[at]])


def _from_array(array: Any) -> Table | None:
    if names := array.dtype.names:
        return Table(names, lambda at: array[names[at]].reshape(-1, *array.dtype[at].shape))
    if array.ndim == 1 and all(isinstance(row, Mapping) for row in array):
        return None
    if array.ndim not in (1, 2):
        raise _invalid(f"an array must be rows by columns, and this has the shape {array.shape}")
    matrix = np.atleast_2d(np.asanyarray(array) if np.ma.isMA(array) else np.asarray(array))
    return Table(range(matrix.shape[1]), lambda at: matrix[:, at])


def _holds_columns(data: Mapping[Any, Any]) -> bool:
    return bool(data) and all(
        hasattr(value, "__len__")
        and not isinstance(value, str | bytes | bytearray | memoryview)
        and getattr(value, "ndim", 1) == 1
        for value in data.values()
    )


def _from_column_dict(data: Mapping[Any, Any]) -> Table:
    columns = list(data.values())
    if any(len(column) != len(columns[0]) for column in columns):
        raise _invalid("the columns differ in length. Give each one a value for every row")
    if any(isinstance(column, Mapping) for column in columns):
        # DataFrame.to_dict() keys each column by the index.
        if not all(isinstance(c, Mapping) and c.keys() == columns[0].keys() for c in columns):
            raise _invalid("the columns have different keys. Give each one as a list")
        columns = [[column[key] for key in columns[0]] for column in columns]
    return Table(list(data), columns.__getitem__)


def _as_record(row: Any) -> Any:
    if is_dataclass(row) and not isinstance(row, type):
        return {name: getattr(row, name) for name in row.__dataclass_fields__}
    for method in ("_asdict", "to_dict", "model_dump"):
        if hasattr(row, method):
            return getattr(row, method)()
    return row


def _with_string_keys(rows: list[Any]) -> list[Any]:
    """Convert keys to strings, since columns are matched by their labels as text."""
    if not rows or not isinstance(rows[0], Mapping) or set(map(type, rows[0])) <= {str}:
        return rows
    return [{str(k): v for k, v in r.items()} if isinstance(r, Mapping) else r for r in rows]


def _unsupported_type(data: Any) -> InvalidInput:
    return _invalid(
        f"a {printable(type(data).__name__)} is not a table. "
        "Pass a pandas, polars or Arrow frame, a list of dicts or a dict of columns"
    )


def _invalid(detail: str, *path: int) -> InvalidInput:
    return InvalidInput([ErrorDetail(("instances", *path), detail)])
