"""The last lines of `invase train`: what to do next, given the findings and the promotion."""

import shlex
import textwrap
from pathlib import Path

from invase_service.bundle.folder import read_manifest, versions
from invase_service.bundle.mirror import location
from invase_service.bundle.promotion import read_promotion
from invase_service.evaluation.verdict import serious, verdict


def next_steps(model: Path, version: str) -> str:
    metrics, promotion = read_manifest(model / version)[0].metrics, read_promotion(model)
    findings, path = metrics.findings if metrics else [], shlex.quote(location(model))
    waits = promotion and f"Version {version} waits, since version {promotion.version} is promoted."
    if not serious(findings):
        if waits:
            return f"{waits}\nMake it the default with:  invase promote {path} {version}"
        return f"Serve it with:  invase serve {path}"
    advice = textwrap.fill(
        f"{verdict(findings).headline} Fix what the serious warning names, and train again with "
        "--strict, which publishes nothing after such a warning. "
        + (waits or f"Version {version} is now the default, and a running server will take it up."),
        100,
    )
    earlier = [other for other in versions(model) if int(other) < int(version)]
    if earlier and not waits:
        advice += f"\nGo back to the one before with:  invase promote {path} {earlier[0]}"
    return advice
