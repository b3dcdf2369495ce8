"""Finding and opening model bundles: `models/NAME/VERSION/`."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from invase_service.bundle.formats import FORMAT_VERSION, READERS
from invase_service.bundle.manifest import Manifest
from invase_service.errors import BundleError, printable, quote

MANIFEST = "manifest.json"
REPORT = "report.html"
VERSION = re.compile(r"[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Bundle:
    """A version whose files were read whole and matched their checksums."""

    folder: Path
    name: str
    version: str
    digest: str
    manifest: Manifest
    files: dict[str, bytes]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def versions(model: Path) -> list[str]:
    """The versions in a model's folder, highest first."""
    try:
        names = [p.name for p in model.iterdir() if VERSION.fullmatch(p.name) and p.is_dir()]
    except OSError:
        return []
    return sorted(names, key=int, reverse=True)


def read_manifest(folder: Path) -> tuple[Manifest, str]:
    """A version's manifest and digest. The manifest holds every checksum, so its own covers all."""
    try:
        content = (folder / MANIFEST).read_bytes()
        fields = json.loads(content)
        stated = fields["format_version"]
        if stated > FORMAT_VERSION:
            raise BundleError(
                f"{folder} has format version {quote(stated)}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade invase-service."
            )
        return READERS[stated](fields), sha256(content)
    except OSError as error:
        raise BundleError(f"{folder / MANIFEST} cannot be read: {error.strerror}.") from None
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError):
        raise BundleError(f"{folder / MANIFEST} is damaged. Copy or train it again.") from None


def read_file(folder: Path, manifest: Manifest, name: str) -> bytes:
    """One of a version's files, checked."""
    path = folder / name
    if Path(name).name != name:
        raise BundleError(f"{folder / MANIFEST} lists a file outside it: {printable(name)}.")
    try:
        content = path.read_bytes()
    except (OSError, ValueError):
        raise BundleError(f"{path} is absent or unreadable. Copy or train it again.") from None
    if sha256(content) != manifest.files[name]:
        raise BundleError(f"{path} has a wrong checksum. Copy or train it again.")
    return content


def read_bundle(folder: Path) -> Bundle:
    manifest, digest = read_manifest(folder)
    files = {name: read_file(folder, manifest, name) for name in manifest.files}
    place = Path(os.path.abspath(folder))
    return Bundle(folder, place.parent.name, place.name, digest, manifest, files)
