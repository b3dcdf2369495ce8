"""Which models are served, kept in step with their folder."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from invase_service.bundle import folder as bundles
from invase_service.bundle.promotion import PROMOTED, absent, read_promotion
from invase_service.errors import BundleError, InvaseError, quote, suggest
from invase_service.loading import Model, first_that_loads, load_version, version_folders
from invase_service.modalities.modality import Limits
from invase_service.server.observability.logs import log

Stamp = tuple[tuple[str, int, int, int], ...]


class NotAvailable(InvaseError):
    """The model or version that was requested is absent, or does not load."""


class Registry:
    """Requests read `models` with no lock: `refresh` replaces it whole."""

    def __init__(
        self,
        root: str | Path,
        cached_versions: int,
        limits: Limits,
        on_load_error: Callable[[str], None],
    ) -> None:
        self.root, self.cached_versions, self.limits = Path(root), cached_versions, limits
        self.on_load_error = on_load_error
        self.models: dict[str, Model] = {}
        self.load_errors: dict[Path, tuple[Stamp, str]] = {}
        self._folders: dict[str, dict[str, Path]] = {}
        self._older: OrderedDict[tuple[str, str], Model] = OrderedDict()
        self._stamps: WeakKeyDictionary[Model, Stamp] = WeakKeyDictionary()
        self._loading = threading.Lock()

    def refresh(self) -> None:
        self._folders = discover(self.root)
        with self._loading:
            models = {}
            for name, versions in self._folders.items():
                model = self._choose_default(name, versions)
                if model:
                    models[name] = model
                    if model is not self.models.get(name):
                        log(
                            "info",
                            "model_loaded",
                            model=name,
                            version=model.version,
                            digest=model.digest,
                        )
            for name in self.models.keys() - models.keys():
                log("info", "model_removed", model=name)
            self.models = models
            for key, model in list(self._older.items()):
                if self._has_changed(model):
                    self._older.pop(key, None)
            self.load_errors = {path: r for path, r in self.load_errors.items() if path.exists()}

    @property
    def names(self) -> list[str]:
        """The names of the models on disk, whether or not they load."""
        return list(self._folders)

    def versions(self, name: str) -> dict[str, Path]:
        """The versions on disk that are not known to be damaged, highest first."""
        on_disk = self._folders.get(name, {})
        return {version: path for version, path in on_disk.items() if path not in self.load_errors}

    def digests(self, name: str) -> dict[str, str]:
        """The digest of each available version. Slow: call it from a thread."""
        current = self.default_version(name)
        digests = {current.version: current.digest}
        for version, folder in self.versions(name).items():
            with suppress(BundleError):
                digests.setdefault(version, bundles.read_manifest(folder)[1])
        return {v: digests[v] for v in sorted(digests, key=lambda v: (len(v), v), reverse=True)}

    def default_version(self, name: str) -> Model:
        if model := self.models.get(name):
            return model
        if self.promotion_failed(name):
            raise NotAvailable(
                f"The promoted version of {quote(name)} does not load. The log says why."
            )
        for folder in self._folders.get(name, {}).values():
            if folder in self.load_errors:
                raise NotAvailable(f"No version of {quote(name)} loads. The log says why.")
        raise NotAvailable(f"There is no model {quote(name)}.{suggest(name, self.models)}")

    def promotion_failed(self, name: str) -> bool:
        """Whether the version that is promoted does not load."""
        folder = next(iter(self._folders.get(name, {}).values()), None)
        return folder is not None and folder.with_name(PROMOTED) in self.load_errors

    def cached(self, name: str, version: str) -> Model | None:
        with suppress(KeyError):
            self._older.move_to_end((name, version))
        return self._older.get((name, version))

    def load_older(self, name: str, version: str) -> Model:
        """Slow: call it from a thread."""
        folder = self._folders.get(name, {}).get(version)
        if folder is None:
            raise NotAvailable(f"The model {quote(name)} has no version {quote(version)}.")
        with self._loading:
            try:
                model = self.cached(name, version) or self._load(name, folder)
            except BundleError:
                which = f"Version {version} of {quote(name)}"
                raise NotAvailable(f"{which} is damaged or too new.") from None
            self._older[name, version] = model
            while len(self._older) > self.cached_versions:
                self._older.popitem(last=False)
        return model

    def _choose_default(self, name: str, versions: dict[str, Path]) -> Model | None:
        """The default version. A loaded model keeps serving if its files are damaged."""
        model_folder = next(iter(versions.values())).parent
        file, order = model_folder / PROMOTED, []
        try:
            # A path that names one version serves that one, whatever is promoted beside it.
            promotion = None if self.root in versions.values() else read_promotion(model_folder)
            if not promotion:
                return self._first_that_loads(name, list(versions.values()))
            order = promotion.order
            if promotion.version not in versions:
                raise absent(model_folder, promotion)
            model = self._keep_or_load(name, versions[promotion.version])
            if model.folder in self.load_errors:
                raise BundleError(self.load_errors[model.folder][1])
        except BundleError as error:
            if self.load_errors.get(file) != ((), str(error)):
                self.load_errors[file] = (), str(error)
                log("error", "promotion_failed", model=name, reason=str(error))
            fallbacks = [versions[version] for version in order if version in versions]
            return self.models.get(name) or self._first_that_loads(name, fallbacks)
        self.load_errors.pop(file, None)
        return model

    def _first_that_loads(self, name: str, folders: list[Path]) -> Model | None:
        with suppress(BundleError):
            if folders:
                return first_that_loads(folders, partial(self._keep_or_load, name))[0]
        return self.models.get(name)

    def _keep_or_load(self, name: str, folder: Path) -> Model:
        current = self.models.get(name)
        if current is None or current.folder != folder:
            return self._load(name, folder)
        if self._has_changed(current):
            with suppress(BundleError):
                return self._load(name, folder)
        return current

    def _load(self, name: str, folder: Path) -> Model:
        """A version that was rejected is not read or reported again until its files change."""
        stamp = _stamp(folder)
        if folder in self.load_errors and self.load_errors[folder][0] == stamp:
            raise BundleError(self.load_errors[folder][1])
        try:
            _, model = load_version(folder, self.limits)
        except BundleError as error:
            self.load_errors[folder] = stamp, str(error)
            log("error", "model_refused", model=name, version=folder.name, reason=str(error))
            self.on_load_error(name)
            raise
        self.load_errors.pop(folder, None)
        self._stamps[model] = stamp
        return model

    def _has_changed(self, model: Model) -> bool:
        return _stamp(model.folder) != self._stamps[model]


def discover(root: Path) -> dict[str, dict[str, Path]]:
    """Each model's versions, highest first. `root` holds models, or is one, or is one version."""
    if (root / bundles.MANIFEST).exists():
        return {root.parent.name: version_folders(root)}
    folders = [f for f in sorted(root.iterdir()) if not f.name.startswith(".")]
    models = [folder for folder in folders if bundles.versions(folder)] or [root]
    found = {model.name: version_folders(model) for model in models}
    return {name: versions for name, versions in found.items() if versions and name.isprintable()}


def _stamp(folder: Path) -> Stamp:
    """Changes when any of a version's files does."""
    try:
        stats = [(path.name, path.stat()) for path in sorted(folder.iterdir())]
    except OSError:
        return ()
    return tuple((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats)
