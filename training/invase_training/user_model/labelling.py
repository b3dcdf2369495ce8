"""From `--model` to labels, and to the parts that the bundle needs."""

import copy
import io
import re
from collections.abc import Sequence
from contextlib import redirect_stderr

import numpy as np

from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import ModelSource
from invase_service.errors import InvaseError, printable, quote
from invase_training.core.progress import say
from invase_training.core.request import Request
from invase_training.core.settings import Settings, Task
from invase_training.data.dataset import BundledModel, Roles
from invase_training.data.raw import RawTable
from invase_training.data.targets import Labels, read_target
from invase_training.user_model.categories import Categories, read_categories
from invase_training.user_model.onnx_file import OnnxFile
from invase_training.user_model.opening import Estimator, open_user_model
from invase_training.user_model.python_callable import call_model
from invase_training.user_model.saved_model import SavedModel
from invase_training.user_model.scoring import score_table

# How far a conversion may be from the original on any row: in probability, or as a share of the
# largest value.
CONVERSION_TOLERANCE = 1e-5
_PERCENTAGE, _CHECKED_ROWS = re.compile(r"[-+]?[\d.,\s]+%\s*"), 1000


def open_model(
    request: Request, settings: Settings
) -> tuple[SavedModel | Estimator, ModelSource] | tuple[None, None]:
    """Opens `--model`. This runs before the table is read, so that errors come early."""
    if request.model is None:
        if request.model_inputs or request.model_categories is not None:
            option = "--model-input" if request.model_inputs else "--model-categories"
            raise InvaseError(f"{option} describes the columns of --model, which was not given.")
        return None, None
    if callable(request.predictions):
        raise InvaseError("Beside model=, predictions= must name a column of the model's scores.")
    if settings.method != "staged":
        raise InvaseError(
            f"--method {settings.method} could select a column that the model never reacts to. "
            "With --model, use the default method."
        )
    return open_user_model(request.model, request.trust_pickle)


def label_with_model(
    model: SavedModel | Estimator,
    table: RawTable,
    roles: Roles,
    named: Sequence[str],
    request: Request,
    true_labels: Sequence[str],
) -> Labels:
    """Labels the rows with the model's outputs, and records what it needs in `roles`."""
    categories = read_categories(request.model_categories or {}, table)
    if isinstance(model, SavedModel):
        return _bundle(model, table, roles, named, categories, request.task, true_labels)
    if categories:
        raise InvaseError("--model-categories is not for an estimator. Put the encoder inside it.")
    return _convert_or_call(model, table, roles, named, request)


def _bundle(
    model: SavedModel,
    table: RawTable,
    roles: Roles,
    named: Sequence[str],
    given: Categories,
    task: Task,
    true_labels: Sequence[str],
) -> Labels:
    inputs = model.inputs(table, roles.ignored, named)
    raw = [name for name, forced in roles.forced.items() if forced == "numeric"]
    draft = model.layout(inputs, model.categories(table, inputs, given, raw))
    if unused := draft.categories.keys() - set(draft.columns):
        raise InvaseError(f"--model-categories: the model does not take {quote(min(unused))}.")
    texts = [name for entry in inputs if entry.type == "string" for name in entry.columns]
    for name in [*texts, *draft.categories]:
        if roles.forced.setdefault(name, "categorical") != "categorical":
            raise InvaseError(f"--numeric: the model takes {quote(name)} as text.")
    numeric = [name for name in draft.columns if name not in [*texts, *draft.categories]]
    if model.library == "onnx":
        # An ONNX model has always been given 12 for the text 12%.
        draft = draft.model_copy(update={"percent_points": _percentages(table, roles, numeric)})
        for name in draft.percent_points:
            say(f"  in {quote(name)}, 12% reaches it as 12 (--numeric makes that 0.12)")
    else:
        _check_percentages(table, roles, numeric)
    _ignore_others(table, roles, draft.columns)

    def true_task(width: int) -> Task:
        """The true labels settle whether scores are of classes."""
        found = [read_target(table, name, "auto", False).target.classes for name in true_labels]
        return "classification" if found and len(found[0]) == max(width, 2) else "auto"

    labels, layout = score_table(model, draft, table, roles.forced, task, true_task)
    roles.model, roles.findings = BundledModel(model.content, layout), list(model.findings)
    return labels


