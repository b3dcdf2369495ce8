"""Runs the user model on the table's rows for labels, and on augmented rows."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Feature, Target
from invase_service.data.batch import Values
from invase_service.errors import InvaseError, printable, quote
from invase_service.parsing.cells import ParseError
from invase_service.user_models.converters import CodeConverter, NumberConverter, TextConverter
from invase_service.user_models.layout import ModelInput, ModelLayout, Scores
from invase_service.user_models.runtimes import Columns
from invase_service.user_models.user_model import UserModel
from invase_training.core.progress import say
from invase_training.core.settings import Task
from invase_training.data.columns import Forced, read_column
from invase_training.data.features import make_feature
from invase_training.data.raw import RawTable
from invase_training.data.targets import Labels
from invase_training.nn.outcomes import MAX_CLASSES
from invase_training.user_model.categories import REMEDY
from invase_training.user_model.matching import listing
from invase_training.user_model.saved_model import SavedModel
from invase_training.user_model.tree_shap import find_link

# A model that fails on this many rows from all over the table is not tried on the rest.
TRIED_ROWS = 50
# A row's output must be the same alone as in a batch, to this share of the largest output.
REPEAT_TOLERANCE = 1e-3
MEANINGS: dict[Scores, str] = {
    "probabilities": "probabilities",
    "one_vs_all": "one-vs-all probabilities, which need not add up to 1",
    "logits": "logits, to which a softmax is applied",
    "probability": "the second class's probability (--task regression reads it as a value)",
    "logit": "the second class's logit (--task regression reads it as a value)",
    "value": "a value (--task classification reads it as a probability or a logit)",
}


def score_table(
    file: SavedModel,
    draft: ModelLayout,
    table: RawTable,
    forced: Mapping[str, Forced],
    task: Task,
    true_task: Callable[[int], Task],
) -> tuple[Labels, ModelLayout]:
    """Completes `draft` by running the model. `true_task` is what the true labels suggest."""
    taken = {name: entry for entry in draft.inputs for name in entry.columns}
    read = [
        _read(table, name, entry, draft.categories.get(name), forced.get(name))
        for name, entry in taken.items()
    ]
    features = [feature for feature, _ in read]
    trial = UserModel(file.runtime, draft, features)
    columns, invalid = trial.to_inputs([values for _, values in read])
    alone = _run_singly(trial, table, columns, invalid)
    draft = draft.model_copy(update={"width": len(next(iter(alone.values())))})
    model = UserModel(file.runtime, draft, features)

    scores = model.scores(columns)
    present = np.asarray(np.isfinite(scores).all(1) & ~invalid.any(1))
    _check_batch_invariance(np.array(list(alone.values())), scores[list(alone)])
    if not present.all():
        first = _describe_failure(model, table, columns, invalid, int(present.argmin()))
        say(f"Warning: the model has no output for {(~present).sum():,} row(s). {first}")
    if task == "auto" and not file.is_regressor:
        task = true_task(draft.width)
    meaning = file.meaning(draft, [column[present] for column in columns], scores[present], task)
    say(f"Its output is read as {MEANINGS[meaning]}")
    layout = draft.model_copy(update={"scores": meaning})
    model = UserModel(file.runtime, layout, features)
    values = _distributions(model, [column[present] for column in columns])
    if (values == values[0]).all():
        raise InvaseError("The model gives every row the same output, so nothing explains it.")
    link = find_link(model, [column[present] for column in columns])
    layout = layout.model_copy(update={"link": link})
    query = partial(_query, model, columns)
    return Labels(_target(file, values.shape[1]), present, values, query), layout


def _target(file: SavedModel, width: int) -> Target:
    if width == 1:
        return Target(name="prediction", task="regression", imitates_model=True)
    if width > MAX_CLASSES:
        raise InvaseError(f"The model has {width:,} classes, and the limit is {MAX_CLASSES}.")
    classes = file.classes() if len(file.classes()) == width else [*range(width)]
    return Target(name="prediction", task="classification", classes=classes, imitates_model=True)


def _read(
    table: RawTable, name: str, entry: ModelInput, codes: list[str] | None, forced: Forced
) -> tuple[Feature, Values]:
    """A column as `EncodedTable.read` will hold it in serving."""
    values, start = table.values(name), f"The model takes {quote(name)}"
    try:
        reading = read_column(name, values, table.spellings[name], forced, table.where)
    except ParseError as error:
        raise InvaseError(f"{start}, in which a value {error}.") from None
    if reading.missing == len(values):
        raise InvaseError(f"{start}, which has no values.")
    feature = make_feature(name, reading, np.arange(0))
    if codes is not None:
        seen = feature.categories or []
        if unknown := [seen[at] for at in CodeConverter(feature, codes, entry.type).unknown(seen)]:
            if len(unknown) == len(seen):
                raise InvaseError(f"{start} as {listing(codes)}, and it holds {listing(seen)}.")
            say(f"Warning: in {quote(name)}, the model does not know {listing(unknown)}.")
        return feature, values
    if entry.type == "string":
        converter = TextConverter(feature, entry.vocabulary, entry.missing)
        known = {*entry.vocabulary, converter.missing} if entry.vocabulary else set()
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
            f"{start} as a number, and it holds {holds}. Its file does not name that "
            f"column's categories, so {REMEDY} If it is the wrong column, name the right ones with "
            "--model-input."
        )
    return feature, values if reading.numbers is None else reading.numbers


def _run_singly(
    model: UserModel, table: RawTable, columns: Columns, invalid: Mask
) -> dict[int, Floats]:
    """Runs a sample of rows one at a time, and returns the scores of those that succeed."""
    fit, found, cause = np.flatnonzero(~invalid.any(1)), {}, ""
    if not len(fit):
        raise InvaseError(
            f"No row suits the model. {_describe_failure(model, table, columns, invalid, 0)}"
        )
    for row in fit[:: max(1, len(fit) // TRIED_ROWS)].tolist():
        try:
            scores = model.runtime.run([column[row : row + 1] for column in columns], model.layout)[
                0
            ]
        # The libraries' errors share no base class but this one.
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
    model: UserModel, table: RawTable, columns: Columns, invalid: Mask, row: int
) -> str:
    if invalid[row].any():
        index = int(invalid[row].argmax())
        place = f"{table.where(row)}, column {quote(model.names[index])}"
        return f"On {place}, {model.requirement(index)}."
    _, error = next(model.attempts([column[row : row + 1] for column in columns]))
    return f"On {table.where(row)}, {error or 'its output is not a finite number'}."


def _query(model: UserModel, columns: Columns, rows: Mapping[str, Indices]) -> Floats:
    mixed = [column[rows[name]] for name, column in zip(model.names, columns, strict=True)]
    return _distributions(model, mixed)


def _distributions(model: UserModel, columns: Columns) -> Floats:
    """What the networks learn. One-vs-all probabilities do not add up to 1 by themselves."""
    values = model.outputs(columns)
    return values / values.sum(1, keepdims=True) if model.layout.scores == "one_vs_all" else values
