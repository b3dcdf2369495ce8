"""Explaining a table file that is a request's body, within the limits on memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fastapi import Request

from invase_service.data.batch import Batch, listed, match_columns
from invase_service.data.ids import read_ids
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_service.engine.streaming import Rows, explain_table, id_column
from invase_service.errors import InvalidInput
from invase_service.loading import Model
from invase_service.readers.compression import unpacked
from invase_service.readers.delimited import read_delimited
from invase_service.readers.source import ReadOptions, Source, counted
from invase_service.runtime.cancellation import checkpoint, reserve_memory
from invase_service.server.limits import budgets
from invase_service.server.service import Service, service_of

# A workbook's XML is several times as long as the same table in CSV.
WORKBOOK_PER_BODY = 4
MAX_DEFLATE_RATIO = 1032


def read_csv(request: Request, model: Model, reading: ReadOptions) -> Source:
    limit = service_of(request).settings.max_body_bytes
    # It may be compressed, so its size is not known yet.
    reserve_memory(limit)
    content = unpacked(request.scope["body"], limit)
    with content.open() as file:
        size = budgets.parsed_size(file.read(), budgets.CSV_CHARACTER_COSTS)
    budgets.check_parsed_size(size, limit)
    reserve_memory(limit + size)
    return read_delimited(content.open, model.engine.names, reading)


def read_workbook(request: Request, model: Model, reading: ReadOptions) -> Source:
    # Most services never see a workbook, and its library is slow to import.
    from invase_service.readers import xlsx

    limit = WORKBOOK_PER_BODY * service_of(request).settings.max_body_bytes
    reserve_memory(min(limit, MAX_DEFLATE_RATIO * len(request.scope["body"])))
    return xlsx.read_workbook(request.scope["body"], model.engine.names, reading, limit)


class UploadedFile:
    """All its rows are read and counted before any is explained, so too many are rejected soon."""

    def __init__(
        self, service: Service, model: Model, source: Source, options: Options, word_bytes: int
    ) -> None:
        self._service, self._model, self._source, self._options = service, model, source, options
        chunks, cells = [], 0
        for chunk in counted(source, partial(service.check_count, model)):
            checkpoint()
            chunks.append(chunk)
            cells += len(chunk.places) * len(chunk.columns)
            budgets.check_parsed_size(cells * budgets.CELL_BYTES, service.settings.max_body_bytes)
            reserve_memory(cells * budgets.CELL_BYTES)
        source.chunks = model.modality.sized(iter(chunks))
        self.places = [place for chunk in chunks for place in chunk.places]
        try:
            names = list(chunks[0].columns) if chunks else []
            name = match_columns(model.modality.keys, names)[0]
        except InvalidInput:
            # Explaining reports it.
            self._extras = 0
        else:
            first = Batch([[value for chunk in chunks for value in listed(chunk.columns[name])]])
            self._extras = service.expected_extras(model, first, options, word_bytes)

    def explain(
        self, reading: ReadOptions, predictions: Sequence[str] = (), ids: str | None = None
    ) -> Iterator[tuple[Batch, Rows, ExplanationBatch]]:
        """`predictions` and `ids` name columns."""
        service, model, options = self._service, self._model, self._options
        batches: list[Batch] = []

        def explain(batch: Batch) -> ExplanationBatch:
            batches.append(batch)
            return model.engine.explain(batch, options)

        parts = explain_table(self._source, model.manifest, explain, reading, predictions)
        for rows, part in parts:
            batch = batches.pop()
            if ids is not None:
                batch = replace(batch, ids=read_ids(id_column(rows, ids), len(batch)))
            self._extras += budgets.extras_size(part)
            service.check_response(model, len(self.places), self._extras)
            service.record(model, batch, options, part)
            yield batch, rows, part
