"""The responses of `/models`, derived from the manifest's records. Docstrings appear in /docs."""

import operator
from functools import cache, reduce
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, Field, create_model

from invase_service.bundle import audit_records, manifest
from invase_service.bundle.manifest import Attribution
from invase_service.server.routes.schemas import ResponseSchema

# Only these fields are published, so a field that is added to a bundle does not join the API.
PUBLIC_FIELDS: dict[type[BaseModel], str] = {
    audit_records.Scores: (
        "log_loss auroc accuracy guess_accuracy precision recall average_precision r2 coverage_90 "
        "below_90 above_90 calibration_error calibration"
    ),
    audit_records.Fidelity: "served selected random fixed nothing",
    audit_records.FeatureSet: "features share",
    audit_records.RatedFinding: "code message seriousness",
    audit_records.ClassAgreement: "label rows masked full",
    audit_records.Driver: "column share like_labels",
    audit_records.TrueScores: "rows auroc accuracy precision recall average_precision r2",
    audit_records.ExplainedModel: (
        "asked bundled labels_only agreement rest_mean rest_90 drivers truth"
    ),
    audit_records.Withheld: "selected effect moves changes_label",
    audit_records.ShapAgreement: "first_reason top_4_overlap wrong_signs relative_error",
    audit_records.AttributionAudit: "reference rows selection shap",
    audit_records.Metrics: (
        "rows full masked evaluated fixed random fidelity divergence_90 stability "
        "features_per_row words_per_row selection_sizes selection_rates selection_rates_by_class "
        "common_sets findings effect_error explained withheld features_until_agreed attributions"
    ),
    manifest.Special: "value text",
    manifest.Feature: "name kind categories range has_missing label change shown special",
    manifest.FeatureGroup: "label features",
    manifest.Target: "name task classes centre scale positive cutoff imitates_model",
    manifest.TrainedWith: "method penalty max_features seed rows",
    manifest.CurvePoint: "penalty features_per_row divergence",
}
# Released schema names that differ from the record's class name.
SCHEMA_NAMES = {"Feature": "FeatureInfo", "FeatureGroup": "Group", "RatedFinding": "Finding"}


class ModelEntry(ResponseSchema):
    """A model that is being served."""

    name: str
    """What requests call it."""
    version: str
    """The version described: the default, unless another was asked for."""
    input: str
    """`table`, `image` or `text`."""
    target: manifest.Target
    """What it predicts."""


class ModelList(ResponseSchema):
    """The models that are being served."""

    models: list[ModelEntry]
    """In order of name."""
    default_model: str | None
    """The model of requests that name none."""


class VersionEntry(ResponseSchema):
    """A version that requests can ask for."""

    version: str
    """Its number."""
    digest: str
    """The SHA-256 of its manifest, which holds that of every other file."""


class ModelDetails(ModelEntry):
    """A model's features, audit and versions."""

    features: list[manifest.Feature]
    """In the model's order."""
    groups: dict[str, manifest.FeatureGroup] = {}
    """The wording's groups, by key."""
    left_out: dict[str, str]
    """Columns that are ignored if sent, each with the reason."""
    settings: manifest.TrainedWith
    """How it was trained."""
    curve: list[manifest.CurvePoint]
    """The penalties that were tried."""
    metrics: audit_records.Metrics | None
    """Its audit."""
    versions: list[VersionEntry]
    """Highest first."""
    example: dict[str, Any]
    """One valid instance, generated from column statistics."""
    has_reasons: bool
    """Whether `/explain` can give reasons. A format 1 model cannot."""
    attribution: Attribution
    """What reasons describe, unless a request says otherwise."""
    shap: Literal["exact", "estimated"] | None
    """Whether the attribution `shap` is exact or estimated. It is null if the model lacks it."""


@cache
def public_schema(model: type[BaseModel]) -> type[BaseModel]:
    """A copy of `model` in which every manifest record has only its public fields."""
    is_record = issubclass(model, audit_records.Record)
    fields: dict[str, Any] = {}
    for name in PUBLIC_FIELDS[model].split() if is_record else model.model_fields:
        field = model.model_fields[name]
        fields[name] = (
            _public_type(field.annotation),
            Field(field.default, description=field.description),
        )
    return create_model(
        SCHEMA_NAMES.get(model.__name__, model.__name__),
        __doc__=model.__doc__,
        __config__={"from_attributes": True},
        **fields,
    )


def _public_type(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_public_type, arguments))
    if origin in (list, dict):
        return origin[tuple(map(_public_type, arguments))]
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return public_schema(annotation) if is_model else annotation
