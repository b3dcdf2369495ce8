"""From a model's folder to a model that is ready to explain."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from invase_service.bundle import folder as bundles
from invase_service.bundle.folder import Bundle
from invase_service.bundle.manifest import Manifest
from invase_service.bundle.mirror import Mirror, location
from invase_service.bundle.promotion import PROMOTED, absent, next_promotion, read_promotion
from invase_service.engine.engine import Engine
from invase_service.engine.one_row import JsonEngine
from invase_service.engine.options import Options
from invase_service.errors import BundleError, printable, quote, writing
from invase_service.modalities import MODALITIES
from invase_service.modalities.modality import Limits, Modality
from invase_service.runtime.atomic_write import atomic_write
from invase_service.runtime.cancellation import time_limit
from invase_service.runtime.cpus import usable_cores

log = logging.getLogger("invase")
Loaded = TypeVar("Loaded")
# An endless network must not hold up reloads. An image may take a few seconds on a busy core.
WARM_UP_SECONDS = 30


@dataclass(frozen=True, eq=False)
class Model:
    """One version, checked and warm. It does not hold on to the bundle's files."""

    name: str
    version: str
    digest: str
    folder: Path
    manifest: Manifest
    modality: Modality
    engine: Engine
    json_engine: JsonEngine


def load_model(
    place: str | os.PathLike[str], version: str | int | None = None
) -> tuple[Bundle, Model]:
    """The promoted version, or else the highest, that loads. `place` may be one version."""
    path = Path(place) if version is None else Path(place, str(version))
    if mirror := Mirror.of(place):
        mirror = mirror if version is None else Mirror(f"{mirror.store.url}/{version}")
        mirror.sync()
        path = mirror.folder
        names = mirror.versions
        folders = {path.name: path} if mirror.is_one_version else {v: path / v for v in names}
    else:
        folders = version_folders(path)
    if not folders:
        raise BundleError(
            f"{location(path)} holds no model. Name a folder that `invase train` wrote."
        )
    gone = []
    if promotion := read_promotion(path):
        gone = [] if promotion.version in folders else [absent(location(path), promotion)]
        folders = {one: folders[one] for one in promotion.order if one in folders}
        if not folders:
            raise gone[0]
    (bundle, model), errors = first_that_loads(
        folders.values(), lambda folder: load_version(mirror.fetch(folder) if mirror else folder)
    )
    for error in gone + errors:
        log.warning("%s Using version %s instead.", error, model.version)
    return bundle, model


def promote(place: str | os.PathLike[str], version: str) -> tuple[Bundle, Model]:
    """Makes a version the default, once it is seen to load. `latest` follows the highest again."""
    path, mirror, existing = _open_model(place)
    if mirror.is_one_version if mirror else (path / bundles.MANIFEST).exists():
        raise BundleError(
            f"{location(path)} is one version. Name the model's folder, {location(path.parent)}."
        )
    if version == "latest":
        if mirror:
            mirror.store.delete(PROMOTED)
        with writing(path / PROMOTED):
            (path / PROMOTED).unlink(missing_ok=True)
        return load_model(path)
    loaded = load_version(version_folder(path, version))
    content = next_promotion(path, version, existing).model_dump_json().encode() + b"\n"
    if mirror:
        mirror.store.put(PROMOTED, content)
        return loaded
    with atomic_write(path / PROMOTED) as file, writing(path / PROMOTED):
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return loaded


def version_folder(model: Path, version: str) -> Path:
    """A version that is in an object store is copied first."""
    _, mirror, found = _open_model(model)
    if version not in found:
        name, listed = quote(model.absolute().name), ", ".join(found) or "none"
        raise BundleError(f"{name} has no version {quote(version)}. It has: {listed}.")
    return mirror.fetch(model / version) if mirror else model / version


def _open_model(place: str | os.PathLike[str]) -> tuple[Path, Mirror | None, list[str]]:
    """Its local folder, its mirror if it is in an object store, and its versions."""
    if mirror := Mirror.of(place):
        mirror.sync()
        return mirror.folder, mirror, mirror.versions
    return Path(place), None, bundles.versions(Path(place))


def version_folders(path: Path) -> dict[str, Path]:
    """A model's versions, highest first. If `path` is one version's folder, just that one."""
    if (path / bundles.MANIFEST).exists():
        return {path.name: path}
    return {version: path / version for version in bundles.versions(path)}


def first_that_loads(
    folders: Iterable[Path], load: Callable[[Path], Loaded]
) -> tuple[Loaded, list[BundleError]]:
    """Also gives the errors of the folders before it. If all fail, raises the first one's."""
    errors: list[BundleError] = []
    for folder in folders:
        try:
            return load(folder), errors
        except BundleError as error:
            errors.append(error)
    raise errors[0]


def load_version(folder: Path, limits: Limits | None = None) -> tuple[Bundle, Model]:
    bundle = bundles.read_bundle(folder)
    return bundle, warm_up(bundle, limits)


def open_networks(
    manifest: Manifest, files: Mapping[str, bytes], limits: Limits | None = None
) -> Modality:
    return MODALITIES[manifest.input.kind](manifest, files, limits or Limits(usable_cores()))


def warm_up(bundle: Bundle, limits: Limits | None = None) -> Model:
    """Explains one instance, so that a bundle that cannot run is rejected up front."""
    manifest = bundle.manifest
    try:
        modality = open_networks(manifest, bundle.files, limits)
        engine = Engine(manifest, modality)
        options = Options(reasons=manifest.abilities.reasons, until_agreed=False)
        with time_limit(WARM_UP_SECONDS):
            explanations = engine.explain(engine.batch(modality.example), options)
        if not all(
            np.isfinite(a).all() for a in (explanations.probabilities, explanations.divergence)
        ):
            raise ValueError("its networks give values that are not finite")
        explanations.to_json()
    # onnxruntime's errors share no base class but this one.
    except Exception as error:
        place, cause = f"{bundle.name}/{bundle.version}", printable(str(error), 200)
        raise BundleError(f"{place} cannot be run: {cause}") from error
    identity = bundle.name, bundle.version, bundle.digest, bundle.folder
    return Model(*identity, manifest, modality, engine, JsonEngine(engine))
