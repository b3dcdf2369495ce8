"""Runs the user's ONNX model on the table's rows for labels, and on augmented rows."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Feature, Target
from invase_service.data.batch import Values
from invase_service.errors import InvaseError, printable, quote
from invase_service.parsing.cells import ParseError
from invase_service.user_models.onnx_inputs import NumberConverter, TextConverter
from invase_service.user_models.onnx_model import (
    Columns,
    ModelInput,
    ModelLayout,
    OnnxModel,
    interpret,
)
from invase_training.core.progress import say
from invase_training.core.settings import Task
from invase_training.data.columns import Forced, read_column
from invase_training.data.features import make_feature
from invase_training.data.raw import RawTable
from invase_training.data.targets import Labels
from invase_training.nn.outcomes import MAX_CLASSES
from invase_training.user_model.matching import listing
from invase_training.user_model.model_file import ModelFile
from invase_training.user_model.outputs import MEANINGS, choose_outputs, meaning_of

# A model that fails on this many rows from all over the table is not tried on the rest.
TRIED_ROWS = 50
# A row's output must be the same alone as in a batch, to this share of the largest output.
REPEAT_TOLERANCE = 1e-3


def score_table(
    file: ModelFile,
    inputs: list[ModelInput],
    table: RawTable,
    forced: Mapping[str, Forced],
    task: Task,
    true_task: Callable[[], Task],
) -> tuple[Labels, ModelLayout]:
    """`true_task` is that of the true labels, which settles what a lone score is."""
    taken = {name: entry for entry in inputs for name in entry.columns}
    read = [_read(table, name, entry, forced.get(name)) for name, entry in taken.items()]
    features = [feature for feature, _ in read]
    sizes = [entry.shape[0] for entry in file.session.inputs if entry.shape]
    batch = next((size for size in sizes if isinstance(size, int) and size > 0), None)
    outputs, cost = choose_outputs(file), file.cost(batch or 1)
    # Its scores and their number are known only once it has run.
    draft = ModelLayout(
        inputs=inputs, outputs=outputs, scores="value", width=1, batch=batch, cost=cost
    )
    trial = OnnxModel(file.session, draft, features)
    columns, invalid = trial.feed([values for _, values in read])
    alone = _run_singly(trial, table, columns, invalid)
    draft = draft.model_copy(update={"width": len(next(iter(alone.values())))})
    model = OnnxModel(file.session, draft, features)

    scores = _scores(model, columns)
    present = np.asarray(np.isfinite(scores).all(1) & ~invalid.any(1))
    _check_batch_invariance(np.array(list(alone.values())), scores[list(alone)])
    if not present.all():
        first = _describe_failure(model, table, columns, invalid, int(present.argmin()))
        say(f"Warning: the model has no output for {(~present).sum():,} row(s). {first}")
    if task == "auto" and draft.width == 1 and not file.is_regressor:
        task = true_task()
    meaning = meaning_of(file, outputs[0], scores[present], task)
    say(f"Its output {listing(outputs)} is read as {MEANINGS[meaning]}")
    values = interpret(scores[present], meaning)
    if (values == values[0]).all():
        raise InvaseError("The model gives every row the same output, so nothing explains it.")
    layout = draft.model_copy(update={"scores": meaning})
    query = partial(_query, OnnxModel(file.session, layout, features), columns)
    return Labels(_target(file, values.shape[1]), present, values, query), layout


def _target(file: ModelFile, width: int) -> Target:
    if width == 1:
        return Target(name="prediction", task="regression", imitates_model=True)
    if width > MAX_CLASSES:
        raise InvaseError(f"The model has {width:,} classes, and the limit is {MAX_CLASSES}.")
    classes = file.classes() if len(file.classes()) == width else [*range(width)]
    return Target(name="prediction", task="classification", classes=classes, imitates_model=True)


def _read(table: RawTable, name: str, entry: ModelInput, forced: Forced) -> tuple[Feature, Values]:
    """A column as `EncodedTable.read` will hold it in serving."""
    values, start = table.values(name), f"The model takes {quote(name)}"
    try:
        reading = read_column(name, values, table.spellings[name], forced, table.where)
    except ParseError as error:
        raise InvaseError(f"{start}, in which a value {error}.") from None
    if reading.missing == len(values):
        raise InvaseError(f"{start}, which has no values.")
    feature = make_feature(name, reading, np.arange(0))
    if entry.type == "string":
        converter, known = TextConverter(feature, entry.vocabulary), set(entry.vocabulary)
        unknown = [text for text in feature.categories or [] if converter.spell(text) not in known]
        if known and unknown:
            say(f"Warning: in {quote(name)}, the model does not know {listing(unknown)}.")
        if feature.has_missing:
            say(f"  a missing {quote(name)} reaches it as {quote(converter.missing)}")
        return feature, values
    categories = feature.categories or []
    words = np.flatnonzero(NumberConverter(feature, "double")(categories)[1])
    if reading.kind in ("date", "time", "duration") or len(words):
        holds = f"text, such as {quote(categories[words[0]])}" if len(words) else f"{reading.kind}s"
        raise InvaseError(
            f"{start} as a number, and it holds {holds}. Export the encoding as part of the "
            "model, or give the column as the model was fitted on it. If it is the wrong column, "
            "name the right ones with --model-input."
        )
    return feature, values if reading.numbers is None else reading.numbers


def _run_singly(
    model: OnnxModel, table: RawTable, columns: Columns, invalid: Mask
) -> dict[int, Floats]:
    """Runs a sample of rows one at a time, and returns the scores of those that succeed."""
    fit, found, cause = np.flatnonzero(~invalid.any(1)), {}, ""
    if not len(fit):
        raise InvaseError(
            f"No row suits the model. {_describe_failure(model, table, columns, invalid, 0)}"
        )
    for row in fit[:: max(1, len(fit) // TRIED_ROWS)].tolist():
        try:
            scores = model.run([column[row : row + 1] for column in columns])[0]
        # onnxruntime's errors share no base class but this one.
        except Exception as error:
            cause = cause or f" On {table.where(row)}: {printable(str(error), 400)}"
            continue
        if np.isfinite(scores).all():
            found[row] = scores
    if not found:
        raise InvaseError(f"The model has no finite output for any row that was tried.{cause}")
    return found


def _check_batch_invariance(alone: Floats, together: Floats) -> None:
    if not np.allclose(alone, together, rtol=0, atol=REPEAT_TOLERANCE * abs(alone).max()):
        raise InvaseError(
            "The model gives a row another output alone than among others. If it is a network, "
            "call eval() before exporting it."
        )


def _describe_failure(
    model: OnnxModel, table: RawTable, columns: Columns, invalid: Mask, row: int
) -> str:
    if invalid[row].any():
        index = int(invalid[row].argmax())
        place = f"{table.where(row)}, column {quote(model.names[index])}"
        return f"On {place}, {model.requirement(index)}."
    _, error = next(model.attempts([column[row : row + 1] for column in columns]))
    return f"On {table.where(row)}, {error or 'its output is not a finite number'}."


def _scores(model: OnnxModel, columns: Columns) -> Floats:
    return np.concatenate([part for part, _ in model.attempts(columns)])


def _query(model: OnnxModel, columns: Columns, rows: Mapping[str, Indices]) -> Floats:
    mixed = [column[rows[name]] for name, column in zip(model.names, columns, strict=True)]
    return interpret(_scores(model, mixed), model.layout.scores)
