"""The last steps of every training: audit the exported networks, and publish them."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from invase_service.bundle.folder import REPORT
from invase_service.bundle.manifest import Manifest
from invase_service.core.cpus import usable_cores
from invase_service.core.engine import Engine
from invase_service.errors import quote
from invase_training.audit.measure import Trial, audit
from invase_training.audit.report.page import render_report
from invase_training.bundle.publish import publish
from invase_training.core.progress import say

LIBRARIES = ["invase-service", "torch", "onnx", "onnxruntime", "lightgbm", "numpy"]


def finish(out: Path, manifest: Manifest, files: dict[str, bytes], trial: Trial) -> Path:
    say("Auditing")
    metrics = audit(Engine(manifest, files, usable_cores()), trial)
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    manifest = manifest.model_copy(update={"metrics": metrics, "libraries": libraries})
    return publish(out, manifest, files | {REPORT: render_report(manifest, metrics)})


def warn_of_changes(earlier: Sequence[str], names: Sequence[str]) -> None:
    added = [name for name in names if name not in set(earlier)]
    removed = [name for name in earlier if name not in set(names)]
    for verb, changed in [("adds", added), ("no longer has", removed)]:
        if earlier and changed:
            listed = ", ".join(map(quote, changed[:10])) + ", …" * (len(changed) > 10)
            say(
                f"Warning: this version {verb} the feature(s) {listed}. Callers may need to change."
            )
