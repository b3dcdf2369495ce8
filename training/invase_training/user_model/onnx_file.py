"""A user model in an ONNX file, whose inputs and outputs must be inferred from its graph."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Label
from invase_service.errors import InvaseError, quote
from invase_service.user_models.layout import InputType, ModelInput, ModelLayout, Scores
from invase_service.user_models.runtimes import Columns, Onnx
from invase_training.core.settings import Task
from invase_training.data.raw import RawTable
from invase_training.user_model.categories import REMEDY, Categories
from invase_training.user_model.matching import Slot, listing, match_slots
from invase_training.user_model.onnx_graph import OnnxGraph
from invase_training.user_model.saved_model import SavedModel

# Sums of many trees in float32 stray a little from 0 and from 1.
TOLERANCE = 1e-3
# A classifier's label is its highest score's class in at least this share of rows. A moved cutoff,
# or an SVM's fitted probabilities, keeps it from being all of them.
MIN_LABEL_AGREEMENT, CHECKED_ROWS = 0.5, 200
_CLASSIC_EXPORTERS = {"skl2onnx", "onnxmltools"}


class OnnxFile(SavedModel):
    library = "onnx"
    runtime: Onnx

    def __init__(self, content: bytes, path: str) -> None:
        self._graph = OnnxGraph(content, path)
        try:
            self._load(content, path)
        except InvaseError as error:
            if "locale" not in str(error):
                raise
            # A text pipeline asks for en_US.UTF-8 by default, which many systems lack.
            self._load(self._graph.with_portable_locale(), path)
        self.session, self.is_regressor = self.runtime.session, self._graph.is_regressor

    def inputs(
        self, table: RawTable, ignored: Mapping[str, str], named: Sequence[str]
    ) -> list[ModelInput]:
        entries = self.session.inputs
        matched = match_slots([_slot(entry) for entry in entries], table, ignored, named)
        return [
            ModelInput(
                name=entry.name,
                type=entry.type.removeprefix("tensor(").removesuffix(")"),
                columns=columns,
                flat=len(entry.shape) == 1,
                vocabulary=self._graph.vocabulary(entry.name)
                if entry.type == "tensor(string)"
                else [],
            )
            for entry, columns in zip(entries, matched, strict=True)
        ]

    def categories(
        self, table: RawTable, inputs: list[ModelInput], given: Categories, raw: Sequence[str]
    ) -> Categories:
        """ONNX records no codes, so this only checks for columns that may need them."""
        numeric = [name for entry in inputs if entry.type != "string" for name in entry.columns]
        split = [inputs[0].columns[at] for at in self._graph.split_as_categories(inputs[0].name)]
        for name in numeric:
            is_typed = name in table.categorical
            if name in given or name in raw or not (is_typed or name in split):
                continue
            values = {value for value in table.values(name) if value == value and value is not None}
            if {str(value).removesuffix(".0") for value in values} == set(
                map(str, range(len(values)))
            ):
                continue
            message = (
                f"{quote(name)} holds categories, and reaches the model as its values. LightGBM "
                "and XGBoost expect codes if they were fitted on a pandas `category` column. If "
                f"so, give the model's own file, or {REMEDY} If not, confirm it with --numeric."
            )
            if is_typed and self._graph.producer == "onnxmltools":
                raise InvaseError(message)
            self.findings.append(Finding(code="category_codes", message=message))
        return given

    def layout(self, inputs: list[ModelInput], categories: Categories) -> ModelLayout:
        sizes = [entry.shape[0] for entry in self.session.inputs if entry.shape]
        batch = next((size for size in sizes if isinstance(size, int) and size > 0), None)
        return ModelLayout(
            inputs=inputs,
            categories=categories,
            outputs=self._outputs(),
            scores="value",
            width=1,
            batch=batch,
            bytes_per_row=self._graph.bytes_per_row(),
            cost=self._graph.cost(batch or 1),
        )

    def meaning(self, layout: ModelLayout, columns: Columns, scores: Floats, task: Task) -> Scores:
        width, has_classes = scores.shape[1], bool(self.classes())
        in_unit_range = scores.min() >= -TOLERANCE and scores.max() <= 1 + TOLERANCE
        is_sigmoid = self._graph.last_operator(layout.outputs[0]) == "Sigmoid"
        if task == "regression" and width > 1:
            raise InvaseError(f"The model gives {width} numbers a row, and regression needs one.")
        if width == 1 and task != "classification":
            is_classifier = (is_sigmoid or has_classes) and task == "auto"
            if not is_classifier:
                return "value"
        if in_unit_range and width == 1:
            return "probability"
        has_labels = width > 1 and self._check_labels(layout, columns, scores)
        if in_unit_range and np.allclose(scores.sum(1), 1, atol=TOLERANCE):
            return "probabilities"
        if has_classes:
            raise InvaseError(
                "The model is a classifier whose scores are not probabilities. Export one that has "
                "predict_proba, without raw scores, and compare the export with the original."
            )
        # These exporters give every classifier its classes.
        if width > 1 and (
            is_sigmoid or self._graph.is_regressor or self._graph.producer in _CLASSIC_EXPORTERS
        ):
            raise InvaseError(f"The model predicts {width} separate things. Export one of them.")
        if width > 1 and not has_labels and task == "auto":
            message = (
                f"The model's {width} outputs were taken for the logits of classes. If they are "
                "separate values, export one of them. If not, add --task classification."
            )
            self.findings.append(Finding(code="assumed_logits", message=message))
        return "logit" if width == 1 else "logits"

    def _check_labels(self, layout: ModelLayout, columns: Columns, scores: Floats) -> bool:
        """Whether the graph also gives labels. If so, they must follow its highest scores."""
        kinds = ("tensor(int", "tensor(string")
        names = [entry.name for entry in self.session.outputs if entry.type.startswith(kinds)]
        if len(names) != 1:
            return False
        size = layout.batch or 1
        some = range(0, len(scores), 1 + len(scores) // CHECKED_ROWS)
        rows = [[column[row : row + 1] for column in columns] for row in some]
        feeds = (self.runtime.feed(row, layout) for row in rows)
        labels = [np.reshape(self.session.run(names, feed)[0], (size, -1))[0] for feed in feeds]
        classes = self.classes() if len(self.classes()) == scores.shape[1] else range(len(scores.T))
        agrees = [
            [classes[at]] == list(one)
            for at, one in zip(scores[some].argmax(1), labels, strict=True)
        ]
        if np.mean(agrees) < MIN_LABEL_AGREEMENT:
            raise InvaseError(
                f"The model is not a classifier of one target: its {quote(names[0])} is not the "
                "class with the highest score. The scores may be distances, as a clustering's are."
            )
        return True

    def _outputs(self) -> list[str]:
        outputs = self.session.outputs
        maps = [entry.name for entry in outputs if entry.type.startswith("seq(map(")]
        floats = [e.name for e in outputs if e.type.startswith(("tensor(float", "tensor(double"))]
        for names in (maps, floats, [name for name in floats if "prob" in name.casefold()]):
            if len(names) == 1:
                return names
        # skl2onnx can give each class an output of its own.
        if floats and len(floats) == len(self.classes()):
            return floats
        raise InvaseError(
            f"The model's outputs are {listing(entry.name for entry in outputs)}. Export it with "
            "exactly one that holds its probabilities, its logits or its value."
        )

    def classes(self) -> list[Label]:
        return self._graph.classes()


def _slot(entry: Any) -> Slot:
    types = get_args(InputType)
    if entry.type not in [f"tensor({name})" for name in types] or len(entry.shape) > 2:
        raise InvaseError(
            f"The model's input {quote(entry.name)} is a {entry.type} with {len(entry.shape)} "
            f"axes. It must be a column or a matrix, of {', '.join(types[:-1])} or {types[-1]}."
        )
    if len(entry.shape) == 1:
        return Slot(entry.name, 1)
    is_known = entry.shape and isinstance(entry.shape[1], int)
    return Slot(entry.name, entry.shape[1] if is_known else None)
