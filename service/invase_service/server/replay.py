"""Computing a decision log's results again, each with the version that gave it."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from invase_service.bundle.folder import read_manifest
from invase_service.bundle.manifest import Spelling
from invase_service.counterfactuals.find import find_counterfactuals
from invase_service.counterfactuals.request import read_query
from invase_service.data.batch import Dialect
from invase_service.engine.json_columns import parsed
from invase_service.engine.options import Options
from invase_service.errors import BundleError, InvalidInput, printable, quote
from invase_service.loading import Model, load_version
from invase_service.server.registry import discover

# Another processor or library version may round differently.
TOLERANCE = 1e-5
CACHED_VERSIONS = 4
_NOT_RESULTS = {"time", "request_id", "model", "version", "digest", "row", "id"}
_NOT_RESULTS |= {"instance", "options", "spellings", "supplied_prediction", "keep"}


class Outcome(NamedTuple):
    verdict: Literal["matches", "differs", "unchecked"]
    place: str
    """The line, and the request and instance that it is about."""
    cause: str = ""


class Replayer:
    def __init__(self, models: Path) -> None:
        self._folders: dict[str, Path] = {}
        for versions in discover(models).values():
            for folder in versions.values():
                with suppress(BundleError):
                    self._folders.setdefault(read_manifest(folder)[1], folder)
        self._open = lru_cache(CACHED_VERSIONS)(self._load)

    def outcomes(self, lines: Iterable[bytes]) -> Iterator[Outcome]:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            place = f"Line {number}"
            try:
                record = json.loads(line)
                place += f" (request {quote(record['request_id'])}, row {quote(record['row'])}"
                place += f", id {quote(record['id'])})" if "id" in record else ")"
                yield self._check(record, place)
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
                yield Outcome("unchecked", place, "it is not a whole record")

    def _check(self, record: dict[str, Any], place: str) -> Outcome:
        if "instance" not in record:
            return Outcome("unchecked", place, "it was logged without --decision-log-inputs")
        model = self._open(record["digest"])
        if isinstance(model, str):
            which = f"version {quote(record['version'])} of {quote(record['model'])}"
            return Outcome("unchecked", place, f"{which} {model}")
        try:
            result = _recomputed(model, record)
        except InvalidInput as error:
            return Outcome("differs", place, f"it is now rejected: {error}")
        logged = {key: value for key, value in record.items() if key not in _NOT_RESULTS}
        if not logged:
            raise KeyError("there is no result")
        difference = next(_differences(logged, result, model.manifest.target.scale), None)
        return Outcome("differs", place, difference) if difference else Outcome("matches", place)

    def _load(self, digest: str) -> Model | str:
        """The version with this digest, or why there is none."""
        if digest not in self._folders:
            return f"was not found: no version has the digest {printable(digest, 12)}"
        try:
            return load_version(self._folders[digest])[1]
        except BundleError as error:
            return f"does not load: {error}".removesuffix(".")


def _recomputed(model: Model, record: dict[str, Any]) -> dict[str, Any]:
    supplied = [record["supplied_prediction"]] if "supplied_prediction" in record else None
    batch, options = model.engine.batch([record["instance"]], supplied), record["options"]
    if "spellings" in record:
        spellings = {key: Spelling(**fields) for key, fields in record["spellings"].items()}
        batch = replace(batch, dialect=Dialect(spellings=spellings))
    if "counterfactuals" in record:
        query = read_query(model.manifest, **options)
        return {"counterfactuals": find_counterfactuals(model, batch, query)[0][0]}
    if "prediction" in record:
        texts, warnings = model.engine.predict(batch, record["keep"])
        return {"prediction": parsed(texts)[0], "warnings": warnings.get(0, [])}
    return model.json_engine.explain(batch, Options(**options)).to_json()[0]


def _differences(logged: Any, now: Any, scale: float, path: str = "") -> Iterator[str]:
    """Fields that a later release has added are no difference."""
    if path.endswith("/warnings"):
        logged, now = _warning_codes(logged), _warning_codes(now)
    if isinstance(logged, dict) and isinstance(now, dict):
        for key, value in logged.items():
            yield from _differences(value, now.get(key), scale, f"{path}/{key}")
    elif isinstance(logged, list) and isinstance(now, list) and len(logged) == len(now):
        for at, pair in enumerate(zip(logged, now, strict=True)):
            yield from _differences(*pair, scale, f"{path}/{at}")
    elif not _are_equal(logged, now, 1 if path == "/divergence" else scale):
        before, after = (
            printable(json.dumps(one, ensure_ascii=False), 120) for one in (logged, now)
        )
        yield f"{printable(path, 120)} was {before}, and is now {after}"


def _are_equal(logged: Any, now: Any, scale: float) -> bool:
    if isinstance(logged, float) and isinstance(now, float):
        return math.isclose(logged, now, rel_tol=TOLERANCE, abs_tol=TOLERANCE * scale)
    return bool(logged == now)


def _warning_codes(warnings: list[dict[str, Any]]) -> list[str]:
    """Keys that the model ignores are not logged, and a message may have been reworded."""
    return [warning["code"] for warning in warnings if warning["code"] != "unknown_key"]
