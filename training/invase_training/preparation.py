"""Validates the options against a table's columns, and reads its labels."""

from collections.abc import Sequence
from functools import partial

from invase_service.bundle.manifest import Split
from invase_service.errors import InvaseError, quote
from invase_service.wording.file import load_wording
from invase_training.core.cutoff import with_decision
from invase_training.core.progress import say
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.core.split import check_enough
from invase_training.data.column_names import with_names
from invase_training.data.columns import Forced
from invase_training.data.dataset import Dataset, Roles, prepare
from invase_training.data.raw import RawTable, load_table
from invase_training.data.splitting.test_table import with_test_rows
from invase_training.data.targets import Labels, TooManyClasses, read_probabilities, read_target
from invase_training.data.true_labels import with_true_labels
from invase_training.user_model.comparison import compare_scores
from invase_training.user_model.labelling import label_with_model, open_model
from invase_training.user_model.python_callable import call_model

# More classes than this do not fit on a line.
MAX_LISTED_CLASSES = 10
# A class with fewer rows than this may be a mistyped label.
RARE_CLASS_ROWS = 3


def build_dataset(request: Request, settings: Settings) -> Dataset:
    return prepare(*read_labelled(request, settings), settings)


def read_labelled(request: Request, settings: Settings) -> tuple[RawTable, Labels, Roles]:
    wording = load_wording(request.wording)
    request = with_names(request)
    data = request.data
    model = request.predictions if callable(request.predictions) else None
    outputs = [] if callable(request.predictions) else _listed(request.predictions)
    file, source = open_model(request, settings)
    has_user_model = bool(outputs or model or file)
    if request.target is None and not has_user_model:
        raise InvaseError(
            "Give either --target, the column to predict, or a model to explain: --model, its "
            "file, or --predictions, its outputs."
        )
    option = "--predictions" if has_user_model else "--target"
    true_labels = _listed(request.target) if has_user_model else []
    outputs = outputs if has_user_model else _listed(request.target)
    is_one_column = len(outputs) == 1 and not file
    check = partial(_check_classes, request, outputs[0], has_user_model) if is_one_column else None
    table = load_table(data, outputs + true_labels + _listed(request.text), request.reading, check)

    outputs = list(dict.fromkeys(table.column(name, option) for name in outputs))
    dropped = [table.column(name, "--drop") for name in _listed(request.drop)]
    true_labels = [table.column(name, "--target") for name in true_labels]
    if len(true_labels) > 1 or set(true_labels) & set(outputs):
        raise InvaseError("--target must be one column of true labels, not the model's outputs.")
    forced = _forced(request, table)
    check_enough(len(table.places), "rows")
    label_columns = dict.fromkeys(
        outputs, "it holds the model's scores" if file else "it is the target"
    )
    label_columns |= dict.fromkeys(true_labels, "it holds the true labels")
    requested = _requested_split(request, table, list(label_columns))
    pairs = [(requested.group, "--group"), (requested.weight, "--weight")]
    split_columns = {name: option for name, option in pairs if name is not None}
    ignored = dict.fromkeys(dropped, "--drop") | split_columns | label_columns
    withheld = list(ignored if model else label_columns)
    roles = Roles(ignored, forced, request.earlier_order, withheld, split=requested)
    roles.model_source = source
    roles.wording = wording.matched(table.column, table.parts)
    if requested.test:
        wanted = [*label_columns, *split_columns, *_listed(requested.time)]
        table = with_test_rows(table, request.test, wanted, request.reading)

    if file:
        named = [table.column(name, "--model-input") for name in _listed(request.model_inputs)]
        labels = label_with_model(file, table, roles, named, request, true_labels)
    elif model:
        labels = call_model(
            model, data, [*dropped, *split_columns, *true_labels], request.task, request.test
        )
    elif len(outputs) > 1:
        labels = read_probabilities(table, outputs)
    else:
        imitates = option == "--predictions"
        labels = read_target(table, outputs[0], request.task, imitates, forced.get(outputs[0]))
    for name in true_labels:
        labels = with_true_labels(table, name, labels, request.positive)
    labels.target = with_decision(labels.target, request)
    roles.wording.check_directions(labels.target)
    if file and outputs:
        compare_scores(table, outputs, labels)
    check_enough(int(labels.present[: table.train_row_count].sum()), "rows with a target")
    for note in table.notes:
        say(note)
    classes = labels.target.classes
    task = f"classification, {len(classes)} classes" if classes else "regression"
    say(
        f"{len(table.places):,} rows. Task: {task}"
        + " (--task overrules it)" * (request.task == "auto")
    )
    _list_classes(labels)
    return table, labels, roles


def _check_classes(request: Request, target: str, imitates: bool, start: RawTable) -> None:
    """Rejects a target that is over the limit in a file's first rows."""
    try:
        name = start.column(target, "--target")
        read_target(start, name, request.task, imitates, _forced(request, start).get(name))
    except TooManyClasses:
        raise
    except InvaseError:
        pass  # Later rows may resolve any other error, such as having seen only one class.


def _forced(request: Request, table: RawTable) -> dict[str, Forced]:
    forced: dict[str, Forced] = {}
    for name in _listed(request.categorical):
        forced[table.column(name, "--categorical")] = "categorical"
    for name in _listed(request.numeric):
        if forced.setdefault(table.column(name, "--numeric"), "numeric") != "numeric":
            raise InvaseError(f"{quote(name)} cannot be both --categorical and --numeric.")
    return forced


def _requested_split(request: Request, table: RawTable, label_columns: list[str]) -> Split:
    named: dict[str, str] = {}
    for key in ("time", "group", "weight"):
        names = [table.column(name, f"--{key}") for name in _listed(getattr(request, key))]
        if len(names) > 1:
            raise InvaseError(f"--{key} takes one column. Join yours into one.")
        for name in names:
            if name in [*label_columns, *named.values()]:
                raise InvaseError(f"--{key}: {quote(name)} is already named by another option.")
            named[key] = name
    return Split.model_validate(named | {"test": request.test is not None})


def _list_classes(labels: Labels) -> None:
    """A mistyped label makes a class of its own, which would otherwise pass unseen."""
    counts = list(zip(labels.target.classes, labels.values.sum(0).round(), strict=False))
    if 0 < len(counts) <= MAX_LISTED_CLASSES:
        say("Classes: " + ", ".join(f"{quote(label)} ({count:,.0f})" for label, count in counts))
    for label, count in counts:
        if count < RARE_CLASS_ROWS:
            say(f"Warning: the class {quote(label)} has only {count:.0f} row(s). Is it a typo?")


def _listed(names: str | Sequence[str] | None) -> list[str]:
    if names is None:
        return []
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]
