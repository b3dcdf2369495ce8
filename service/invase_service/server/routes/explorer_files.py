"""Routes with which the explorer page explains a file. They are not part of the public API."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, NonNegativeInt, ValidationError

from invase_service.bundle.manifest import Attribution, Label
from invase_service.data.batch import Batch, listed
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Direction
from invase_service.engine.predictions import labels
from invase_service.engine.streaming import Part
from invase_service.errors import ErrorDetail, InvalidInput, InvaseError, printable
from invase_service.evaluation.population import Population
from invase_service.evaluation.results import Importance
from invase_service.loading import Model
from invase_service.parsing.cells import is_null
from invase_service.readers.source import ReadOptions, Source
from invase_service.server.error_responses import HttpError, json_response
from invase_service.server.limits import budgets
from invase_service.server.routes.uploads import UploadedFile, read_csv, read_workbook
from invase_service.server.service import service_of
from invase_service.writers.flat_table import passthrough_columns, write_csv
from invase_service.writers.sheet import Sheet
from invase_service.writers.values import as_text

REASONS, MAX_ID_COLUMNS, MAX_ID_LENGTH = 3, 3, 120
# A column with this many distinct values per row is as good an id as one with no repeats.
ID_DISTINCT_SHARE = 0.9
# Writing a workbook needs the `files` extra.
FORMATS = ["xlsx", "csv"] if find_spec("pyarrow") and find_spec("tqdm") else ["csv"]

router = APIRouter(include_in_schema=False)


class FileQuery(BaseModel):
    version: str | None = None
    toward: NonNegativeInt | None = None
    """A class, by its index."""
    direction: Direction | None = None
    attribution: Attribution | None = None
    workbook: bool = False
    format: Literal["csv", "xlsx"] = "csv"


@dataclass
class ExplainedFile:
    model: Model
    query: FileQuery
    sheet: Sheet
    toward: Label | None
    source: Source
    places: list[int]
    batches: list[Batch]
    parts: list[Part]


@router.post("/models/{name}/explorer-rows")
async def explorer_rows(request: Request, name: str) -> Response:
    return await _explain_file(request, name, _as_rows)


@router.post("/models/{name}/explorer-sheet")
async def explorer_sheet(request: Request, name: str) -> Response:
    return await _explain_file(request, name, _as_sheet)


async def _explain_file(
    request: Request, name: str, write: Callable[[ExplainedFile], Response]
) -> Response:
    try:
        query = FileQuery.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise InvalidInput([ErrorDetail(e["loc"][:1], e["msg"]) for e in error.errors()]) from None
    service = service_of(request)
    model = await service.model(request, name, query.version)
    manifest, settings, reading = model.manifest, service.settings, ReadOptions()
    if not model.modality.in_tables:
        raise HttpError(422, "This model's instances do not fit in a table file.")
    if query.toward is not None and query.toward >= len(manifest.target.classes):
        raise InvalidInput([ErrorDetail(("toward",), "is not the index of a class")])
    if query.format not in FORMATS:
        raise InvalidInput([ErrorDetail(("format",), "needs the 'files' extra on the service")])
    toward = None if query.toward is None else manifest.target.classes[query.toward]
    reasons = REASONS if manifest.abilities.reasons else None
    sheet = Sheet(manifest, reasons, toward, digest=model.digest)
    # In the command, a class implies a direction. The page has a control for each.
    options = replace(sheet.options(attribution=query.attribution), direction=query.direction)
    model.engine.check(options)

    def work() -> Response:
        try:
            source = (read_workbook if query.workbook else read_csv)(request, model, reading)
            file = UploadedFile(service, model, source, options, budgets.HELD_WORD_BYTES)
            explained = list(file.explain(reading))
            batches = [batch for batch, _, _ in explained]
            parts = [(rows, explanations) for _, rows, explanations in explained]
            response = write(
                ExplainedFile(model, query, sheet, toward, source, file.places, batches, parts)
            )
        except InvaseError as error:
            raise HttpError(422, str(error)) from None
        budgets.check_response_size(len(response.body), settings.max_reply_bytes)
        return response

    return await service.scheduler.in_thread(work)


def _as_sheet(file: ExplainedFile) -> Response:
    content, parts = io.BytesIO(), _with_segments(file)
    if file.query.format == "csv":
        # Without a byte-order mark, Excel does not read a CSV file as UTF-8.
        content.write(codecs.BOM_UTF8)
        write_csv(parts, file.sheet, content)
    else:
        from invase_service.writers.formats import write_to

        write_to(parts, file.sheet, ".xlsx", content)
    return Response(content.getvalue(), media_type="application/octet-stream")


def _with_segments(file: ExplainedFile) -> list[Part]:
    """The parts, with each row's segment if the file has segments."""
    if (population := _population(file)) is None:
        return file.parts
    descriptions = np.empty(len(file.places), object)
    for segment in population.segments():
        descriptions[segment.members] = segment.description
    ends = np.cumsum([len(batch) for batch in file.batches])
    columns = np.split(descriptions, ends[:-1])
    return [
        (replace(rows, added={"segment": column}), explanations)
        for (rows, explanations), column in zip(file.parts, columns, strict=True)
    ]


