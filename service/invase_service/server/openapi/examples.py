"""Requests to try, and the responses that a served model gives to them."""

import csv
import io
from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from invase_service.counterfactuals.find import find_counterfactuals
from invase_service.counterfactuals.request import read_query
from invase_service.engine.json_columns import parsed
from invase_service.engine.options import Options
from invase_service.engine.streaming import explain_table
from invase_service.errors import InvaseError
from invase_service.loading import Model
from invase_service.readers.delimited import read_delimited
from invase_service.readers.source import ReadOptions
from invase_service.server.routes.open_inference import InferRequest, infer_response
from invase_service.server.service import Service

_DATATYPES = {str: "BYTES", bool: "BOOL"}


class Examples:
    """Example bodies, keyed by path suffix. With an API key set, no real model is revealed."""

    def __init__(self, service: Service) -> None:
        model = None if service.settings.api_key else _example_model(service)
        name, version = (model.name, model.version) if model else ("my-model", "1")
        instance = model.modality.example if model else {"age": 39, "job": "teacher"}
        reasons = model.manifest.abilities.reasons if model else True
        tensors = [
            {"name": key, "shape": [1], "datatype": _DATATYPES.get(type(v), "FP64"), "data": [v]}
            for key, v in instance.items()
        ]
        table = io.StringIO()
        csv.writer(table).writerows([instance, instance.values()])
        self.parameters = {"name": name, "version": version}
        self.requests: dict[str, Any] = {
            "/explain": {"model": name, "reasons": reasons, "instances": [instance]},
            "/predict": {"model": name, "instances": [instance]},
            "/counterfactuals": {"model": name, "goal": _goal(model), "instances": [instance]},
            ":explain": {"instances": [instance]},
            ":predict": {"instances": [instance]},
            "/infer": {"inputs": tensors},
            "/explain-csv": table.getvalue(),
        }
        # The document is made on the event loop, which an image would hold up.
        self.responses = self._responses(model) if model and not model.modality.is_heavy else {}

    def _responses(self, model: Model) -> dict[str, Any]:
        """From the engine itself, so that no metric or decision log counts them."""
        engine, about = model.engine, {"model": model.name, "version": model.version}
        batch = engine.batch(model.modality.example)
        plain = engine.explain(batch, Options())
        with_reasons = engine.explain(batch, Options(reasons=self.requests["/explain"]["reasons"]))
        texts, warnings = engine.predict(batch, None)
        predictions, row_warnings = {"predictions": parsed(texts)}, {"warnings": warnings.by_row(1)}
        tensors = infer_response(model, InferRequest.model_validate(self.requests["/infer"]), plain)
        responses = {
            "/explain": {**about, "explanations": with_reasons.to_json()},
            "/predict": about | predictions | row_warnings,
            ":explain": predictions | {"explanations": plain.to_json()},
            ":predict": predictions | (row_warnings if warnings else {}),
            "/infer": orjson.loads(tensors.body),
        }
        # A model's odd column names may keep this one file from being read.
        with suppress(InvaseError):
            responses["/explain-csv"] = about | self._csv_response(model)
        # Not every model has counterfactuals.
        with suppress(InvaseError):
            found = find_counterfactuals(model, batch, read_query(model.manifest, _goal(model)))[0]
            responses["/counterfactuals"] = about | {"counterfactuals": found}
        return responses

    def _csv_response(self, model: Model) -> dict[str, Any]:
        content, reading = self.requests["/explain-csv"].encode(), ReadOptions()
        source = read_delimited(lambda: io.BytesIO(content), model.engine.names, reading)
        explain = partial(model.engine.explain, options=Options())
        parts = explain_table(source, model.manifest, explain, reading)
        explanations = [one for _, part in parts for one in part.to_json()]
        return {"explanations": explanations, "notes": source.notes}


def _goal(model: Model | None) -> Any:
    """The rarest class, or a value above the mean, which the example is unlikely to reach yet."""
    if model is None:
        return "approved"
    target, base = model.manifest.target, model.manifest.base or [0.0]
    if target.classes:
        return target.classes[base.index(min(base))]
    return {"at_least": float(f"{target.centre + target.scale / 2:.3g}")}


def _example_model(service: Service) -> Model | None:
    """The default model, or else one whose instances are small enough to read and edit."""
    models = service.registry.models
    lightest = min(models.values(), key=lambda model: model.modality.is_heavy, default=None)
    return models.get(service.settings.default_model or "", lightest)
