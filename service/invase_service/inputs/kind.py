"""The interface that each kind of input fills. Nothing outside a kind's folder asks which it is."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from invase_service.bundle.manifest import Manifest
from invase_service.core.answers import Answers
from invase_service.core.batch import Batch
from invase_service.core.networks import Networks
from invase_service.errors import InvaseError, needs_extra
from invase_service.files.source import ReadOptions, Source, counted
from invase_service.files.streaming import Part


@dataclass(frozen=True)
class Limits:
    """What a loaded model may use and must refuse."""

    threads: int = 1
    """For a network that is large enough to gain from several."""
    max_text: int | None = None
    """The most characters in a category that is not known."""
    max_picture_bytes: int | None = None
    """The most memory that decoding one picture may take."""


@dataclass
class FileJob:
    """What `invase explain` was asked to explain."""

    data: Path
    reading: ReadOptions
    overlays: Path | None = None
    predictions: Sequence[str] = ()
    """The columns that hold the caller's own predictions."""
    check_count: Callable[[int], None] | None = None
    """Refuses more rows than the output can hold."""
    notes: list[str] = field(default_factory=list)
    """What was assumed or skipped, for the user to read at the end."""

    def open_table(self, keys: Sequence[str]) -> Source:
        """For a model whose instances are a table's rows."""
        with needs_extra("files"):
            from invase_service.files.reading import open_table
        if self.overlays:
            raise InvaseError("--overlays is for image models, and this one takes tables.")
        if self.check_count:
            # Reading the file once more takes far less time than explaining it in vain.
            deque(counted(open_table(self.data, keys, self.reading), self.check_count), maxlen=0)
        source = open_table(self.data, keys, self.reading)
        self.notes = source.notes
        return source


class InputKind(Networks):
    in_tables: ClassVar[bool]
    """Whether an instance fits in a row of a CSV file."""
    is_heavy: ClassVar[bool]
    """Whether one instance takes so long that requests need a lower limit and their own queue."""
    example: dict[str, Any]
    """One valid instance."""
    cost: int
    """Roughly the microseconds that one instance takes."""

    @abstractmethod
    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], limits: Limits) -> None: ...

    @abstractmethod
    def explain_files(self, job: FileJob, explain: Callable[[Batch], Answers]) -> Iterator[Part]:
        """Everything at `job.data`, in order and a part at a time."""
