"""Keep some rows of a stream of chunks, in bounded memory: those with a score, or the highest."""

from collections.abc import Iterable, Iterator

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.data.batch import Values, listed
from invase_service.writers.sheet import Columns, kept_rows

ScoredChunk = tuple[Columns, Floats]


def top_rows(tables: Iterable[ScoredChunk], count: int) -> Iterator[Columns]:
    """Yield one chunk with the `count` highest-scoring rows or, if that is 0, each chunk's rows."""
    if not count:
        yield from (_best([table], 0)[0] for table in tables)
        return
    buffered: list[ScoredChunk] = []
    rows = 0
    for table in tables:
        buffered.append(table)
        rows += len(table[1])
        # Pruning only at twice the count avoids sorting again for every chunk.
        if rows > 2 * count:
            buffered, rows = [_best(buffered, count)], count
    if buffered:
        yield _best(buffered, count)[0]


def _best(tables: list[ScoredChunk], count: int) -> ScoredChunk:
    scores = np.concatenate([scores for _, scores in tables])
    rows = kept_rows(scores, count)
    best = {name: _take([table[name] for table, _ in tables], rows) for name in tables[0][0]}
    return best, scores[rows]


def _take(parts: list[Values], rows: Indices) -> Values:
    if all(isinstance(part, np.ndarray) for part in parts):
        taken: Values = np.concatenate(parts)[rows]
        return taken
    joined = [value for part in parts for value in listed(part)]
    return [joined[row] for row in rows.tolist()]
