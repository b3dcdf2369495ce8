"""A whole table through a model, a chunk at a time and in order."""

from collections.abc import Callable, Iterator, Sequence

from invase_service.answers import Answers
from invase_service.batch import Batch, Values, match_columns
from invase_service.errors import InvalidInput, InvaseError, quote
from invase_service.files.source import ReadOptions, Source, spelling_of


def explain_table(
    source: Source, names: Sequence[str], explain: Callable[[Batch], Answers], reading: ReadOptions
) -> Iterator[tuple[dict[str, Values], Answers]]:
    """Every column that is not one of the features, `names`, is carried along."""
    found: list[str] = []
    for chunk in source.chunks:
        try:
            if not found:
                found = match_columns(names, list(chunk.columns))
                carried = [name for name in chunk.columns if name not in found]
                spelling = spelling_of(chunk, source.separator, reading)
            answers = explain(Batch([chunk.columns[name] for name in found], spelling=spelling))
        except InvalidInput as error:
            path, detail = error.faults[0]
            if path[0] != "instances":
                raise InvaseError(f"In the file, {detail}, which the model needs.") from None
            place = f"{source.place} {chunk.places[int(path[1])]}"
            raise InvaseError(f"On {place}, column {quote(path[2])}: {detail}.") from None
        yield {name: chunk.columns[name] for name in carried}, answers
