"""Publishes a bundle atomically."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from invase_service.bundle import folder as bundles
from invase_service.bundle.formats import manifest_file
from invase_service.bundle.manifest import Manifest
from invase_service.bundle.mirror import Mirror, location, private_cache
from invase_service.bundle.store import Store, StoreError
from invase_service.errors import BundleError, InvaseError, writing

# Holds an empty file for every version number ever given out.
CLAIMS = ".versions"


def output_folder(place: str | os.PathLike[str]) -> Path:
    """The local folder of `--out`, checked before training. No folder of models is created."""
    out = Path(place)
    if mirror := Mirror.of(place):
        mirror.sync()
        out = mirror.folder
    if mirror.is_one_version if mirror else (out / bundles.MANIFEST).exists():
        raise InvaseError(
            f"--out: {location(out)} is one version. "
            f"Name the model's folder, {location(out.parent)}."
        )
    nearest = next(folder for folder in [out, *out.absolute().parents] if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InvaseError(f"--out: {nearest} is not a folder that can be written to.")
    if mirror:
        # Only a write shows that the credentials allow one. No version has the number 0.
        if all(mirror.store.claim(f"{CLAIMS}/0") for _ in range(2)):
            raise StoreError(
                f"--out: the store of {location(out)} ignores conditional writes, so two "
                "trainings could take the same number."
            )
        # For `earlier_features`.
        for version in mirror.versions:
            with suppress(BundleError):
                bundles.read_manifest(mirror.fetch(out / version))
                break
    return out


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
    files = {**files, bundles.MANIFEST: listing}
    if (mirror := Mirror.of(out)) is None:
        with writing(out):
            return _write_version(out, files)
    try:
        number = _upload_version(mirror.store, files)
    except StoreError as error:
        with writing(spare := private_cache() / "unpublished" / out.name):
            kept = _write_version(spare, files)
        raise StoreError(f"{error} The new version was saved in {kept} instead.") from None
    try:
        mirror.sync()
        return mirror.fetch(out / str(number))
    except InvaseError as error:
        raise StoreError(f"Version {number} was published, but not read back. {error}") from None


def _upload_version(store: Store, files: Mapping[str, bytes]) -> int:
    taken = [key.removeprefix(f"{CLAIMS}/").split("/")[0] for key in store.tags()]
    number = _next_number(taken, lambda name: store.claim(f"{CLAIMS}/{name}"))
    # The manifest makes the version visible, so it goes last.
    for name in sorted(files, key=lambda name: name == bundles.MANIFEST):
        store.put(f"{number}/{name}", files[name])
    return number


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

    def claim(name: str) -> bool:
        with suppress(FileExistsError):
            (claims / name).touch(exist_ok=False)
            return True
        return False

    return _next_number([*bundles.versions(out), *(p.name for p in claims.iterdir())], claim)


def _next_number(taken: Iterable[str], claim: Callable[[str], bool]) -> int:
    number = max((int(name) for name in taken if bundles.VERSION.fullmatch(name)), default=0) + 1
    while not claim(str(number)):
        number += 1
    return number
