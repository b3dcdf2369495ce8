"""From a model's folder to a model that is ready to answer."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from invase_service.bundle import folder as bundles
from invase_service.bundle.folder import Bundle
from invase_service.bundle.manifest import Manifest
from invase_service.core.cpus import usable_cores
from invase_service.core.engine import Engine
from invase_service.core.options import Options
from invase_service.errors import BundleError, printable
from invase_service.inputs import KINDS
from invase_service.inputs.kind import InputKind, Limits

log = logging.getLogger("invase")
Loaded = TypeVar("Loaded")


@dataclass(frozen=True, eq=False)
class Model:
    """One version, checked and warm. It does not hold on to the bundle's files."""

    name: str
    version: str
    digest: str
    folder: Path
    manifest: Manifest
    kind: InputKind
    engine: Engine


def load_model(path: Path) -> tuple[Bundle, Model]:
    """The highest version that loads. `path` may also be one version's own folder."""
    folders = version_folders(path)
    if not folders:
        raise BundleError(f"{path} holds no model. Name a folder that `invase train` wrote.")
    (bundle, model), refusals = first_that_loads(folders.values(), load_version)
    for refusal in refusals:
        log.warning("%s Using version %s instead.", refusal, model.version)
    return bundle, model


def version_folders(path: Path) -> dict[str, Path]:
    """A model's versions, highest first. If `path` is one version's folder, just that one."""
    if (path / bundles.MANIFEST).exists():
        return {path.name: path}
    return {version: path / version for version in bundles.versions(path)}


def first_that_loads(
    folders: Iterable[Path], load: Callable[[Path], Loaded]
) -> tuple[Loaded, list[BundleError]]:
    """Also gives the errors of the folders before it. If all fail, raises the first one's."""
    refusals: list[BundleError] = []
    for folder in folders:
        try:
            return load(folder), refusals
        except BundleError as error:
            refusals.append(error)
    raise refusals[0]


def load_version(folder: Path, limits: Limits | None = None) -> tuple[Bundle, Model]:
    bundle = bundles.read_bundle(folder)
    return bundle, warm_up(bundle, limits)


def open_networks(
    manifest: Manifest, files: Mapping[str, bytes], limits: Limits | None = None
) -> InputKind:
    return KINDS[manifest.input.kind](manifest, files, limits or Limits(usable_cores()))


def warm_up(bundle: Bundle, limits: Limits | None = None) -> Model:
    """Has the model answer once, so that a bundle that cannot run is refused up front."""
    manifest = bundle.manifest
    try:
        kind = open_networks(manifest, bundle.files, limits)
        engine = Engine(manifest, kind)
        answers = engine.explain(
            engine.batch(kind.example),
            Options(reasons=manifest.abilities.reasons, until_agreed=False),
        )
        if not all(np.isfinite(a).all() for a in (answers.probabilities, answers.divergence)):
            raise ValueError("its networks give values that are not finite")
        answers.to_json()
    # onnxruntime's errors share no base class but this one.
    except Exception as error:
        place, cause = f"{bundle.name}/{bundle.version}", printable(str(error), 200)
        raise BundleError(f"{place} cannot be run: {cause}") from error
    return Model(bundle.name, bundle.version, bundle.digest, bundle.folder, manifest, kind, engine)
