"""A bounded random sample of a stream of rows, for the figures that sums cannot give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class Reservoir:
    """Every row up to `limit`. Past it, the rows that drew the lowest random numbers."""

    def __init__(self, limit: int) -> None:
        self._limit, self._random = limit, np.random.default_rng(0)
        self._parts: list[Arrays] = []
        self._draws = np.empty(0)

    def add(self, arrays: Arrays, rows: NDArray[np.intp]) -> None:
        self._parts.append({name: array[rows] for name, array in arrays.items()})
        self._draws = np.append(self._draws, self._random.random(len(rows)))
        if len(self._draws) > 2 * self._limit:
            self.arrays()

    def arrays(self) -> Arrays:
        """The sample so far, in random order."""
        kept = self._draws.argsort()[: self._limit]
        names = self._parts[0]
        joined = {name: np.concatenate([p[name] for p in self._parts])[kept] for name in names}
        self._parts, self._draws = [joined], self._draws[kept]
        return joined
