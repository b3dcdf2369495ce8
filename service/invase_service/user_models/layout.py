"""What the manifest says of a bundled user model, under `input.layout.model`."""

from typing import Literal

from pydantic import Field

from invase_service.bundle.audit_records import Record

Library = Literal["onnx", "lightgbm", "xgboost", "catboost"]
InputType = Literal["string", "float", "double", "int64", "int32", "bool"]
Scores = Literal["probabilities", "one_vs_all", "logits", "probability", "logit", "value"]
LinkName = Literal["identity", "exp", "sigmoid", "softmax", "softplus", "square"]
MODEL_FILES: dict[Library, str] = {
    "onnx": "model.onnx",
    "lightgbm": "model.txt",
    "xgboost": "model.ubj",
    "catboost": "model.cbm",
}


class ModelInput(Record):
    name: str
    type: InputType
    columns: list[str] = Field(min_length=1)
    flat: bool = False
    """Whether its shape is [rows], and not [rows, columns]."""
    vocabulary: list[str] = []
    """For a text input, the model's own spelling of the texts that it knows."""
    missing: str | None = None
    """The text that stands for a missing value, if the vocabulary does not show it."""


class Link(Record):
    """The function that turns a tree model's margins, times `scale`, into its prediction."""

    name: LinkName
    scale: float = 1.0


class ModelLayout(Record):
    """How to build the model's inputs and interpret its outputs."""

    library: Library = "onnx"
    inputs: list[ModelInput] = Field(min_length=1)
    categories: dict[str, list[str]] = {}
    """For each column that the model takes as codes, its categories in the order of their codes."""
    percent_points: list[str] = []
    """The columns in which it takes 12% as 12, and not as the 0.12 that is read."""
    missing: float | None = None
    """A number that the model takes for a missing value, as it does NaN."""
    outputs: list[str] = []
    """For ONNX: a single output, or one per class."""
    scores: Scores
    """A single probability or logit is that of the second of two classes."""
    link: Link | None = None
    """Present if its library gives exact SHAP values."""
    width: int = Field(ge=1)
    """How many scores a row has."""
    batch: int | None = Field(default=None, ge=1)
    """The number of rows that it must be given, if that is fixed."""
    bytes_per_row: int | None = Field(default=None, ge=0)
    """The working memory that a row may need. If it is not known, the file's size is assumed."""
    cost: int = Field(ge=0)
    """Roughly the microseconds that a row takes."""

    @property
    def columns(self) -> list[str]:
        return [name for entry in self.inputs for name in entry.columns]
