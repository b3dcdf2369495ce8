"""`manifest.json` in each format that was ever released. Only the latest is written."""

import json
from collections.abc import Callable
from typing import Any

from invase_service.bundle import format_1
from invase_service.bundle.manifest import Manifest

READERS: dict[int, Callable[[dict[str, Any]], Manifest]] = {
    1: format_1.read,
    2: Manifest.model_validate,
    3: Manifest.model_validate,
}
FORMAT_VERSION = max(READERS)


def manifest_file(manifest: Manifest) -> bytes:
    fields = {"format_version": FORMAT_VERSION} | manifest.model_dump(mode="json")
    return (json.dumps(fields, indent=1, ensure_ascii=False) + "\n").encode()