def _convert_or_call(
    estimator: Estimator, table: RawTable, roles: Roles, named: Sequence[str], request: Request
) -> Labels:
    """Bundles an ONNX conversion that matches on every row, or else labels for a surrogate."""
    # These libraries take seconds to import.
    from invase_training.user_model.estimators import FrameFunction, exports

    function = FrameFunction(estimator.fitted)
    columns = function.columns(table, roles.ignored, named)
    _ignore_others(table, roles, columns)
    frame = function.frame(table, columns, request.data)
    _check_percentages(table, roles, list(frame.select_dtypes("number")))
    original = call_model(function, frame, [], request.task)
    cause, difference = "", None
    for export in exports(function, frame):
        trial = copy.deepcopy(roles)
        try:
            with redirect_stderr(io.StringIO()):
                file = OnnxFile(export(), "the conversion")
                task = original.target.task
                labels = _bundle(file, table, trial, columns, {}, task, [])
        # Converters raise errors of every kind.
        except Exception as error:
            cause = printable(str(error).strip().partition("\n")[0], 200)
            continue
        if (difference := _difference(labels, original)) is None:
            say(f"Converted to ONNX, which matches the original on all {len(frame):,} rows")
            roles.forced, roles.model = trial.forced, trial.model
            labels.target = original.target.model_copy(update={"name": labels.target.name})
            return labels
    cause = (difference or cause).removeprefix("--model: ").rstrip(".")
    if original.target.classes and function.__name__ == "predict":
        cause = "it has no predict_proba"
    message = (
        f"Your model could not be converted to ONNX faithfully ({cause}), so the "
        "bundle holds a surrogate that was trained by calling it. The full prediction is the "
        "surrogate's, unless you send your model's score with each request."
    )
    roles.findings = [Finding(code="not_converted", message=message)]
    return original


def _difference(converted: Labels, original: Labels) -> str | None:
    if converted.values.shape != original.values.shape:
        return "the conversion gives other outputs, or fails on some rows"
    scale = 1 if original.target.classes else abs(original.values).max()
    wrong = np.sum(abs(converted.values - original.values).max(1) > CONVERSION_TOLERANCE * scale)
    return (
        f"the conversion differs on {wrong:,} of {len(original.values):,} rows" if wrong else None
    )


def _percentages(table: RawTable, roles: Roles, numeric: Sequence[str]) -> list[str]:
    """The columns with text such as 12%, unless --numeric has confirmed them as fractions."""

    def has_any(name: str) -> bool:
        texts = (value for value in table.values(name)[:_CHECKED_ROWS] if isinstance(value, str))
        return any(map(_PERCENTAGE.fullmatch, texts))

    return [name for name in numeric if roles.forced.get(name) != "numeric" and has_any(name)]


def _check_percentages(table: RawTable, roles: Roles, numeric: Sequence[str]) -> None:
    """No model's file says whether 12% was 12 or 0.12 when it was fitted."""
    if found := _percentages(table, roles, numeric):
        raise InvaseError(
            f"{quote(found[0])} holds percentages, and 12% would reach the model as 0.12. If it "
            "was fitted on such fractions, confirm that with --numeric. If it was fitted on "
            "12, remove the % signs from the table."
        )


def _ignore_others(table: RawTable, roles: Roles, taken: Sequence[str]) -> None:
    for name in table.parts:
        if name not in taken:
            roles.ignored.setdefault(name, "the model does not take it")
    roles.withheld = list(roles.ignored)
