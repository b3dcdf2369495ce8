"""Reservoir sampling, for the metrics that cannot be computed from running sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

# A sample is limited both in rows and in bytes.
MAX_SAMPLE_ROWS, MAX_SAMPLE_BYTES = 100_000, 32_000_000


class Reservoir:
    """A uniform sample of up to `limit` rows: those with the lowest random keys."""

    def __init__(self, limit: int) -> None:
        self._limit, self._random = limit, np.random.default_rng(0)
        self._parts: list[Arrays] = []
        self._keys = np.empty(0)

    def add(self, arrays: Arrays, rows: NDArray[np.intp]) -> None:
        self._parts.append({name: array[rows] for name, array in arrays.items()})
        self._keys = np.append(self._keys, self._random.random(len(rows)))
        if len(self._keys) > 2 * self._limit:
            self.arrays()

    def arrays(self) -> Arrays:
        """The sample so far, in random order."""
        kept = self._keys.argsort()[: self._limit]
        names = self._parts[0]
        joined = {name: np.concatenate([p[name] for p in self._parts])[kept] for name in names}
        self._parts, self._keys = [joined], self._keys[kept]
        return joined
