"""The training pipeline for every modality: fit, export, audit and publish."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from invase_service.bundle.folder import REPORT
from invase_service.bundle.manifest import Manifest, Provenance, TrainedWith
from invase_service.bundle.publish import earlier_features, publish
from invase_service.engine.engine import Engine
from invase_service.errors import ModelRejected
from invase_service.evaluation.model_details import details
from invase_service.evaluation.model_summary import quote_list
from invase_service.evaluation.verdict import serious
from invase_service.loading import open_networks
from invase_training.audit.measure import audit, calibrations
from invase_training.audit.reason_summary import count_reasons, summarise_reasons
from invase_training.audit.report.page import render_report
from invase_training.audit.trade_off import trade_off
from invase_training.core.modality import Description, Fitted, TrainingModality
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.export.onnx_export import export

LIBRARIES = ["invase-service", "torch", "onnx", "onnxruntime", "lightgbm", "numpy"]
MAX_NAMED = 10


def run_pipeline(
    modality: TrainingModality, settings: Settings, provenance: Provenance, out: Path, strict: bool
) -> Path:
    """Returns the new version's folder."""
    _warn_of_changes(earlier_features(out), [f.name for f in modality.description.features])
    fitted = modality.fit()

    say("Exporting to ONNX")
    files = {f"{name}.onnx": export(name, network) for name, network in fitted.networks.items()}
    files |= modality.description.files
    manifest = _manifest(modality.description, fitted, settings, provenance)

    say("Training the audit's evaluator")
    evaluator = modality.fit_evaluator()
    say("Auditing")
    networks = open_networks(manifest, files)
    engine = Engine(manifest, networks)
    metrics = audit(engine, modality, evaluator, networks.is_heavy)
    by_feature = networks.has_columns
    reasons = None if not by_feature else summarise_reasons(engine, modality.held_out)

    intervals = calibrations(engine, modality.held_out)
    manifest = manifest.model_copy(update={"metrics": metrics, "intervals": intervals})
    if strict and (found := serious(metrics.findings)):
        raise ModelRejected(
            " ".join(["Nothing was published, because of --strict.", *(f.message for f in found)]),
            details(manifest, out.absolute().name, None, None),
        )
    if by_feature:
        counts = count_reasons(engine, modality.held_out)
        manifest = manifest.model_copy(update={"reason_counts": counts})
    points = [] if networks.is_heavy else trade_off(engine, modality.held_out)
    report = render_report(
        manifest, metrics, modality.terms, reasons, points, modality.phrases(engine)
    )
    return publish(out, manifest, files | {REPORT: report})


def _manifest(
    description: Description, fitted: Fitted, settings: Settings, provenance: Provenance
) -> Manifest:
    is_exact = description.has_exact_shap
    shap = "exact" if is_exact else "estimated" if "shap" in fitted.networks else None
    return Manifest(
        attribution=settings.attribution or ("shap" if is_exact else "selection"),
        shap_base=fitted.shap_base,
        input=description.input,
        abilities=fitted.abilities.model_copy(update={"shap": shap}),
        features=[
            feature.model_copy(update={"matters": index not in fitted.unread})
            for index, feature in enumerate(description.features)
        ],
        groups=description.groups,
        unseen_pairs=description.unseen_pairs,
        base=fitted.base,
        left_out=description.left_out,
        target=description.target,
        curve=fitted.curve,
        settings=TrainedWith(
            method=settings.method,
            penalty=fitted.penalty,
            max_features=settings.max_features,
            seed=settings.seed,
            rows=description.rows,
            split=description.split,
            config=fitted.config,
        ),
        provenance=provenance,
        pretrained=description.pretrained,
        libraries={name: metadata.version(name) for name in LIBRARIES},
    )


def _warn_of_changes(earlier: Sequence[str], names: Sequence[str]) -> None:
    before, now = set(earlier), set(names)
    added = [name for name in names if name not in before]
    removed = [name for name in earlier if name not in now]
    for verb, changed in [("adds", added), ("no longer has", removed)]:
        if earlier and changed:
            listed = quote_list(changed, MAX_NAMED)
            say(
                f"Warning: this version {verb} the feature(s) {listed}. Callers may need to change."
            )