def _as_rows(file: ExplainedFile) -> Response:
    ids = _ids(file.parts)
    rows = [
        row for _, explanations in file.parts for row in _rows(file.model, explanations, file.sheet)
    ]
    for at, (row, place) in enumerate(zip(rows, file.places, strict=True)):
        row["place"], row["ids"] = place, [column[at] for column in ids.values()]
    about: dict[str, Any] = {
        "place": file.source.place,
        "notes": file.source.notes,
        "ids": list(ids),
    }
    population = _population(file)
    about["population"] = population and _summary(population)
    return json_response({**about, "toward": file.toward, "formats": FORMATS, "rows": rows})


def _population(file: ExplainedFile) -> Population | None:
    """The importance and the segments, as `invase audit` finds them."""
    if not (file.places and file.sheet.reasons and file.model.modality.has_columns):
        return None
    engine = file.model.engine
    population = Population(engine, file.toward, sample_rows=len(file.places))
    for batch in filter(len, file.batches):
        # The service has counted and logged these rows already.
        population.add(engine.explain(batch, population.options))
    return population


def _summary(population: Population) -> dict[str, Any]:
    def as_list(effects: dict[str, Importance]) -> list[dict[str, Any]]:
        # JavaScript reorders an object's keys if they are numbers.
        return [of.model_dump() | {"label": of.label or key} for key, of in effects.items()]

    return {
        "toward": population.toward,
        "attribution": population.attribution,
        "importance": as_list(population.importance()),
        "segments": [
            of.model_dump() | {"effects": as_list(of.effects), "members": of.members}
            for of in population.segments()
        ],
    }


def _ids(parts: list[Part]) -> dict[str, list[str]]:
    """Of the columns that are not features, the few that best tell the rows apart."""
    others: dict[str, list[str]] = {}
    for rows, _ in parts:
        for name, values in passthrough_columns(rows).items():
            others.setdefault(name, []).extend(
                "" if is_null(value) else printable(as_text(value), MAX_ID_LENGTH)
                for value in values
            )
    enough = int(ID_DISTINCT_SHARE * sum(len(explanations.full) for _, explanations in parts))
    best = sorted(others, key=lambda name: -min(len(set(others[name])), enough))[:MAX_ID_COLUMNS]
    return {name: texts for name, texts in others.items() if name in best}


def _rows(model: Model, explanations: ExplanationBatch, sheet: Sheet) -> Iterator[dict[str, Any]]:
    target, shape = explanations.manifest.target, explanations.selected.shape
    values = model.modality.values_as_read(explanations)
    predicted = listed(labels(target, explanations.full)) if target.classes else [None] * shape[0]
    shown = np.array([feature.shown for feature in explanations.manifest.features])
    cells = sheet.columns(explanations) if sheet.reasons else {}
    reasons = [(cells[f"reason_{n}"], cells[f"effect_{n}"]) for n in range(1, sheet.reasons + 1)]
    for at, score in enumerate(sheet.scores(explanations).tolist()):
        yield {
            "values": values[at],
            "label": predicted[at],
            "score": score,
            "selected": np.flatnonzero(explanations.selected[at] & shown).tolist(),
            "reasons": [{"text": t[at], "effect": e[at]} for t, e in reasons if t[at] is not None],
            "warnings": explanations.warnings.get(at, []),
        }
