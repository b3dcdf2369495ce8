"""A local copy of the models in an object store, so that all other code reads folders."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from invase_service.bundle.folder import MANIFEST, VERSION, sha256
from invase_service.bundle.promotion import PROMOTED, Promotion
from invase_service.bundle.store import (
    SCHEMES,
    Store,
    StoreError,
    Unreachable,
    is_plain_name,
    is_url,
)
from invase_service.errors import BundleError, InvaseError, quote, writing

# In a version's folder: the tags that its objects had when they were copied.
TAGS = ".tags"
# The same URL names another store when one of these variables differs.
_ADDRESS = re.compile(r"(AWS|AZURE|GOOGLE)_.*(ENDPOINT.*|ACCOUNT_NAME|BASE_URL)")


class Mirror:
    """`folder` stands for the URL, which holds models, or is one, or is one version."""

    def __init__(self, url: str, is_served: bool = False) -> None:
        self.store = store = Store(url)
        # Commands copy single versions, and a server must not take one of those for the default.
        self.folder = _area(store.url if is_served else "").joinpath(store.scheme, *store.parts)
        self._versions: dict[Path, dict[str, str]] = {}
        self._promotions: dict[Path, str] = {}
        private_cache()

    @classmethod
    def of(cls, place: str | os.PathLike[str]) -> Self | None:
        """The mirror of a URL, or the one that a folder is part of."""
        # `Path` drops one of a URL's two slashes, and the rest would pass for a local folder.
        url = re.sub(f"^({'|'.join(SCHEMES)}):/(?!/)", r"\1://", os.fspath(place))
        url = url if is_url(url) else location(Path(place))
        return cls(url) if is_url(url) else None

    @property
    def versions(self) -> list[str]:
        """Of the model that the URL names, highest first, as of the last `sync`."""
        return [folder.name for folder in self._versions if folder.parent == self.folder]

    @property
    def is_one_version(self) -> bool:
        return self.folder in self._versions

    def cached(self, name: str = MANIFEST) -> list[Path]:
        """The local folders that hold a file of this name."""
        return [file.parent for up in ("", "*/", "*/*/") for file in self.folder.glob(up + name)]

    def sync(self, everything: bool = False) -> list[InvaseError]:
        """Follows promotions and deletions. With `everything`, it also copies every version.

        Returns the errors of single versions, which do not hold up the others.
        """
        # Found before the listing, so that what another process adds meanwhile is kept.
        versions, promoted = self.cached(), self.cached(PROMOTED)
        promotions = self._list()
        errors: list[InvaseError] = []

        def copy(folder: Path) -> None:
            try:
                if everything:
                    self.fetch(folder)
            except Unreachable:
                raise
            except InvaseError as error:
                errors.append(error)

        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            # A promotion arrives after its own version, and before the versions that must wait.
            for model, tag in promotions.items():
                if self._promotions.get(model) != tag or model not in promoted:
                    content = self.store.get(self._key(model / PROMOTED))
                    with suppress(ValidationError):
                        copy(model / Promotion.model_validate_json(content).version)
                    with _staging() as staging:
                        _write(staging / PROMOTED, content)
                        model.mkdir(exist_ok=True)
                        (staging / PROMOTED).replace(model / PROMOTED)
            self._promotions = promotions
            for folder in self._versions:
                copy(folder)
            for folder in set(versions) - self._versions.keys():
                _remove(folder)
            for model in set(promoted) - promotions.keys():
                (model / PROMOTED).unlink(missing_ok=True)
        return errors

    def fetch(self, folder: Path) -> Path:
        """Copies a version that is listed, unless it is up to date. It appears whole."""
        if folder not in self._versions:
            return folder
        listed = self._versions[folder]
        tags = json.dumps(listed, sort_keys=True).encode()
        if _has_tags(folder, tags):
            return folder
        manifest = self.store.get(self._key(folder / MANIFEST))
        names = _file_names(manifest)
        if missing := [name for name in names if name not in listed]:
            url = f"{self.store.url}/{self._key(folder)}".removesuffix("/.")
            raise BundleError(f"{url} is not whole: it lacks {quote(missing[0])}.")
        with writing(folder), _staging() as staging:
            new = staging / "new"
            new.mkdir()
            for name in names:
                _write(new / name, self.store.get(self._key(folder / name)))
            _write(new / MANIFEST, manifest)
            _write(new / TAGS, tags)
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                if folder.exists() and not _has_tags(folder, tags):
                    _remove(folder)
                new.rename(folder)
            except OSError:
                # Another process may have been quicker.
                if not _has_tags(folder, tags):
                    raise
        return folder

    def fetch_digests(self, digests: Collection[str]) -> None:
        """Copies the versions with these digests. Of the others, it reads only the manifests."""
        for folder in self._versions:
            with suppress(BundleError):
                if sha256(self.store.get(self._key(folder / MANIFEST))) in digests:
                    self.fetch(folder)

    def _list(self) -> dict[Path, str]:
        """Notes the versions, and returns the tag of each model's promotion."""
        folders: dict[Path, dict[str, str]] = {}
        promotions = {}
        for key, tag in self.store.tags().items():
            *parents, name = parts = key.split("/")
            # No key becomes a path except through this check.
            if len(parts) > 3 or not all(is_plain_name(p) and p[0] != "." for p in parts):
                continue
            folder = self.folder.joinpath(*parents)
            if name == PROMOTED and len(parents) < 2:
                promotions[folder] = tag
            elif not parents or VERSION.fullmatch(parents[-1]):
                folders.setdefault(folder, {})[name] = tag
        highest_first = sorted(folders, key=lambda one: (len(one.name), one.name), reverse=True)
        self._versions = {one: folders[one] for one in highest_first if MANIFEST in folders[one]}
        return promotions

    def _key(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def location(path: Path) -> str:
    """What the user calls a folder: its URL, if it is a command's copy of a store."""
    if path.is_relative_to(area := _area("")) and len(parts := path.relative_to(area).parts) > 1:
        return f"{parts[0]}://{'/'.join(parts[1:])}"
    return str(path)


def private_cache() -> Path:
    """Whoever could write to it would choose what is served, so it is the user's alone."""
    root = _root()
    with writing(f"the cache {root} (XDG_CACHE_HOME moves it)"):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sys.platform != "win32" and root.stat().st_uid != os.geteuid():
            raise StoreError(f"The cache {root} is another user's. Set XDG_CACHE_HOME.")
        root.chmod(0o700)
    return root


def _root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.path.abspath(home), "invase")


def _area(served_url: str) -> Path:
    address = sorted(item for item in os.environ.items() if _ADDRESS.fullmatch(item[0]))
    return _root() / sha256(json.dumps([served_url, address]).encode())[:16]


def _file_names(manifest: bytes) -> list[str]:
    """A damaged manifest is copied alone, and reported when it is loaded."""
    try:
        return list(json.loads(manifest)["files"].keys())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return []


def _has_tags(folder: Path, tags: bytes) -> bool:
    with suppress(OSError):
        return (folder / TAGS).read_bytes() == tags
    return False


@contextmanager
def _staging() -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix=".staging-", dir=private_cache())
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove(folder: Path) -> None:
    """In one step, so that no reader sees half of a version."""
    with _staging() as staging, suppress(FileNotFoundError):
        folder.rename(staging / "old")
