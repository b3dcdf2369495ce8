"""Opening a file that may be compressed, within a limit on what it unpacks to."""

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

# A file may unpack to this many bytes, or to this many times its own size if that is more.
# Real tables shrink 3 to 50 times.
ALWAYS_ALLOWED, MAX_RATIO = 100_000_000, 200
SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip"}
_BLOCK = 1 << 20

Opener = Callable[[], IO[bytes]]
"""Gives a file's content from its start, as often as it is called."""


class Content(NamedTuple):
    open: Opener
    suffix: str
    """The extension that says which format the content is in."""


def unpacked(file: Path | bytes, limit: int | None = None) -> Content:
    """`file` is on disk, or is the bytes themselves. Its first bytes say how it is packed.

    It is unpacked once and thrown away, so that damage or excess shows before any work is done.
    """
    if isinstance(file, bytes):
        plain, name, size = partial(io.BytesIO, file), PurePath(), len(file)
        return _checked(plain, name, limit or unpacking_limit(size))
    limit = limit or unpacking_limit(file.stat().st_size)
    return _checked(lambda: file.open("rb"), file, limit)


def unpacking_limit(size: int) -> int:
    return max(ALWAYS_ALLOWED, MAX_RATIO * size)


def check_unpacked(size: int, limit: int) -> None:
    if size > limit:
        raise InvaseError(
            f"The file unpacks to more than the limit of {limit:,} bytes. "
            "Split it, or save it as plain CSV."
        )


def _checked(plain: Opener, name: PurePath, limit: int) -> Content:
    with plain() as file:
        start = file.read(10)
    suffix = (PurePath(name.stem) if name.suffix.lower() in SUFFIXES else name).suffix
    unpack = next((unpack for mark, unpack in _UNPACKERS.items() if re.match(mark, start)), None)
    if unpack is None:
        return Content(plain, suffix.lower())

    def opener() -> IO[bytes]:
        file = plain()
        return _Closing(unpack(file), file)

    try:
        if unpack is _unzip:
            with plain() as file:
                suffix = PurePath(_only_member(zipfile.ZipFile(file))).suffix
        with opener() as file:
            size = 0
            while block := file.read(_BLOCK):
                size += len(block)
                check_unpacked(size, limit)
    except (OSError, EOFError, RuntimeError, ValueError, *_DAMAGE) as error:
        raise InvaseError(f"The file cannot be unpacked: {printable(str(error), 200)}") from None
    return Content(opener, suffix.lower())


class _Closing(io.BufferedReader):
    """An unpacker leaves the file under it open, so this closes both."""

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


_DAMAGE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": _unzstd,
    rb"PK\x03\x04": _unzip,
}
