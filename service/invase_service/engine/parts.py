"""A batch in parts, for a modality whose arrays are as wide as the batch's longest instance."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from invase_service.data.batch import Batch
from invase_service.engine.networks import Networks
from invase_service.engine.supplied_predictions import check_count
from invase_service.errors import ErrorDetail, InvalidInput

Result = TypeVar("Result")


def in_parts(networks: Networks, batch: Batch, work: Callable[[Batch], Result]) -> Iterator[Result]:
    """Each part's result, in order. An error's path counts from the start of the whole batch."""
    size = networks.part_rows
    if size is None or len(batch) <= size:
        yield work(batch)
        return
    check_count(batch.supplied, len(batch))
    surplus: list[list[Any]] = [[] for _ in range(0, len(batch), size)]
    for rows, keys in batch.surplus:
        for row in rows:
            surplus[row // size].append(([row % size], keys))
    for start, own_surplus in zip(range(0, len(batch), size), surplus, strict=True):
        some = slice(start, start + size)
        part = replace(
            batch,
            columns=[column[some] for column in batch.columns],
            surplus=own_surplus,
            supplied=batch.supplied and batch.supplied[some],
            ids=batch.ids and batch.ids[some],
        )
        try:
            yield work(part)
        except InvalidInput as error:
            raise InvalidInput([_shifted(fault, start) for fault in error.faults]) from None


def _shifted(fault: ErrorDetail, rows: int) -> ErrorDetail:
    match fault.path:
        case ("instances" | "predictions" as field, int(row), *rest):
            return fault._replace(path=(field, row + rows, *rest))
    return fault
