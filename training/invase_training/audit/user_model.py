"""Compares the explanations with the user model, and the user model with the true labels."""

import numpy as np
import torch
from torch import Tensor

from invase_service.bundle.audit_records import ClassAgreement, ExplainedModel, TrueScores
from invase_service.bundle.manifest import Target, label_text
from invase_service.engine.predictions import decide
from invase_service.evaluation.metrics import score
from invase_training.audit.left_out import drivers
from invase_training.core.modality import HeldOut
from invase_training.core.split import MIN_AUDIT_ROWS


def measure_user_model(
    held_out: HeldOut,
    target: Target,
    masked: Tensor,
    full: Tensor,
    surrogate: Tensor,
) -> ExplainedModel:
    """The predictions are standardised. `full` is as it is served, and `surrogate` the baseline."""
    model, user_outputs = held_out.model, held_out.targets
    assert model
    width = len(target.classes) or 1
    rest = (user_outputs - masked)[:, :width].abs().amax(1).double().numpy() * target.scale
    labels, by_masked, by_full = (decide(target, p.numpy()) for p in (user_outputs, masked, full))
    truth = None if model.truth is None else model.truth[:, :width].numpy()
    outputs = user_outputs[:, :width].numpy(), surrogate[:, :width].numpy()
    return ExplainedModel(
        asked=model.asked,
        bundled=held_out.user_outputs is not None,
        labels_only=bool(target.classes and (user_outputs.amax(1) == 1).all()),
        agreement=[
            ClassAgreement(
                label=label_text(label),
                rows=int(rows.sum()),
                masked=float(np.mean(by_masked[rows] == index)),
                full=float(np.mean(by_full[rows] == index)),
            )
            for index, label in enumerate(target.classes)
            if (rows := labels == index).any()
        ],
        rest_mean=float(rest.mean()),
        rest_90=float(np.quantile(rest, 0.9)),
        drivers=drivers(model.left_out, *outputs, truth),
        truth=None if model.truth is None else _true_scores(target, model.truth, held_out),
    )


def _true_scores(target: Target, truth: Tensor, held_out: HeldOut) -> TrueScores | None:
    known, user_outputs = truth.isfinite().all(1), held_out.targets
    if known.sum() < MIN_AUDIT_ROWS:
        return None
    if not target.classes:
        # The user model gives no standard deviation, and none of the reported scores needs one.
        user_outputs = torch.stack([user_outputs[:, 0], torch.ones(len(user_outputs))], 1)
    weights = None if held_out.weights is None else held_out.weights[known.numpy()]
    scores = score(target, truth[known].numpy(), user_outputs[known].numpy(), weights=weights)
    kept = scores.model_dump(include=set(TrueScores.model_fields))
    return TrueScores(rows=int(known.sum()), **kept)
