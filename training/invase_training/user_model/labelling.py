"""From `--model` to labels, and to the parts that the bundle needs."""

import os
from collections.abc import Sequence
from pathlib import Path

from invase_service.errors import InvaseError, quote
from invase_training.core.request import Request
from invase_training.core.settings import Settings, Task
from invase_training.data.dataset import BundledModel, Roles
from invase_training.data.raw import RawTable
from invase_training.data.targets import Labels, read_target
from invase_training.user_model.matching import match_inputs
from invase_training.user_model.model_file import ModelFile
from invase_training.user_model.scoring import score_table


def open_model(request: Request, settings: Settings) -> ModelFile | None:
    """Opens `--model`. This runs before the table is read, so that errors come early."""
    if request.model is None:
        if request.model_inputs:
            raise InvaseError("--model-input names the columns of --model, which was not given.")
        return None
    if not isinstance(request.model, str | os.PathLike):
        raise InvaseError(
            "model= is the path of an ONNX file. For a Python model, pass "
            "predictions=model.predict_proba, or its predict."
        )
    if callable(request.predictions):
        raise InvaseError("Beside model=, predictions= must name a column of the model's scores.")
    if settings.method != "staged":
        raise InvaseError(
            f"--method {settings.method} could select a column that the model never reacts to. "
            "With --model, use the default method."
        )
    return ModelFile(Path(request.model))


def label_with_model(
    file: ModelFile,
    table: RawTable,
    roles: Roles,
    named: Sequence[str],
    task: Task,
    true_labels: Sequence[str],
) -> Labels:
    """Labels the rows with the model's outputs, and records its column needs in `roles`."""
    inputs = match_inputs(file, list(table.parts), roles.ignored, named)
    for name in [name for entry in inputs if entry.type == "string" for name in entry.columns]:
        if roles.forced.setdefault(name, "categorical") != "categorical":
            raise InvaseError(f"--numeric: the model takes {quote(name)} as text.")
    taken = {name for entry in inputs for name in entry.columns}
    for name in table.parts:
        if name not in taken:
            roles.ignored.setdefault(name, "the model does not take it")
    roles.withheld = list(roles.ignored)

    def true_task() -> Task:
        if not true_labels:
            return "auto"
        is_pair = len(read_target(table, true_labels[0], "auto", False).target.classes) == 2
        return "classification" if is_pair else "auto"

    labels, layout = score_table(file, inputs, table, roles.forced, task, true_task)
    roles.model = BundledModel(file.content, layout)
    return labels
