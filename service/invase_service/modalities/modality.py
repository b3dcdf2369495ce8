"""The interface of a modality: table, text or image. Nothing outside its folder asks which."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from invase_service.arrays import Indices
from invase_service.bundle.manifest import Manifest
from invase_service.data.batch import Batch, listed
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.networks import Networks
from invase_service.engine.streaming import Part
from invase_service.errors import InvaseError, needs_extra
from invase_service.readers.source import Chunk, ReadOptions, Source, counted


@dataclass(frozen=True)
class Limits:
    """What a loaded model may use and must reject."""

    threads: int = 1
    """For a network that is large enough to gain from several."""
    max_text: int | None = None
    """The most characters in a category that is not known."""
    max_picture_bytes: int | None = None
    """The most memory that decoding one image may take."""


@dataclass
class FileJob:
    """What `invase explain` was asked to explain."""

    data: Path
    reading: ReadOptions
    overlays: Path | None = None
    predictions: Sequence[str] = ()
    """The columns that hold supplied predictions."""
    check_count: Callable[[int], None] | None = None
    """Rejects more rows than the output can hold."""
    notes: list[str] = field(default_factory=list)
    """What was assumed or skipped, for the user to read at the end."""

    def open_table(self, keys: Sequence[str]) -> Source:
        """For a model whose instances are a table's rows."""
        with needs_extra("files"):
            from invase_service.readers.formats import open_table
        if self.overlays:
            raise InvaseError("--overlays is for image models, and this one takes tables.")
        if self.check_count:
            # Reading the file once more takes far less time than explaining it in vain.
            deque(counted(open_table(self.data, keys, self.reading), self.check_count), maxlen=0)
        source = open_table(self.data, keys, self.reading)
        self.notes = source.notes
        return source


class Modality(Networks):
    """What the server, the commands and the audit need from a model, beyond `Networks`."""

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
    def explain_files(
        self, job: FileJob, explain: Callable[[Batch], ExplanationBatch]
    ) -> Iterator[Part]:
        """Everything at `job.data`, in order and a part at a time."""

    def sized(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """A file's chunks, split so that none has more than `part_rows`."""
        for chunk in chunks:
            size = self.part_rows or max(1, len(chunk.places))
            for start in range(0, max(1, len(chunk.places)), size):
                some = slice(start, start + size)
                columns = {name: values[some] for name, values in chunk.columns.items()}
                yield replace(chunk, columns=columns, places=chunk.places[some])

    def raw_lengths(self, batch: Batch, exact: bool) -> Iterator[int]:
        """`lengths`, before the batch is encoded. Unless `exact`, they are quick upper bounds."""
        return iter(())

    def count_bins(self, batches: Sequence[Any], features: Sequence[int]) -> list[Indices]:
        """For each of these features, which have histograms, the instances in each bin."""
        raise NotImplementedError

    def values_as_read(self, explanations: ExplanationBatch) -> list[list[Any]]:
        """Each instance's values under `keys`, in a spelling that a request may use."""
        assert explanations.describe
        shape = explanations.selected.shape
        values, _ = explanations.describe(*np.indices(shape).reshape(2, -1))
        return listed(np.asarray(values).reshape(shape))
