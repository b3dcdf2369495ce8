"""Publishes a bundle atomically."""

import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from invase_service.bundle import folder as bundles
from invase_service.bundle.formats import manifest_file
from invase_service.bundle.manifest import Manifest
from invase_service.errors import BundleError, InvaseError, writing

# Holds an empty file for every version number ever given out.
CLAIMS = ".versions"


def check_writable(out: Path) -> None:
    """Checks the output folder before training, without creating anything."""
    nearest = next(folder for folder in [out, *out.absolute().parents] if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InvaseError(f"--out: {nearest} is not a folder that can be written to.")
    if (out / bundles.MANIFEST).exists():
        raise InvaseError(f"--out: {out} is one version. Name the model's folder, {out.parent}.")


def earlier_features(out: Path) -> list[str]:
    for version in bundles.versions(out):
        try:
            return bundles.read_manifest(out / version)[0].feature_names
        except BundleError:
            continue
    return []


def publish(out: Path, manifest: Manifest, files: Mapping[str, bytes]) -> Path:
    """Returns the new version's folder."""
    checksums = {name: bundles.sha256(content) for name, content in files.items()}
    listing = manifest_file(manifest.model_copy(update={"files": checksums}))
    with writing(out):
        return _write_version(out, {**files, bundles.MANIFEST: listing})


def _write_version(out: Path, files: Mapping[str, bytes]) -> Path:
    staging = out / f".staging-{uuid.uuid4().hex}"
    staging.mkdir(parents=True)
    try:
        for name, content in files.items():
            with (staging / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        return staging.rename(out / str(_claim_number(out)))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _claim_number(out: Path) -> int:
    """Creating a file is atomic, so two trainings at once get different numbers."""
    claims = out / CLAIMS
    claims.mkdir(exist_ok=True)
    taken = [*bundles.versions(out), *(p.name for p in claims.iterdir() if p.name.isdecimal())]
    number = max(map(int, taken), default=0)
    while True:
        number += 1
        try:
            (claims / str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        return number
