"""From what `--model` names, a file, an MLflow model or a Python object, to a model."""

import io
import os
import pickle
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from invase_service.bundle.folder import sha256
from invase_service.bundle.manifest import ModelSource
from invase_service.errors import InvaseError, printable
from invase_training.user_model.catboost_file import CatBoostFile
from invase_training.user_model.matching import listing
from invase_training.user_model.mlflow_models import fetch, is_mlflow
from invase_training.user_model.onnx_file import OnnxFile
from invase_training.user_model.saved_model import SavedModel
from invase_training.user_model.tree_files import LightGbmFile, XgBoostFile

# The size limit of a protocol buffer, and so of a self-contained ONNX file.
MAX_BYTES = 2**31
_TREE_FILES: dict[bytes, Callable[[bytes, str], SavedModel]] = {
    b"tree": LightGbmFile,
    b"{": XgBoostFile,
    b"CBM1": CatBoostFile,
}
# How a pickle begins: bare, or as joblib compresses it with zlib, gzip, bz2, xz, lzma or lz4.
_PICKLES = (pickle.PROTO, b"\x78", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"]\0", b"\x04\x22\x4d\x18")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
# skops asks before it loads these, but they hold only a fitted model's numbers.
_MODEL_TYPES = (
    "numpy.dtype",
    "collections.OrderedDict",
    "sklearn._loss.",
    "sklearn.calibration._",
    "sklearn.ensemble._hist_gradient_boosting.",
    "sklearn.metrics._dist_metrics.",
    "sklearn.neighbors._",
    "sklearn.neural_network._stochastic_optimizers.",
    "sklearn.tree._tree.Tree",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBM",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGB",
    "catboost.core.CatBoost",
)


@dataclass
class Estimator:
    """A fitted object in scikit-learn's style, which has yet to be converted or called."""

    fitted: Any


def open_user_model(given: Any, trust_pickle: bool) -> tuple[SavedModel | Estimator, ModelSource]:
    """The model, and what the provenance says of it."""
    if not isinstance(given, str | os.PathLike):
        model = _from_object(given, f"the {type(given).__name__}")
        digest = sha256(model.content) if isinstance(model, SavedModel) else None
        return model, ModelSource(name=None, sha256=digest)
    name, path = os.fspath(given), Path(given)
    with tempfile.TemporaryDirectory() as scratch:
        source = ModelSource(name=printable(path.absolute().name, 255), sha256=None)
        if is_mlflow(name):
            path, source = fetch(name, Path(scratch), source)
        content = _read(path, name)
    model = _from_file(content, name, path.suffix.lower(), trust_pickle)
    return model, source.model_copy(update={"sha256": sha256(content)})


def _read(path: Path, name: str) -> bytes:
    try:
        if path.stat().st_size >= MAX_BYTES:
            raise InvaseError(f"--model: {name} is larger than the limit of 2 GB.")
        return path.read_bytes()
    except OSError as error:
        raise InvaseError(f"--model: {name} cannot be read: {error.strerror}.") from None


def _from_file(content: bytes, name: str, suffix: str, trusted: bool) -> SavedModel | Estimator:
    for start, kind in _TREE_FILES.items():
        if content.startswith(start) and b'"oblivious_trees"' not in content:
            return kind(content, name)
    is_archive = content.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(content))
    if not (is_archive or content.startswith(_PICKLES) or suffix in _PICKLE_SUFFIXES):
        return OnnxFile(content, name)
    if not (is_archive or trusted):
        raise InvaseError(
            f"--model: {name} looks like a pickle, and loading a pickle can run any code. If you "
            "trust where it came from, add --trust-pickle. It is not copied into the bundle."
        )
    try:
        loaded = (
            _from_skops(content, name, trusted) if is_archive else joblib.load(io.BytesIO(content))
        )
    except InvaseError:
        raise
    # Loading runs the code of whichever libraries the file names.
    except Exception as error:
        raise InvaseError(
            f"--model: {name} cannot be loaded: {printable(repr(error), 300)}"
        ) from None
    return _from_object(loaded, name)


def _from_skops(content: bytes, name: str, trusted: bool) -> Any:
    if "schema.json" not in zipfile.ZipFile(io.BytesIO(content)).namelist():
        raise InvaseError(
            f"--model: {name} is an archive that skops did not write. Export to ONNX."
        )
    import skops.io

    types = skops.io.get_untrusted_types(data=content)
    if not trusted and (unknown := [kind for kind in types if not kind.startswith(_MODEL_TYPES)]):
        raise InvaseError(
            f"--model: loading {name} would run the code of {listing(unknown)}. If you trust where "
            "it came from, add --trust-pickle."
        )
    return skops.io.loads(content, trusted=types)


def _from_object(model: Any, name: str) -> SavedModel | Estimator:
    model = getattr(model, "best_estimator_", model)
    if len(getattr(model, "steps", ())) == 1:
        model = model.steps[0][1]
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if not hasattr(model, "predict"):
        raise InvaseError(
            f"--model: {name} is not a model with a `predict` method. Give a fitted estimator or a "
            "model's file. For any other function of a frame, use predictions=."
        )
    try:
        if "lightgbm" in libraries:
            booster = model.booster_ if hasattr(model, "fit") else model
            return LightGbmFile(booster.model_to_string().encode(), name, model)
        if "xgboost" in libraries:
            booster = model.get_booster() if hasattr(model, "fit") else model
            return XgBoostFile(bytes(booster.save_raw("ubj")), name, model)
        if "catboost" in libraries:
            with tempfile.TemporaryDirectory() as scratch:
                model.save_model(path := os.path.join(scratch, "model.cbm"))
                return CatBoostFile(Path(path).read_bytes(), name, model)
    except InvaseError:
        raise
    # Each library has its own error for a model that was never fitted.
    except Exception as error:
        raise InvaseError(
            f"--model: {name} cannot be saved: {printable(str(error), 300)}"
        ) from None
    return Estimator(model)
