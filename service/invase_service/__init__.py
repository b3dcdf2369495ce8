"""Explanations from INVASE models, in process or over HTTP."""

import os

# onnxruntime reads this once, when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from invase_service.client import AsyncClient, Client, ServiceError
from invase_service.errors import BundleError, InvalidInput, InvaseError, ModelRejected
from invase_service.explainer import Explainer
from invase_service.results.counterfactuals import Change, Counterfactual, Counterfactuals
from invase_service.results.explanation import Explanation
from invase_service.results.types import ClassPrediction, Notice, Reason, Reasons, ValuePrediction

__all__ = [
    "AsyncClient",
    "BundleError",
    "Change",
    "ClassPrediction",
    "Client",
    "Counterfactual",
    "Counterfactuals",
    "Explainer",
    "Explanation",
    "InvalidInput",
    "InvaseError",
    "ModelRejected",
    "Notice",
    "Reason",
    "Reasons",
    "ServiceError",
    "ValuePrediction",
]
