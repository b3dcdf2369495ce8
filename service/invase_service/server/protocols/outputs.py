"""Explanations as the Open Inference Protocol's output tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Manifest, label_text
from invase_service.core.answers import Answers
from invase_service.server.protocols.tensors import DTYPES

REASON_OUTPUTS = {"effects", "base", "rest", "withheld", "texts", "toward"}


def output_types(manifest: Manifest) -> dict[str, tuple[str, list[int]]]:
    """Each output's datatype, and its shape for one row."""
    # For texts it is the number of words in the request's longest.
    features = -1 if manifest.in_words else len(manifest.features)
    classes = len(manifest.target.classes)
    # A target's own units may not fit in 32 bits.
    prediction = ("FP32", [classes]) if classes else ("FP64", [2])
    types = {
        "selected": ("BOOL", [features]),
        "selection_probabilities": ("FP32", [features]),
        "masked_prediction": prediction,
        "full_prediction": prediction,
        "divergence": ("FP32", []),
        "contributions": ("FP64", [features]),
    }
    if manifest.in_words:
        types["spans"] = ("INT64", [features, 2])
    if manifest.abilities.reasons:
        types |= {"effects": ("FP64", [features]), "base": ("FP64", []), "rest": ("FP64", [])}
        types["texts"] = ("BYTES", [features])
        if not all(feature.shown for feature in manifest.features):
            types["withheld"] = ("FP64", [])
        if classes:
            types["toward"] = ("BYTES", [])
    return types | {f"{name}_interval": ("FP64", [2]) for name in manifest.intervals}


def output_tensors(answers: Answers) -> dict[str, tuple[str, NDArray[Any]]]:
    """The datatype and values of each output that these answers hold."""
    datatypes = {name: datatype for name, (datatype, _) in output_types(answers.manifest).items()}
    arrays: dict[str, NDArray[Any]] = {
        "selected": answers.selected,
        "selection_probabilities": answers.probabilities,
        "masked_prediction": answers.masked,
        "full_prediction": answers.full,
        "divergence": answers.divergence,
    }
    if answers.contributions is not None:
        arrays["contributions"] = answers.contributions
    if span_of := answers.details.get("spans"):
        arrays["spans"] = np.full((*answers.selected.shape, 2), -1)
        for row, word in np.argwhere(answers.selected).tolist():
            arrays["spans"][row, word] = span_of(row, word)
    arrays |= _reasons(answers)
    arrays |= {f"{name}_interval": bounds for name, bounds in answers.intervals.items()}
    return {
        name: (datatypes[name], np.ascontiguousarray(array, DTYPES.get(datatypes[name], object)))
        for name, array in arrays.items()
    }


def _reasons(answers: Answers) -> dict[str, NDArray[Any]]:
    reasons, selected = answers.reasons, answers.selected
    if reasons is None or answers.describe is None:
        return {}
    texts = np.full(selected.shape, "", dtype=object)
    shown = selected.copy()
    shown[:, reasons.listing.withheld] = False
    rows, features = shown.nonzero()
    texts[rows, features] = answers.describe(rows, features)[1]
    arrays: dict[str, NDArray[Any]] = {
        "effects": np.where(shown, reasons.effects, 0.0),
        "base": reasons.base,
        "rest": reasons.rest,
        "texts": texts,
    }
    if reasons.listing.withheld:
        arrays["withheld"] = reasons.withheld
    if classes := answers.manifest.target.classes:
        arrays["toward"] = np.array(list(map(label_text, classes)), dtype=object)[reasons.toward]
    return arrays
