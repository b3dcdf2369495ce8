"""Detect a text file's encoding and decode it."""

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

# In order of preference. Almost any bytes are valid cp1252, but few are valid UTF-8 by chance.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 8 << 20
# Python has these codecs, but no table is saved in them, and some are very slow.
_NOT_CHARSETS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape"}
_ENCODING_HINT = "Give its --encoding or, over HTTP, its charset."


def encoding_of(file: Opener, options: ReadOptions) -> str:
    """The codec to read a file with: the one in `options`, or else the detected one."""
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
def open_text(file: Opener, encoding: str) -> Iterator[IO[str]]:
    """Open a file as text, and report decoding errors as `InvaseError`."""
    try:
        with io.TextIOWrapper(file(), encoding, newline="") as text:
            yield text
    except UnicodeError:
        name = encoding.removesuffix("-sig")
        raise InvaseError(f"The file is not {name} throughout. {_ENCODING_HINT}") from None


def _detect(file: Opener) -> str:
    with file() as content:
        sample = content.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        # Cutting at an even offset next to a line end splits no character in these encodings.
        sample = sample[: (sample.rfind(b"\n") + 1) & ~1]
    # charset_normalizer's ranking is tuned for prose, and rates a column of €12 as garbled.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise InvaseError(f"The file is not UTF-8, UTF-16 or Windows-1252. {_ENCODING_HINT}")
    return min((match.encoding for match in matches), key=ENCODINGS.index)
