"""Explanations as the Open Inference Protocol's output tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import label_text
from invase_service.engine.explanations import ExplanationBatch
from invase_service.loading import Model
from invase_service.server.routes.tensors import DTYPES

REASON_OUTPUTS = {
    "effects",
    "base",
    "rest",
    "withheld",
    "texts",
    "toward",
    "raw_base",
    "raw_effects",
}
# For /docs. `n` is the number of rows.
MEANINGS = {
    "selected": "`[n, features]`. Whether each feature is selected, in the order of the inputs. "
    "For text the features are the words, and for an image the patches, row by row.",
    "selection_probabilities": "`[n, features]`. Each feature's selection probability.",
    "masked_prediction": "From the selected values alone. For classes it is `[n, classes]`, the "
    "probabilities in the order of `target.classes` in `GET /models/{name}`. For a number it is "
    "`[n, 2]`, the value and then its standard deviation.",
    "full_prediction": "The same, from all values.",
    "masked_interval": "`[n, 2]`. For a number, the low and then the high end of the masked "
    "prediction's 90% interval.",
    "full_interval": "The same for the full prediction, unless that is a user model's.",
    "divergence": "`[n]`. How far the masked prediction is from the full one, in nats.",
    "contributions": "`[n, features]`, if asked for. How much the masked prediction falls when "
    "each selected feature is hidden too.",
    "spans": "`[n, words, 2]`. For text, where each selected word starts and ends, and -1 for "
    "the others.",
    "id": "`[n]`. The input tensor `ids`, if there was one.",
    "effects": "`[n, features]`, with `reasons`, as are those below. Each reason's signed effect, "
    "in the probability of `toward` or in the target's units, and 0 for any other feature. "
    "`base`, the effects, `withheld` and `rest` add up to the full prediction.",
    "texts": "`[n, features]`. Each reason's sentence, or an empty text.",
    "toward": "`[n]`. The class whose probability the effects are in.",
    "base": "`[n]`. The average prediction, from which the effects start.",
    "rest": "`[n]`. What the listed effects leave unexplained.",
    "withheld": "`[n]`. The summed effects of the features that the model's wording never shows.",
    "raw_effects": "`[n, features]`. For exact SHAP values, the library's own, in margin units.",
    "raw_base": "`[n]`. Their base, in margin units.",
}


def output_types(model: Model) -> dict[str, tuple[str, list[int]]]:
    """Each output's datatype, and its shape for one row."""
    manifest, variable_length = model.manifest, model.modality.variable_length
    features = -1 if variable_length else len(manifest.features)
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
    if variable_length:
        types["spans"] = ("INT64", [features, 2])
    if manifest.abilities.reasons:
        types |= {"effects": ("FP64", [features]), "base": ("FP64", []), "rest": ("FP64", [])}
        types["texts"] = ("BYTES", [features])
        if not all(feature.shown for feature in manifest.features):
            types["withheld"] = ("FP64", [])
        if manifest.abilities.shap == "exact":
            types |= {"raw_effects": ("FP64", [features]), "raw_base": ("FP64", [])}
        if classes:
            types["toward"] = ("BYTES", [])
    return types | {f"{name}_interval": ("FP64", [2]) for name in manifest.intervals}


def output_tensors(
    model: Model, explanations: ExplanationBatch
) -> dict[str, tuple[str, NDArray[Any]]]:
    """The datatype and values of each output that these explanations hold."""
    datatypes = {name: datatype for name, (datatype, _) in output_types(model).items()}
    arrays: dict[str, NDArray[Any]] = {
        "selected": explanations.selected,
        "selection_probabilities": explanations.probabilities,
        "masked_prediction": explanations.masked,
        "full_prediction": explanations.full,
        "divergence": explanations.divergence,
    }
    if explanations.contributions is not None:
        arrays["contributions"] = explanations.contributions
    if span_of := explanations.details.get("spans"):
        arrays["spans"] = np.full((*explanations.selected.shape, 2), -1)
        for row, word in np.argwhere(explanations.selected).tolist():
            arrays["spans"][row, word] = span_of(row, word)
    arrays |= _reasons(explanations)
    arrays |= {f"{name}_interval": bounds for name, bounds in explanations.intervals.items()}
    return {
        name: (datatypes[name], np.ascontiguousarray(array, DTYPES.get(datatypes[name], object)))
        for name, array in arrays.items()
    }


def _reasons(explanations: ExplanationBatch) -> dict[str, NDArray[Any]]:
    reasons = explanations.reasons
    if reasons is None or explanations.describe is None:
        return {}
    texts = np.full(reasons.listed.shape, "", dtype=object)
    shown = reasons.listed.copy()
    shown[:, reasons.listing.withheld] = False
    rows, features = shown.nonzero()
    texts[rows, features] = explanations.describe(rows, features)[1]
    ranked = reasons.ranked(explanations.describe)
    # A tensor has a column for each feature, so a group's members keep their own sentences.
    alone = ~np.isin(ranked.items, list(reasons.listing.groups))
    texts[ranked.rows[alone], ranked.items[alone]] = ranked.texts[alone]
    arrays: dict[str, NDArray[Any]] = {
        "effects": np.where(shown, reasons.effects, 0.0),
        "base": reasons.base,
        "rest": reasons.rest,
        "texts": texts,
    }
    if reasons.raw_base is not None and reasons.raw_effects is not None:
        arrays |= {"raw_effects": shown * reasons.raw_effects, "raw_base": reasons.raw_base}
    if reasons.listing.withheld:
        arrays["withheld"] = reasons.withheld
    if classes := explanations.manifest.target.classes:
        arrays["toward"] = np.array(list(map(label_text, classes)), dtype=object)[reasons.toward]
    return arrays
