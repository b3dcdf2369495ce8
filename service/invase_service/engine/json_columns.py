"""JSON written a column at a time, which is far quicker than making a dict for each row.

A column is a list with the JSON text of one value for each row.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

JsonColumn = list[bytes]

_HUNDREDTHS = np.array([b"%.2f" % (count / 100) for count in range(101)])
_FOUR_DIGITS = np.array([b"%04d" % count for count in range(10_000)])


def of_values(values: Iterable[Any]) -> JsonColumn:
    # Copying frees orjson's buffer, which is many times as large as the text in it.
    return [bytes(memoryview(text)) for text in map(orjson.dumps, values)]


def of_numbers(numbers: NDArray[Any]) -> JsonColumn:
    """A number for each row of a vector, or a list for each row of a matrix."""
    if not len(numbers):
        return []
    inside = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    return inside.split(b",") if numbers.ndim == 1 else inside.replace(b"],", b"] ").split()


def of_lists(choices: JsonColumn, chosen: NDArray[Any], sizes: NDArray[Any]) -> JsonColumn:
    """A list for each row, which takes the next so many of `chosen`, indices into `choices`."""
    # Each item is followed by a comma, or else by the end of its list and the start of the next.
    pieces = np.array([text + end for end in (b",", b"]\n[") for text in choices], dtype=object)
    indices = chosen.copy()
    indices[sizes.cumsum()[sizes > 0] - 1] += len(choices)
    texts = np.full(len(sizes), b"[]", dtype=object)
    texts[sizes > 0] = (b"[" + b"".join(pieces[indices].tolist())).split(b"\n")[:-1]
    lists: JsonColumn = texts.tolist()
    return lists


def of_fields(fields: Mapping[str, JsonColumn]) -> JsonColumn:
    """An object for each row."""
    return list(map(_pattern(tuple(fields)).__mod__, zip(*fields.values(), strict=True)))


def of_named_numbers(names: Sequence[str], matrix: NDArray[Any]) -> JsonColumn:
    """An object for each row, in which each number stands under its column's name."""
    texts = of_numbers(matrix.ravel())
    return of_fields({name: texts[at :: len(names)] for at, name in enumerate(names)})


def of_named_shares(names: Sequence[str], shares: NDArray[Any]) -> JsonColumn:
    """As `of_named_numbers`, for numbers from 0 to 1, which are written with six decimals.

    Every row is then as long as any other, so its digits can be set into a copy of one form.
    """
    form, blanks = _form(tuple(names))
    high, low = np.divmod((shares * 1e6).round().astype(np.int32), 10_000)
    digits = np.stack([_HUNDREDTHS.take(high), _FOUR_DIGITS.take(low)], -1)
    rows = form.repeat(len(shares), 0)
    rows[:, blanks] = digits.view(np.uint8).reshape(len(rows), len(blanks))
    texts: JsonColumn = rows.view(f"S{form.size}").ravel().tolist()
    return texts


def with_ids(objects: JsonColumn, ids: Iterable[str | int] | None) -> JsonColumn:
    """The objects, each with its `id` first."""
    if ids is None:
        return objects
    pairs = zip(of_values(ids), objects, strict=True)
    return [b'{"id":%b,%b' % (one, text[1:]) for one, text in pairs]


def as_list(texts: JsonColumn) -> orjson.Fragment:
    """All the rows, in a form that `orjson.dumps` copies as it is."""
    return orjson.Fragment(b"[%b]" % b",".join(texts))


def parsed(texts: JsonColumn) -> list[Any]:
    return list(map(orjson.loads, texts))


@lru_cache(maxsize=256)
def _pattern(keys: tuple[str, ...]) -> bytes:
    """An object with `%b` for each value."""
    return b"{%b}" % b",".join(key.replace(b"%", b"%%") + b":%b" for key in of_values(keys))


@lru_cache(maxsize=64)
def _form(keys: tuple[str, ...]) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """An object's bytes, as one row, and the places that are left blank for its shares."""
    form = np.frombuffer(_pattern(keys) % ((bytes(len("0.000000")),) * len(keys)), np.uint8)
    return form[None], np.flatnonzero(form == 0)
