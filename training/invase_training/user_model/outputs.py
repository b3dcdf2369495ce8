"""Which of a model's outputs holds its scores, and what they mean."""

import numpy as np

from invase_service.arrays import Floats
from invase_service.errors import InvaseError
from invase_service.user_models.onnx_model import Scores
from invase_training.core.settings import Task
from invase_training.user_model.matching import listing
from invase_training.user_model.model_file import ModelFile

# Sums of many trees in float32 stray a little from 0 and from 1.
TOLERANCE = 1e-3
MEANINGS: dict[Scores, str] = {
    "probabilities": "probabilities",
    "logits": "logits, to which a softmax is applied",
    "probability": "the second class's probability (--task regression reads it as a value)",
    "logit": "the second class's logit (--task regression reads it as a value)",
    "value": "a value (--task classification reads it as a probability or a logit)",
}


def choose_outputs(file: ModelFile) -> list[str]:
    outputs = file.session.outputs
    maps = [entry.name for entry in outputs if entry.type.startswith("seq(map(")]
    floats = [e.name for e in outputs if e.type.startswith(("tensor(float", "tensor(double"))]
    for names in (maps, floats, [name for name in floats if "prob" in name.casefold()]):
        if len(names) == 1:
            return names
    # skl2onnx can give each class an output of its own.
    if floats and len(floats) == len(file.classes()):
        return floats
    raise InvaseError(
        f"The model's outputs are {listing(entry.name for entry in outputs)}. Export it with "
        "exactly one that holds its probabilities, its logits or its value."
    )


def meaning_of(file: ModelFile, output: str, scores: Floats, task: Task) -> Scores:
    """`scores` are the finite ones that it gives for the table."""
    width, has_classes = scores.shape[1], bool(file.classes())
    in_unit_range = scores.min() >= -TOLERANCE and scores.max() <= 1 + TOLERANCE
    is_sigmoid = file.last_operator(output) == "Sigmoid"
    if task == "regression" and width > 1:
        raise InvaseError(f"The model gives {width} numbers a row, and regression needs one.")
    if width == 1 and task != "classification":
        is_classifier = (is_sigmoid or has_classes) and task == "auto"
        if not is_classifier:
            return "value"
    if in_unit_range and width == 1:
        return "probability"
    if in_unit_range and np.allclose(scores.sum(1), 1, atol=TOLERANCE):
        return "probabilities"
    if has_classes:
        raise InvaseError(
            "The model is a classifier whose scores are not probabilities. Export one that has "
            "predict_proba, without raw scores, and compare the export with the original."
        )
    if width > 1 and (is_sigmoid or file.is_regressor):
        raise InvaseError(f"The model predicts {width} separate things. Export one of them.")
    return "logit" if width == 1 else "logits"
