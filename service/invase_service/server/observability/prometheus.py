"""Prometheus metrics. Labels come from routes and manifests, never from a request."""

import os
from collections import Counter as Tally
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from prometheus_client.registry import Collector

from invase_service.arrays import Floats, Mask
from invase_service.engine.agreement import MIN_RISE
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.one_row import Explained
from invase_service.engine.warnings import MEANINGS, Warnings
from invase_service.loading import Model
from invase_service.server.observability.input_drift import InputBins, monitored_features

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
MAX_FEATURE_LABELS = 256
ERRORS = (400, 401, 404, 405, 408, 413, 415, 422, 500, 503, 504)
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
NATS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


class Monitor(Collector):
    """Series used by alerts start at zero, because a first sample never counts as an increase."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"invase_{name}", about, labels, registry=registry)

        self.requests = counter("requests", "Requests served.", "route", "status")
        self.errors = counter("errors", "Requests rejected or failed.", "status")
        self.load_failures = counter("model_load_failures", "Bundles rejected.", "model")
        self.unlogged = counter("decision_log_failures", "Responses missing from the log.")
        self.rows = counter("rows", "Instances served.", "model", "operation")
        self.warnings = counter("warnings", "Warnings given.", "model", "code")
        self.selected = counter("feature_selected", "Rows that selected it.", "model", "feature")
        # Cumulative like a histogram's buckets. A real Histogram can only be fed row by row.
        self.sizes = counter("selection_size_rows", "Rows with at most le features.", "model", "le")
        self.nats = counter("divergence_rows", "Rows with a divergence up to le.", "model", "le")
        self.total_nats = counter("divergence_nats", "The sum of divergences.", "model")
        self.bin_rows = counter("feature_bin_rows", "Rows in the bin.", "model", "feature", "bin")
        self.compared = counter("compared_rows", "Supplied predictions checked.", "model", "check")
        self.disagreeing = counter("disagreeing_rows", "Those that failed.", "model", "check")
        self.latency = Histogram(
            "invase_request_seconds",
            "Time to respond.",
            ["route"],
            buckets=SECONDS,
            registry=registry,
        )
        self.version = Gauge(
            "invase_model_version",
            "The default version (the lowest, while workers differ); 0 once a model is removed.",
            ["model"],
            registry=registry,
            multiprocess_mode="livemin",
        )
        self.promotion_failed = Gauge(
            "invase_promotion_failed",
            "1 while the promoted version does not load in some worker.",
            ["model"],
            registry=registry,
            multiprocess_mode="livemax",
        )
        self._promotions: dict[str, bool] = {}
        self._pending: deque[tuple[Model, Mask, Floats | list[float]]] = deque()
        self._labelled: defaultdict[str, set[str]] = defaultdict(set)
        self._served: dict[str, InputBins] = {}
        for status in ERRORS:
            self.errors.labels(status)
        registry.register(self)

    def serving(self, models: Mapping[str, Model]) -> None:
        """Records the default version of each model."""
        before, served = self._served, {}
        for name, model in models.items():
            is_same = name in before and before[name].model is model
            served[name] = before[name] if is_same else self._start(model)
        self._served = served
        for name in before.keys() - served.keys():
            self.version.labels(name).set(0)

    def promotions(self, failed: dict[str, bool]) -> None:
        """Records whether each model's promotion failed. A removed model is reset to zero."""
        for name in {*self._promotions, *failed}:
            self.promotion_failed.labels(name).set(failed.get(name, False))
        self._promotions = failed

    def request(self, route: str, status: int, seconds: float) -> None:
        self.requests.labels(route, status).inc()
        self.latency.labels(route).observe(seconds)
        if status >= 400:
            self.errors.labels(status).inc()

    def count_rows(self, model: str, operation: str, rows: int, warnings: Warnings) -> None:
        self.rows.labels(model, operation).inc(rows)
        if warnings:
            codes = Tally(warning["code"] for row in warnings.values() for warning in row)
            for code, count in codes.items():
                self.warnings.labels(model, code).inc(count)

    def explained(self, model: Model, explanations: Explained) -> None:
        """Counted at the next `flush`, many requests at once, which is far cheaper."""
        self.count_rows(model.name, "explain", len(explanations.divergence), explanations.warnings)
        self._pending.append((model, explanations.selected, explanations.divergence))
        self.count_inputs(model, explanations.values)
        if isinstance(explanations, ExplanationBatch) and self._is_default(model):
            for check, rows in explanations.disagreements.items():
                self.compared.labels(model.name, check).inc(len(rows))
                self.disagreeing.labels(model.name, check).inc(int(rows.sum()))

    def count_inputs(self, model: Model, values: Any) -> None:
        """An older version has other bins, so rows that are sent to it are not counted."""
        if (bins := self._served.get(model.name)) and bins.model is model:
            bins.add(values)

    def flush(self) -> None:
        for bins in self._served.values():
            bins.flush()
        groups = defaultdict(list)
        for _ in range(len(self._pending)):
            served, *counted = self._pending.popleft()
            groups[served].append(counted)
        for served, group in groups.items():
            model, (masks, divergences) = served.name, zip(*group, strict=True)
            has_positions = served.modality.variable_length
            masks = masks if has_positions else (np.concatenate(masks),)
            sizes = np.concatenate([mask.sum(1) for mask in masks])
            nats = np.concatenate(divergences)
            self.total_nats.labels(model).inc(float(nats.sum()))
            for counter, values, bounds in [
                (self.sizes, sizes, SIZES),
                (self.nats, nats, NATS),
            ]:
                for bound in bounds:
                    counter.labels(model, bound).inc(int((values <= bound).sum()))
                counter.labels(model, "+Inf").inc(len(values))
            # A word's position is not informative, and the word itself must not become a label.
            if has_positions:
                continue
            for name, count in zip(served.engine.names, masks[0].sum(0), strict=True):
                if count and self._may_label(model, name):
                    self.selected.labels(model, name).inc(int(count))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Reference values from training, for the versions that this worker serves now."""

        def gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"invase_{name}", about, labels=["model", *labels])

        shares = gauge(
            "feature_bin_training_share",
            "The bin's share of training rows.",
            "feature",
            "bin",
            "holds",
        )
        rates = gauge("audit_selection_rate", "The share of rows that selected it.", "feature")
        nats = gauge("audit_divergence_90", "The divergence that nine rows in ten stayed under.")
        limits = gauge(
            "disagreement_limit",
            "The share of rows that may fail the check; 1 if the model does not have it.",
            "check",
        )
        for name, bins in self._served.items():
            levels = bins.model.engine.agreement.levels
            for check in MIN_RISE:
                limits.add_metric([name, check], levels[check].limit if check in levels else 1)
            for labels, share in bins.training_shares():
                shares.add_metric(labels, share)
            if audit := bins.model.manifest.metrics:
                nats.add_metric([name], audit.divergence_90)
                for feature, rate in audit.selection_rates.items():
                    if feature in self._labelled[name]:
                        rates.add_metric([name, feature], rate)
        yield from (shares, rates, nats, limits)

    def exposition(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self.registry)
        _forget_killed_workers(Path(os.environ[SHARED_FOLDER]))
        merged = CollectorRegistry()
        MultiProcessCollector(merged)
        merged.register(self)
        return generate_latest(merged)

    def _is_default(self, model: Model) -> bool:
        """Only the default version's reference values are published."""
        return (bins := self._served.get(model.name)) is not None and bins.model is model

    def _start(self, model: Model) -> InputBins:
        name, features = model.name, model.manifest.feature_names
        self.version.labels(name).set(int(model.version) if model.version.isdecimal() else 1)
        self.load_failures.labels(name)
        for operation in ("explain", "predict"):
            self.rows.labels(name, operation)
        for code in MEANINGS:
            self.warnings.labels(name, code)
        for check in MIN_RISE:
            self.compared.labels(name, check)
            self.disagreeing.labels(name, check)
        monitored = [
            f for f in monitored_features(model.manifest) if self._may_label(name, features[f])
        ]
        for at in monitored:
            self.selected.labels(name, features[at])
        return InputBins(model, monitored, self.bin_rows)

    def _may_label(self, model: str, feature: str) -> bool:
        """The limit holds across versions, since a series stays as long as the process."""
        labelled = self._labelled[model]
        if len(labelled) < MAX_FEATURE_LABELS:
            labelled.add(feature)
        return feature in labelled


def _forget_killed_workers(folder: Path) -> None:
    """A worker that is killed cannot remove its own gauges, and their last values would stay."""
    # Only on POSIX does signal 0 test for a process without affecting it.
    for file in folder.glob("gauge_live*.db") if os.name == "posix" else ():
        worker = int(file.stem.rpartition("_")[2])
        try:
            os.kill(worker, 0)
        except OSError:
            # Another worker may be doing the same.
            with suppress(FileNotFoundError):
                mark_process_dead(worker)
