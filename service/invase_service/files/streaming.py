"""A whole table through a model, a chunk at a time and in order."""

from collections.abc import Callable, Iterator, Sequence

from invase_service.bundle.manifest import Feature
from invase_service.core.answers import Answers
from invase_service.core.batch import Batch, Dialect, Values, match_columns
from invase_service.errors import InvalidInput, InvaseError, quote
from invase_service.files.source import ReadOptions, Source, spellings_of

Part = tuple[dict[str, Values], Answers]
"""A chunk's columns that are carried along, and its answers."""


def explain_table(
    source: Source,
    features: Sequence[Feature],
    explain: Callable[[Batch], Answers],
    reading: ReadOptions,
) -> Iterator[Part]:
    """Every column that is not a feature is carried along."""
    names = [feature.name for feature in features]
    trained = {feature.name: feature.spelling for feature in features}
    ordered = [feature.name for feature in features if feature.categories is None]
    found: list[str] = []
    lost: list[str] = []
    for chunk in source.chunks:
        try:
            if not found:
                found = match_columns(names, list(chunk.columns))
                carried = [name for name in chunk.columns if name not in found]
                first = {
                    name: chunk.columns[column] for name, column in zip(names, found, strict=True)
                }
                spellings = spellings_of(
                    {n: first[n] for n in ordered}, source.separator, reading, trained
                )
            elif late := sorted(chunk.columns.keys() - {*found, *carried, *lost}):
                lost += late
                source.notes += [
                    f"{quote(key)} first appears too late to be carried along." for key in late
                ]
            answers = explain(
                Batch([chunk.columns[name] for name in found], Dialect(spellings=spellings))
            )
        except InvalidInput as error:
            path, detail = error.faults[0]
            if path[0] != "instances":
                raise InvaseError(f"In the file, {detail}, which the model needs.") from None
            place = f"{source.place} {chunk.places[int(path[1])]}"
            raise InvaseError(f"On {place}, column {quote(path[2])}: {detail}.") from None
        yield {name: chunk.columns[name] for name in carried}, answers
