"""Names for the array types that the whole package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Objects = NDArray[np.object_]
Inputs = NDArray[Any]
"""Encoded instances, one along the first axis for each."""
