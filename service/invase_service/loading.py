"""From a model's folder to an engine that is ready to answer."""

import logging
from pathlib import Path

import numpy as np

from invase_service.bundle import folder as bundles
from invase_service.bundle.folder import Bundle
from invase_service.core.cpus import usable_cores
from invase_service.core.engine import Engine, Options
from invase_service.errors import BundleError, printable

log = logging.getLogger("invase")


def load_model(path: Path) -> tuple[Bundle, Engine]:
    """The highest version that loads. `path` may also be one version's own folder."""
    is_version = (path / bundles.MANIFEST).exists()
    refusals: list[BundleError] = []
    for folder in [path] if is_version else [path / version for version in bundles.versions(path)]:
        try:
            bundle = bundles.read_bundle(folder)
            engine = warm_engine(bundle, usable_cores())
        except BundleError as error:
            refusals.append(error)
            continue
        for refusal in refusals:
            log.warning("%s Using version %s instead.", refusal, bundle.version)
        return bundle, engine
    if refusals:
        raise refusals[0]
    raise BundleError(f"{path} holds no model. Name a folder that `invase train` wrote.")


def warm_engine(bundle: Bundle, threads: int) -> Engine:
    """An engine that has answered once, so that a bundle that cannot run is refused up front."""
    try:
        engine = Engine(bundle.manifest, bundle.files, threads)
        answers = engine.explain(engine.batch(engine.networks.example), Options())
        answers.to_json()
        if not all(np.isfinite(a).all() for a in (answers.probabilities, answers.divergence)):
            raise ValueError("its networks give values that are not finite")
    # onnxruntime's errors share no base class but this one.
    except Exception as error:
        place, cause = f"{bundle.name}/{bundle.version}", printable(str(error), 200)
        raise BundleError(f"{place} cannot be run: {cause}") from error
    return engine
