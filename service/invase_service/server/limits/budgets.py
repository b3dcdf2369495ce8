"""Estimates of the memory that requests and responses take, and the limits on it."""

from collections.abc import Iterable

import numpy as np

from invase_service.bundle.manifest import Manifest
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.warnings import Warnings
from invase_service.server.error_responses import HttpError

# A body or response this small is never counted. The limit on connections bounds them all.
FREE_BYTES = 16 << 10
# A quarter of each budget is kept for those up to this size.
MEDIUM_BYTES = 1 << 20
# Roughly the memory of the Python object that each character implies. A string has two quotes.
JSON_CHARACTER_COSTS = {",": 32, ":": 24, '"': 28, "[": 90, "{": 200}
CELL_BYTES = 64
CSV_CHARACTER_COSTS = dict.fromkeys(",;\t|\n", CELL_BYTES)
# A parsed body may take this many times the largest body's size, and always the default's.
PARSED_RATIO, ALWAYS_PARSED = 16, 256 << 20
# Roughly the bytes in a response of a row's fixed parts, a number under its key, and a sentence.
ROW_BYTES, NUMBER_BYTES, SENTENCE_BYTES = 200, 14, 150
# A word that is padded in a tensor, or is kept with its place, counts as this many bytes.
HELD_WORD_BYTES = 3 * NUMBER_BYTES
# Making a response takes about this many times its size in memory.
WORKING_RATIO = 6


class Budget:
    """Bytes that all requests share."""

    def __init__(self, limit: int, contents: str) -> None:
        self.limit, self.contents, self.used = limit, contents, 0


class Reservation:
    """One request's part of a budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._size = budget, 0

    def check(self, size: int) -> None:
        """Rejects a size for which there is no room now. One request alone always has room."""
        budget = self._budget
        others = budget.used - self._size
        room = budget.limit if size <= MEDIUM_BYTES else budget.limit * 3 // 4
        if size > FREE_BYTES and others and others + size > room:
            raise HttpError(
                503, f"The service holds too many {budget.contents}. Try again shortly."
            )

    def hold(self, size: int) -> None:
        self.check(size)
        self._resize(size if size > FREE_BYTES else 0)

    def release(self) -> None:
        self._resize(0)

    def _resize(self, size: int) -> None:
        self._budget.used += size - self._size
        self._size = size


def parsed_size(content: bytes, costs: dict[str, int]) -> int:
    """An estimate of what parsing adds to the text's own size, made without parsing."""
    codes = np.frombuffer(content, np.uint8)
    size = sum(cost * int(np.count_nonzero(codes == ord(char))) for char, cost in costs.items())
    # One emoji makes Python keep four bytes for every character of its string.
    may_widen = not content.isascii() or (b"\\" in content and b"\\u" in content)
    return size + 3 * len(content) * may_widen


def check_parsed_size(size: int, max_body_bytes: int) -> None:
    if size > (limit := max(ALWAYS_PARSED, PARSED_RATIO * max_body_bytes)):
        raise HttpError(
            413,
            f"The body holds so many values that reading it would take over {limit:,} bytes. "
            "Split the batch, or leave out what the model does not use.",
        )


def row_size(manifest: Manifest) -> int:
    """An estimate of one row's explanation as JSON, without what `extras_size` counts."""
    keys = [*manifest.feature_names, *map(str, manifest.target.classes * 2)]
    return ROW_BYTES + NUMBER_BYTES * len(keys) + sum(map(len, keys))


def extras_size(explanations: ExplanationBatch) -> int:
    """The parts of a response whose size is not known until the networks have run."""
    size = warnings_size(explanations.warnings)
    if explanations.reasons:
        size += SENTENCE_BYTES * int(explanations.reasons.listed.sum())
    if explanations.contributions is not None:
        size += 3 * NUMBER_BYTES * int(explanations.selected.sum())
    return size


def count_words(lengths: Iterable[int], most: int, padded_rows: int = 0) -> int:
    """It stops once past `most`. With `padded_rows`, each text counts as the longest."""
    words = 0
    for length in lengths:
        words = max(words, padded_rows * length) if padded_rows else words + length
        if words > most:
            break
    return words


def options_size(manifest: Manifest, options: int, changes: int) -> int:
    """The most that this many counterfactuals, each with this many changes, add to a response."""
    return options * (changes * SENTENCE_BYTES + NUMBER_BYTES * (3 + len(manifest.target.classes)))


def warnings_size(warnings: Warnings) -> int:
    return SENTENCE_BYTES * sum(map(len, warnings.values()))


def check_response_size(size: int, limit: int) -> None:
    if size > limit:
        raise HttpError(
            413, f"The response would be over the limit of {limit:,} bytes. Split the batch."
        )
