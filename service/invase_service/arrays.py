"""Names for the array types that the whole package passes around, and a sum over them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Objects = NDArray[np.object_]
Inputs = NDArray[Any]
"""Encoded instances, one along the first axis for each."""


def row_sums(matrix: Floats) -> Floats:
    """Each row's sum, added from left to right, so that plain Python can give the same bits."""
    return matrix.cumsum(1)[:, -1] if matrix.size else np.zeros(len(matrix))
