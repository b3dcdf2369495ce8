"""Finds the model's own file in an MLflow model. None of the code that it ships with is run."""

import os
from pathlib import Path
from typing import Any

from invase_service.bundle.manifest import ModelSource
from invase_service.errors import InvaseError, needs_extra, printable
from invase_training.user_model.matching import listing

# For each flavor that can be read, the key that names its file.
_FILE_KEYS = {
    "lightgbm": "data",
    "xgboost": "data",
    "catboost": "data",
    "onnx": "data",
    "sklearn": "pickled_model",
}


def is_mlflow(name: str) -> bool:
    return name.startswith(("models:/", "runs:/")) or Path(name, "MLmodel").is_file()


def fetch(name: str, scratch: Path, source: ModelSource) -> tuple[Path, ModelSource]:
    """The model's file, downloaded to `scratch` if need be, and `source` with its origin added."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    with needs_extra("mlflow"):
        import mlflow
    folder = Path(name)
    origin: dict[str, Any] = {}
    try:
        if not folder.is_dir():
            origin, pinned = _resolve(mlflow.MlflowClient(), name)
            folder = Path(mlflow.artifacts.download_artifacts(pinned, dst_path=str(scratch)))
        model = mlflow.models.Model.load(str(folder))
    # The errors come from MLflow, its database and its artifact store.
    except Exception as error:
        raise InvaseError(
            f"--model: MLflow cannot fetch {name}: {printable(str(error), 300)} "
            "MLFLOW_TRACKING_URI says where it looks."
        ) from None
    files = [model.flavors[kind][key] for kind, key in _FILE_KEYS.items() if kind in model.flavors]
    if not files or not (folder / files[0]).resolve().is_relative_to(folder.resolve()):
        raise InvaseError(
            f"--model: {name} has the flavors {listing(model.flavors)}, and it needs a file of "
            f"{listing(_FILE_KEYS)}. Load it in Python and pass its `predict` as predictions=."
        )
    return folder / files[0], source.model_copy(update={"run": model.run_id} | origin)


def _resolve(client: Any, uri: str) -> tuple[dict[str, Any], str]:
    """An alias or a stage may move, so the version that is recorded is the one that is fetched."""
    origin: dict[str, Any] = {"name": None, "uri": printable(uri, 500)}
    path = uri.removeprefix("models:/").strip("/")
    if uri.startswith("runs:/") or not {"@", "/"} & set(path):
        return origin, uri
    if "/" in path:
        name, _, wanted = path.rpartition("/")
        if wanted.isdecimal():
            found = client.get_model_version(name, wanted)
        else:
            stages = None if wanted.lower() == "latest" else [wanted]
            found = max(client.get_latest_versions(name, stages), key=lambda v: int(v.version))
    else:
        found = client.get_model_version_by_alias(*path.rsplit("@", 1))
    origin |= {"version": str(found.version)} | ({"run": found.run_id} if found.run_id else {})
    return origin, f"models:/{found.name}/{found.version}"
