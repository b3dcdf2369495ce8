"""Return explanations as a pandas, polars or Arrow dataframe. Libraries are imported lazily."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from invase_service.arrays import Indices
from invase_service.data.dtypes import library_of
from invase_service.data.tables import Table
from invase_service.errors import InvaseError
from invase_service.writers.sheet import Columns, rename_collisions


def frame_of(table: Table) -> Any:
    """The table's original dataframe or, if it has none, a new pandas or polars one."""
    if table.frame is not None:
        return table.frame
    columns = [table.values(place) for place in range(len(table.labels))]
    if find_spec("pandas"):
        frame = import_module("pandas").DataFrame(dict(enumerate(columns)))
        return frame.set_axis(list(table.labels), axis=1)
    if find_spec("polars"):
        return import_module("polars").DataFrame(
            dict(zip(table.names, columns, strict=True)), strict=False
        )
    raise InvaseError("explain_frame returns a frame. Install pandas or polars, or call explain.")


def frame_like(frame: Any, columns: Columns) -> Any:
    """A dataframe of `columns`, with the type and index of `frame`."""
    if library_of(frame) == "pyarrow":
        return frame.from_pydict(columns)
    index = getattr(frame, "index", None)
    return type(frame)(columns) if index is None else type(frame)(columns, index=index)


def append_columns(frame: Any, columns: Columns) -> Any:
    """Append `columns` to a copy of `frame`. Their types stay the same even if all are null."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    if library_of(frame) == "pyarrow":
        arrow = import_module("pyarrow")
        added = [
            arrow.array(array, arrow.string() if _is_text(array) else None, from_pandas=True)
            for array in arrays.values()
        ]
        names = [*rename_collisions(frame.column_names, columns), *columns]
        return arrow.table([*frame.columns, *added], names)
    names = rename_collisions(list(frame.columns), columns)
    renamed = {old: new for old, new in zip(frame.columns, names, strict=True) if old != new}
    if not hasattr(frame, "index"):
        series = import_module("polars").Series
        return frame.rename(renamed).hstack(
            [
                series(name, array.tolist(), dtype=str)
                if _is_text(array)
                else series(name, array, nan_to_null=True)
                for name, array in arrays.items()
            ]
        )
    pandas = import_module("pandas")
    explanations = pandas.DataFrame(
        {
            name: pandas.Series(array, dtype=str if _is_text(array) else None)
            for name, array in arrays.items()
        }
    )
    explanations.index = frame.index
    return pandas.concat([frame.rename(columns=renamed), explanations], axis=1)


def take(frame: Any, rows: Indices) -> Any:
    """Select rows by position."""
    if library_of(frame) == "pyarrow":
        return frame.take(rows)
    return frame.iloc[rows] if hasattr(frame, "index") else frame[rows]


def _is_text(array: Any) -> bool:
    return array.dtype.kind in "OU"
