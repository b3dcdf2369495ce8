"""The JSON object that `invase train --json` and `invase inspect --json` print."""

from typing import Any

from invase_service.bundle.manifest import Manifest
from invase_service.evaluation.verdict import serious


def details(
    manifest: Manifest, name: str, version: str | None, digest: str | None
) -> dict[str, Any]:
    """A model that was not published has no version and no digest."""
    findings = manifest.metrics.findings if manifest.metrics else []
    return {
        "model": name,
        "version": version,
        "digest": digest,
        "serious": bool(serious(findings)),
        "reworded": manifest.reworded and manifest.reworded.model_dump(),
        "findings": [finding.model_dump() for finding in findings],
        **manifest.model_dump(mode="json", include={"metrics", "provenance"}),
    }
