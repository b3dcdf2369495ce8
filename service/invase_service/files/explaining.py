"""`invase explain`: a whole file through a model, in constant memory and in order."""

import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from invase_service.answers import Answers
from invase_service.batch import Batch, Values, match_columns
from invase_service.engine import Engine, Options
from invase_service.errors import InvalidInput, InvaseError, quote
from invase_service.files.reading import open_table
from invase_service.files.source import ReadOptions, spelling_of


def explain_table(
    engine: Engine, data: Path, options: Options, reading: ReadOptions
) -> Iterator[tuple[dict[str, Values], Answers]]:
    """Every column that is not a feature is carried along."""
    source = open_table(data, engine.names, reading)
    found: list[str] = []
    with tqdm(
        desc="Explaining", unit=" rows", mininterval=0.2 if sys.stderr.isatty() else 15
    ) as bar:
        for chunk in source.chunks:
            try:
                if not found:
                    found = match_columns(engine.names, list(chunk.columns))
                    carried = [name for name in chunk.columns if name not in set(found)]
                    spelling = spelling_of(chunk, source.separator, reading)
                batch = Batch([chunk.columns[name] for name in found], spelling=spelling)
                answers = engine.explain(batch, options)
            except InvalidInput as error:
                fault = error.faults[0]
                if fault.path[0] != "instances":
                    raise InvaseError(f"{data}: {fault.detail}, which the model needs.") from None
                place = f"{source.place} {chunk.places[int(fault.path[1])]}"
                raise InvaseError(
                    f"{data}, {place}, column {quote(fault.path[2])}: {fault.detail}."
                ) from None
            yield {name: chunk.columns[name] for name in carried}, answers
            bar.update(len(batch))
    for note in source.notes:
        print(note, file=sys.stderr)
