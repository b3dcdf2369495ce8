"""Writing a file so that it appears whole or not at all."""

import io
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from invase_service.errors import NO_SPACE, writing


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` when the block ends. A failed write raises `WriteError`."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with writing(path):
            if not path.parent.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
            raw = _PartialFile(partial, path)
        with io.BufferedWriter(raw) as file:
            try:
                yield file
            except OSError as error:
                if error.errno not in NO_SPACE:
                    raise
                # Not this file's error, so it is from a writer that spools its rows first.
                with writing(f"the temporary copy of {path} in {tempfile.gettempdir()}"):
                    raise
        with writing(path):
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


class _PartialFile(io.FileIO):
    """Its errors name the destination. Those of the input, which is read meanwhile, must not."""

    def __init__(self, partial: Path, destination: Path) -> None:
        self._destination = destination
        super().__init__(partial, "wb")

    def write(self, data: Any) -> int:
        with writing(self._destination):
            return super().write(data)

    def close(self) -> None:
        # A network file system may report a full disk only now.
        with writing(self._destination):
            super().close()
