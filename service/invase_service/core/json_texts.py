"""JSON written a column at a time, which is far quicker than making a dict for each row.

A column is a list with the JSON text of one value for each row.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

Texts = list[bytes]


def of_values(values: Iterable[Any]) -> Texts:
    return list(map(orjson.dumps, values))


def of_numbers(numbers: NDArray[Any]) -> Texts:
    """A number for each row of a vector, or a list for each row of a matrix."""
    inside = _inside(numbers)
    if numbers.ndim == 1:
        return inside.replace(b",", b"\n").splitlines()
    return inside.replace(b"],", b"]\n").splitlines()


def of_named_numbers(names: Sequence[str], matrix: NDArray[Any]) -> Texts:
    """An object for each row, in which each number stands under its column's name."""
    lines = _inside(matrix).replace(b"],", b"}\n").replace(b"]", b"}")
    pattern = lines.replace(b"[", b"{%b:").replace(b",", b",%b:")
    # JSON escapes a line break inside a name, so each line is still one row.
    return (pattern % (tuple(of_values(names)) * len(matrix))).splitlines()


def of_fields(fields: Mapping[str, Texts]) -> Texts:
    """An object for each row. The keys are ours, and plain enough to need no escaping."""
    pattern = ("{" + ",".join([f'"{key}":%b' for key in fields]) + "}").encode()
    return [pattern % row for row in zip(*fields.values(), strict=True)]


def as_list(texts: Texts) -> orjson.Fragment:
    """All the rows, in a form that `orjson.dumps` copies as it is."""
    return orjson.Fragment(b"[%b]" % b",".join(texts))


def parsed(texts: Texts) -> list[Any]:
    return list(map(orjson.loads, texts))


def _inside(array: NDArray[Any]) -> bytes:
    """The array's JSON without its outer brackets."""
    return orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
