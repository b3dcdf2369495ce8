"""Parses a large JSON document in chunks.

A parser holds the GIL until it returns, so one call on a whole body would block the event
loop, and with it the health checks, for over a second. The chunks are cut at commas.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from invase_service.runtime.cancellation import checkpoint

CHUNK_BYTES = 128 << 10
_OPENING = re.compile(rb"[ \t\r\n]*+([\[{])")
_KEY = re.compile(rb'([ \t\r\n]*+"(?:[^"\\]++|\\.)*+"[ \t\r\n]*+):')


class JsonSplitter:
    def __init__(self, content: bytes, chunk_bytes: int = CHUNK_BYTES) -> None:
        self._content, self._chunk_bytes = content, chunk_bytes
        self._commas, self._depths, self.depth = _outline(content, chunk_bytes)

    def parse(self) -> Any:
        """Raises ValueError on invalid JSON, with a position that is relative to one chunk."""
        return self._value(0, len(self._content), 1)

    def _value(self, start: int, end: int, depth: int) -> Any:
        content = self._content
        opening = _OPENING.match(content, start, end)
        if end - start <= self._chunk_bytes or not opening:
            return from_json(content[start:end])
        is_list = opening[1] == b"["
        closer = b"]" if is_list else b"}"
        first, last = opening.start(1), content.rindex(closer, start, end)
        if content[last + 1 : end].strip(b" \t\r\n"):
            raise ValueError("something follows the closing bracket")
        inside = slice(*self._commas.searchsorted([first, last]))
        cuts = np.concatenate(
            [[first], self._commas[inside][self._depths[inside] == depth], [last]]
        )
        whole: Any = [] if is_list else {}
        add, at = whole.extend if is_list else whole.update, 0
        while at < len(cuts) - 1:
            checkpoint()
            reach = int(cuts.searchsorted(cuts[at] + self._chunk_bytes, "right")) - 1
            left, right = int(cuts[at]) + 1, int(cuts[max(reach, at + 1)])
            if reach > at:
                members = from_json(opening[1] + content[left:right] + closer)
                if not members and len(cuts) > 2:
                    raise ValueError("a comma has no value beside it")
            elif is_list:
                members = [self._value(left, right, depth + 1)]
            elif key := _KEY.match(content, left, right):
                members = {from_json(key[1]): self._value(key.end(), right, depth + 1)}
            else:
                raise ValueError("a member has no key")
            add(members)
            at = max(reach, at + 1)
        return whole


def _outline(content: bytes, step: int) -> tuple[NDArray[np.int64], NDArray[np.int32], int]:
    """The positions of commas outside strings, the depth at each, and the maximum depth."""
    if b"\\" in content:
        content = content.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    commas, depths = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
    quotes = depth = deepest = 0
    for start in range(0, len(content), step):
        chars = np.frombuffer(content, np.uint8)[start : start + step]
        # A square bracket differs from its curly one in this bit alone.
        curly = chars | 0x20
        opens, closes = curly == ord("{"), curly == ord("}")
        is_quote, is_comma = chars == ord('"'), chars == ord(",")
        marks = np.flatnonzero(opens | closes | is_quote | is_comma)
        marks = marks[(quotes + is_quote[marks].cumsum()) % 2 == 0]
        steps = opens[marks].astype(np.int32) - closes[marks]
        levels = depth + steps.cumsum(dtype=np.int32)
        commas.append(start + marks[is_comma[marks]])
        depths.append(levels[is_comma[marks]])
        quotes += int(np.count_nonzero(is_quote))
        depth, deepest = depth + int(steps.sum()), int(levels.max(initial=deepest))
    return np.concatenate(commas), np.concatenate(depths), deepest
