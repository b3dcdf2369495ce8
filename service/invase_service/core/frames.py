"""Answers as a pandas or polars frame. Neither library is imported until a caller brings one."""

from importlib import import_module
from typing import Any

import numpy as np

from invase_service.core.networks import Indices
from invase_service.core.sheet import Columns, free_names


def frame_like(frame: Any, columns: Columns) -> Any:
    """The columns alone, with the frame's index."""
    index = getattr(frame, "index", None)
    return type(frame)(columns) if index is None else type(frame)(columns, index=index)


def beside(frame: Any, columns: Columns) -> Any:
    """The frame's own columns and then these, whose types do not depend on what the rows hold."""
    names = free_names(list(frame.columns), columns)
    renamed = {old: new for old, new in zip(frame.columns, names, strict=True) if old != new}
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    if not hasattr(frame, "index"):
        series = import_module("polars").Series
        return frame.rename(renamed).hstack(
            [
                series(name, array.tolist(), dtype=str)
                if array.dtype.kind in "OU"
                else series(name, array, nan_to_null=True)
                for name, array in arrays.items()
            ]
        )
    pandas = import_module("pandas")
    added = pandas.DataFrame(
        {
            name: pandas.Series(array, dtype=str if array.dtype.kind in "OU" else None)
            for name, array in arrays.items()
        }
    )
    added.index = frame.index
    return pandas.concat([frame.rename(columns=renamed), added], axis=1)


def take(frame: Any, rows: Indices) -> Any:
    return frame.iloc[rows] if hasattr(frame, "index") else frame[rows]
