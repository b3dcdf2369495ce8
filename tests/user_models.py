"""Small ONNX models written by hand, and reading a table beside one without training."""

import numpy as np
import onnx
import pandas as pd

from invase_service.data.tables import table_of
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_service.user_models.runtimes import RUNTIMES
from invase_service.user_models.user_model import UserModel
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset

NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
DIFFERENCE = "(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"


def graph(text):
    header = '<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 3, "acme": 1]> model '
    return onnx.parser.parse_model(header + text)


def read(folder, model, data=NUMBERS, **options):
    """`model` is a graph's text, a model or a file's bytes."""
    model = graph(model) if isinstance(model, str) else model
    path = folder / "theirs.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return build_dataset(Request(data, model=path, **options), Settings())


def as_served(dataset, frame):
    """The dataset's user model, and `frame` as serving reads it."""
    features, shipped = dataset.features, dataset.model
    batch = table_of(frame).batch([feature.name for feature in features])
    runtime = RUNTIMES[shipped.layout.library](shipped.content)
    read = TableEncoder(features).encode(batch, Warnings()).read
    return UserModel(runtime, shipped.layout, features), read


def user_outputs(dataset, frame):
    model, read = as_served(dataset, frame)
    return model.predict(read)
