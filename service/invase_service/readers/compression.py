"""Open a file that may be compressed, with a limit on its decompressed size."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from invase_service.errors import InvaseError, needs_extra, printable

# The limit is this many bytes, or this multiple of the compressed size if that is larger.
# Real tables compress by a factor of 3 to 50.
ALWAYS_ALLOWED, MAX_RATIO = 100_000_000, 200
SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip"}
_BLOCK_BYTES = 1 << 20

Opener = Callable[[], IO[bytes]]
"""Opens a new stream at the start of a file's content on every call."""


class Content(NamedTuple):
    open: Opener
    suffix: str
    """The extension of the content itself, such as .csv for table.csv.gz."""


def unpacked(file: Path | bytes, limit: int | None = None) -> Content:
    """Open a path or bytes, detecting the compression from the magic number.

    The content is decompressed once and discarded, so that a corrupt file, or one that expands to
    more than `limit` bytes, fails before any work is done.
    """
    if isinstance(file, bytes):
        open_raw, name, size = partial(io.BytesIO, file), PurePath(), len(file)
        return _validated_content(open_raw, name, limit or decompressed_limit(size))
    limit = limit or decompressed_limit(file.stat().st_size)
    return _validated_content(lambda: file.open("rb"), file, limit)


def decompressed_limit(size: int) -> int:
    return max(ALWAYS_ALLOWED, MAX_RATIO * size)


def check_decompressed_size(size: int, limit: int) -> None:
    if size > limit:
        raise InvaseError(
            f"The file unpacks to more than the limit of {limit:,} bytes. "
            "Split it, or save it as plain CSV."
        )


def _validated_content(open_raw: Opener, name: PurePath, limit: int) -> Content:
    with open_raw() as file:
        start = file.read(10)
    suffix = (PurePath(name.stem) if name.suffix.lower() in SUFFIXES else name).suffix
    decompress = next((fn for magic, fn in _DECOMPRESSORS.items() if re.match(magic, start)), None)
    if decompress is None:
        return Content(open_raw, suffix.lower())

    def opener() -> IO[bytes]:
        file = open_raw()
        return _ClosingReader(decompress(file), file)

    try:
        if decompress is _unzip:
            with open_raw() as file:
                suffix = PurePath(_only_member(zipfile.ZipFile(file))).suffix
        with opener() as file:
            size = 0
            while block := file.read(_BLOCK_BYTES):
                size += len(block)
                check_decompressed_size(size, limit)
    except (OSError, EOFError, RuntimeError, ValueError, *_CORRUPTION_ERRORS) as error:
        raise InvaseError(f"The file cannot be unpacked: {printable(str(error), 200)}") from None
    return Content(opener, suffix.lower())


class _ClosingReader(io.BufferedReader):
    """Closes both a decompressor and its underlying file, which the decompressor leaves open."""

    def __init__(self, stream: Any, file: IO[bytes]) -> None:
        super().__init__(stream)
        self._file = file

    def close(self) -> None:
        super().close()
        self._file.close()


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.|^__MACOSX/", name)]
    if "[Content_Types].xml" in names:
        raise InvaseError("This is a workbook. Save it as CSV, or use it as a file named .xlsx.")
    if len(names) != 1:
        raise InvaseError(f"The zip file holds {len(names):,} files. It must hold only the table.")
    return names[0]


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    return archive.open(_only_member(archive))


def _unzstd(file: IO[bytes]) -> Any:
    with needs_extra("files"):
        import pyarrow as pa
    return pa.CompressedInputStream(file, "zstd")


_CORRUPTION_ERRORS = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": _unzstd,
    rb"PK\x03\x04": _unzip,
}
