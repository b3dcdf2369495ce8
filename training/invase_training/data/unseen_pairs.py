"""Pairs of categories that never occur together, which counterfactuals should not propose."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from invase_service.arrays import Indices
from invase_service.bundle.manifest import Feature
from invase_service.modalities.table.encoding import code_count

# A pair that independent columns would give this often is absent by chance once in 20,000.
MIN_EXPECTED_ROWS = 10
# These bound the work on a wide table, and the size of the manifest.
MAX_COLUMNS, MAX_CODES, MAX_PAIRS = 100, 200, 2000


def unseen_pairs(features: Sequence[Feature], codes: Indices) -> list[tuple[int, int, int, int]]:
    """Two features' indices, each followed by a code. The most conspicuous absences come first."""
    kinds = ("category", "boolean")
    sizes = {at: code_count(f) for at, f in enumerate(features) if f.kind in kinds}
    columns = [at for at, size in sizes.items() if size <= MAX_CODES][:MAX_COLUMNS]
    found = []
    for first, second in combinations(columns, 2):
        shape = sizes[first], sizes[second]
        cells = codes[:, first] * shape[1] + codes[:, second]
        counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        expected = np.outer(counts.sum(1), counts.sum(0)) / len(codes)
        for one, other in np.argwhere((counts == 0) & (expected >= MIN_EXPECTED_ROWS)).tolist():
            found.append((-expected[one, other], (first, one, second, other)))
    return [pair for _, pair in sorted(found)[:MAX_PAIRS]]
