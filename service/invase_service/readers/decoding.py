"""From a file's bytes to its text."""

import codecs
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import charset_normalizer

from invase_service.errors import InvaseError, quote
from invase_service.readers.compression import Opener
from invase_service.readers.source import ReadOptions

# The first that fits is taken. Nearly any bytes fit the last, but few fit the others by chance.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 8 << 20
# Python has these codecs, but no table is saved in them, and some are very slow.
_NOT_CHARSETS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape"}
_REMEDY = "Give its --encoding or, over HTTP, its charset."


def encoding_of(file: Opener, options: ReadOptions) -> str:
    name = options.encoding or _detect(file)
    try:
        "".encode(name)
        codec = codecs.lookup(name).name
    except (LookupError, ValueError):
        codec = None
    if codec is None or codec in _NOT_CHARSETS:
        raise InvaseError(f"The encoding {quote(name)} is not known. Try utf-8 or cp1252.")
    return "utf-8-sig" if codec == "utf-8" else codec


@contextmanager
def opened_as_text(file: Opener, encoding: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(file(), encoding, newline="") as text:
            yield text
    except UnicodeError:
        name = encoding.removesuffix("-sig")
        raise InvaseError(f"The file is not {name} throughout. {_REMEDY}") from None


def _detect(file: Opener) -> str:
    with file() as content:
        sample = content.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        # An even offset beside a line end splits no character in any of these encodings.
        sample = sample[: (sample.rfind(b"\n") + 1) & ~1]
    # The library's own ranking is for prose, and takes a column of €12 for garbled text.
    fitting = charset_normalizer.from_bytes(
        sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not fitting:
        raise InvaseError(f"The file is not UTF-8, UTF-16 or Windows-1252. {_REMEDY}")
    return min((match.encoding for match in fitting), key=ENCODINGS.index)
