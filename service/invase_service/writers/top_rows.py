"""The rows with the highest scores in a stream of tables, without holding the others."""

from collections.abc import Iterable, Iterator

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.data.batch import Values, listed
from invase_service.writers.sheet import Columns, highest

Scored = tuple[Columns, Floats]


def top_rows(tables: Iterable[Scored], count: int) -> Iterator[Columns]:
    held: list[Scored] = []
    rows = 0
    for table in tables:
        held.append(table)
        rows += len(table[1])
        # Waiting for twice the count keeps a large one from being sorted again for every chunk.
        if rows > 2 * count:
            held, rows = [_best(held, count)], count
    if held:
        yield _best(held, count)[0]


def _best(tables: list[Scored], count: int) -> Scored:
    scores = np.concatenate([scores for _, scores in tables])
    rows = highest(scores, count)
    best = {name: _take([table[name] for table, _ in tables], rows) for name in tables[0][0]}
    return best, scores[rows]


def _take(parts: list[Values], rows: Indices) -> Values:
    if all(isinstance(part, np.ndarray) for part in parts):
        taken: Values = np.concatenate(parts)[rows]
        return taken
    joined = [value for part in parts for value in listed(part)]
    return [joined[row] for row in rows.tolist()]
