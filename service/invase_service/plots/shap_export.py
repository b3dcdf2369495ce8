"""Reasons in the shape that SHAP's own plots take."""

from typing import Any

import numpy as np

from invase_service.errors import InvaseError
from invase_service.plots.reason_arrays import ReasonArrays

REST = "(all other features)"


def shap_explanation(arrays: ReasonArrays) -> Any:
    try:
        import shap
    except ModuleNotFoundError:
        raise InvaseError("This needs the shap package. Run: pip install shap") from None
    values = np.column_stack([arrays.effects, arrays.rest])
    # SHAP colours and places dots by `data`, which must be numbers, and prints `display_data`.
    data, shown = np.full(values.shape, np.nan), np.full(values.shape, np.nan, dtype=object)
    data[:, -1], shown[:, -1] = 0, "rest"
    for place, name in enumerate(arrays.names):
        rows = arrays.selected[:, place]
        if arrays.are_patches or name in arrays.groups or not rows.any():
            data[:, place], shown[:, place] = rows, np.where(rows, "shown", "not a reason")
            continue
        column = arrays.column(name)
        if column.categories is None:
            # As a year with a fraction, a date reads well on a plain axis.
            numbers = 1970 + column.values / 31_556_952 if column.is_date else column.values
            data[rows, place] = shown[rows, place] = numbers
        else:
            texts = np.array([*column.categories, "missing", "not a reason"], dtype=object)
            codes = np.full(len(rows), len(texts) - 1)
            codes[rows] = np.nan_to_num(column.values, nan=len(texts) - 2)
            data[:, place], shown[:, place] = codes, texts[codes]
        for state, among in column.states().items():
            shown[np.flatnonzero(rows)[among], place] = state
    return shap.Explanation(
        values, arrays.base, data, display_data=shown, feature_names=[*arrays.titles, REST]
    )
