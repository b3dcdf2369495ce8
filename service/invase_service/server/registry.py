"""Which models are served, kept in step with their folder."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from invase_service.bundle import folder as bundles
from invase_service.core.engine import Engine
from invase_service.errors import BundleError, quote, suggest
from invase_service.inputs.kind import InputKind, Limits
from invase_service.loading import warm_up
from invase_service.server.logs import log
from invase_service.server.problems import Refusal

Stamp = tuple[tuple[str, int, int, int], ...]


@dataclass(frozen=True, eq=False)
class Served:
    """One version, checked and warm."""

    name: str
    version: str
    digest: str
    folder: Path
    stamp: Stamp
    engine: Engine
    kind: InputKind


class Registry:
    """Requests read `models` with no lock: `refresh` replaces it whole."""

    def __init__(
        self, root: Path, cached_versions: int, limits: Limits, on_refusal: Callable[[str], None]
    ) -> None:
        self.root, self.cached_versions, self.limits = root, cached_versions, limits
        self.on_refusal = on_refusal
        self.models: dict[str, Served] = {}
        self.refusals: dict[Path, tuple[Stamp, str]] = {}
        self._folders: dict[str, dict[str, Path]] = {}
        self._older: OrderedDict[tuple[str, str], Served] = OrderedDict()
        self._loading = threading.Lock()

    def refresh(self) -> None:
        self._folders = discover(self.root)
        with self._loading:
            models = {}
            for name, versions in self._folders.items():
                served = self._best(name, versions)
                if served:
                    models[name] = served
                    if served is not self.models.get(name):
                        log("info", "model_loaded", model=name, version=served.version)
            for name in self.models.keys() - models.keys():
                log("info", "model_removed", model=name)
            self.models = models
            for key, served in list(self._older.items()):
                if _stamp(served.folder) != served.stamp:
                    self._older.pop(key, None)
            self.refusals = {path: r for path, r in self.refusals.items() if path.exists()}

    @property
    def names(self) -> list[str]:
        """Of the models on disk, whether or not they load."""
        return list(self._folders)

    def versions(self, name: str) -> dict[str, Path]:
        """Those on disk that are not known to be damaged, highest first."""
        on_disk = self._folders.get(name, {})
        return {version: path for version, path in on_disk.items() if path not in self.refusals}

    def digests(self, name: str) -> dict[str, str]:
        """Of each version that may be asked for. Slow: call it from a thread."""
        current = self.default_version(name)
        digests = {current.version: current.digest}
        for version, folder in self.versions(name).items():
            with suppress(BundleError):
                digests.setdefault(version, bundles.read_manifest(folder)[1])
        return digests

    def default_version(self, name: str) -> Served:
        if served := self.models.get(name):
            return served
        for folder in self._folders.get(name, {}).values():
            if folder in self.refusals:
                raise Refusal(404, f"No version of {quote(name)} loads. The log says why.")
        raise Refusal(404, f"There is no model {quote(name)}.{suggest(name, self.models)}")

    def cached(self, name: str, version: str) -> Served | None:
        with suppress(KeyError):
            self._older.move_to_end((name, version))
        return self._older.get((name, version))

    def load_older(self, name: str, version: str) -> Served:
        """Slow: call it from a thread."""
        folder = self._folders.get(name, {}).get(version)
        if folder is None:
            raise Refusal(404, f"The model {quote(name)} has no version {quote(version)}.")
        with self._loading:
            served = self.cached(name, version) or self._load(name, folder)
            if served is None:
                raise Refusal(404, f"Version {version} of {quote(name)} is damaged or too new.")
            self._older[name, version] = served
            while len(self._older) > self.cached_versions:
                self._older.popitem(last=False)
        return served

    def _best(self, name: str, versions: dict[str, Path]) -> Served | None:
        """The highest version that loads. What is being served outlives damage to its files."""
        current = self.models.get(name)
        for folder in versions.values():
            if current and current.folder == folder:
                changed = _stamp(folder) != current.stamp
                return (changed and self._load(name, folder)) or current
            if served := self._load(name, folder):
                return served
        return current

    def _load(self, name: str, folder: Path) -> Served | None:
        stamp = _stamp(folder)
        if folder in self.refusals and self.refusals[folder][0] == stamp:
            return None
        try:
            bundle = bundles.read_bundle(folder)
            model = warm_up(bundle, self.limits)
        except BundleError as error:
            self.refusals[folder] = stamp, str(error)
            log("error", "model_refused", model=name, version=folder.name, reason=str(error))
            self.on_refusal(name)
            return None
        self.refusals.pop(folder, None)
        return Served(name, folder.name, bundle.digest, folder, stamp, model.engine, model.kind)


def discover(root: Path) -> dict[str, dict[str, Path]]:
    """Each model's versions, highest first. `root` holds models, or is one, or is one version."""
    if (root / bundles.MANIFEST).exists():
        return {root.parent.name: {root.name: root}}
    folders = [f for f in sorted(root.iterdir()) if not f.name.startswith(".")]
    models = [folder for folder in folders if bundles.versions(folder)] or [root]
    found = {m.name: {version: m / version for version in bundles.versions(m)} for m in models}
    return {name: versions for name, versions in found.items() if versions and name.isprintable()}


def _stamp(folder: Path) -> Stamp:
    """Changes when any of a version's files does."""
    try:
        stats = [(path.name, path.stat()) for path in sorted(folder.iterdir())]
    except OSError:
        return ()
    return tuple((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats)
