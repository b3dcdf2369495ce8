"""A whole table through a model, a chunk at a time and in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from invase_service.bundle.manifest import Manifest, Spelling
from invase_service.data.batch import Batch, Dialect, Values, match_columns
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.prediction_columns import ScoreColumns
from invase_service.errors import MAX_ERRORS, ErrorDetail, InvalidInput, InvaseError, quote
from invase_service.parsing.cells import category_text, loose_category
from invase_service.parsing.workbook_cells import Unescaped
from invase_service.readers.source import Chunk, ReadOptions, Source, spellings_of


@dataclass(frozen=True)
class Rows:
    """A chunk of the input, as it was read."""

    columns: dict[str, Values]
    kinds: Mapping[str, str] = field(default_factory=dict)
    """The kind of each column that is a feature."""
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    """For each column whose text may stand for numbers or dates."""
    added: dict[str, Values] = field(default_factory=dict)
    """Columns that were not read, and that a flat table puts after the explanation's."""


Part = tuple[Rows, ExplanationBatch]


def explain_table(
    source: Source,
    manifest: Manifest,
    explain: Callable[[Batch], ExplanationBatch],
    reading: ReadOptions,
    predictions: Sequence[str] = (),
) -> Iterator[Part]:
    """Every column of the first chunk is carried along. `predictions` names some of them.

    After an invalid cell nothing more is yielded, but reading goes on, to report the others too.
    """
    features, scores = manifest.features, None
    names = [feature.name for feature in features]
    trained = {feature.name: feature.spelling for feature in features}
    ordered = [feature.name for feature in features if feature.categories is None]
    found: list[str] = []
    lost: list[str] = []
    errors: list[str] = []
    for chunk in _with_learnt_escapes(source.chunks, manifest):
        try:
            if not found:
                found = match_columns(names, list(chunk.columns))
                carried = list(chunk.columns)
                first = {
                    name: chunk.columns[column] for name, column in zip(names, found, strict=True)
                }
                spellings = spellings_of(
                    {n: first[n] for n in ordered}, source.separator, reading, trained
                )
                by_column = dict(zip(found, features, strict=True))
                kinds = {column: feature.kind for column, feature in by_column.items()}
                # Only in a CSV file is everything text. Elsewhere, text was meant as text.
                texts = chunk.columns if source.separator else {}
                spelt = spellings_of(texts, source.separator, reading) | {
                    column: spellings[f.name].model_copy(update={"missing": f.spelling.missing})
                    for column, f in by_column.items()
                    if f.name in spellings
                }
                if predictions:
                    numeric = [column for column, kind in kinds.items() if kind == "number"]
                    scores = ScoreColumns(
                        predictions,
                        manifest.target,
                        chunk.columns,
                        numeric,
                        source.separator,
                        reading,
                    )
            elif late := sorted(chunk.columns.keys() - {*carried, *lost}):
                lost += late
                source.notes += [
                    f"{quote(key)} first appears too late to be carried along." for key in late
                ]
            columns = [chunk.columns[name] for name in found]
            supplied = scores.read(chunk.columns) if scores else None
            explanations = explain(Batch(columns, Dialect(spellings=spellings), supplied=supplied))
        except InvalidInput as error:
            errors += [_message(fault, source, chunk, predictions) for fault in error.faults]
            if len(errors) >= MAX_ERRORS or not all(map(_is_in_a_row, error.faults)):
                break
        if not errors:
            yield Rows({name: chunk.columns[name] for name in carried}, kinds, spelt), explanations
    if errors:
        more = ["There may be more errors."] * (len(errors) >= MAX_ERRORS)
        raise InvaseError("\n".join(errors[:MAX_ERRORS] + more))


def id_column(rows: Rows, name: str) -> Values:
    """The column that holds the caller's ids."""
    try:
        return rows.columns[match_columns([name], list(rows.columns))[0]]
    except InvalidInput as error:
        raise InvaseError(f"For the ids, {error.faults[0].detail}.") from None


def _is_in_a_row(fault: ErrorDetail) -> bool:
    return len(fault.path) > 1 and fault.path[0] in ("instances", "predictions")


def _message(fault: ErrorDetail, source: Source, chunk: Chunk, predictions: Sequence[str]) -> str:
    path, detail = fault
    if path == ("predictions",):
        return f"For the predictions, {detail}."
    if not _is_in_a_row(fault):
        return f"In the file, {detail}. The model needs that column."
    place = f"{source.place} {chunk.places[int(path[1])]}"
    if path[0] == "instances" and len(path) == 2:
        return f"On {place}, {detail}."
    named = path[2:] or predictions
    where = f"column{'s' * (len(named) > 1)} {', '.join(map(quote, named))}"
    stop = "" if path[0] == "predictions" and detail.endswith((".", "?")) else "."
    return f"On {place}, {where}: {detail}{stop}"


def _with_learnt_escapes(chunks: Iterator[Chunk], manifest: Manifest) -> Iterator[Chunk]:
    """Restore the workbook text that the model learnt undecoded, such as `red_x000D_`."""
    texts = [text for f in manifest.features for text in f.categories or f.spelling.missing]
    texts += map(str, manifest.target.classes)
    learnt = {loose_category(text) for text in texts if "_x" in text}

    def restored(value: object) -> object:
        if isinstance(value, Unescaped) and loose_category(category_text(value.saved)) in learnt:
            return value.saved
        return value

    for chunk in chunks:
        for name, values in chunk.columns.items():
            if learnt and Unescaped in map(type, values):
                chunk.columns[name] = list(map(restored, values))
        yield chunk
