"""Prometheus metrics. Labels come from routes and manifests, never from a request."""

import os
from collections import Counter as Tally
from collections import defaultdict, deque

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from invase_service.core.answers import Answers
from invase_service.core.notices import Warnings

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
MAX_FEATURE_LABELS = 256
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
NATS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


class Monitor:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"invase_{name}", about, labels, registry=registry)

        self.requests = counter("requests", "Requests answered.", "route", "status")
        self.errors = counter("errors", "Requests refused or failed.", "status")
        self.load_failures = counter("model_load_failures", "Bundles refused.", "model")
        self.rows = counter("rows", "Instances answered.", "model", "operation")
        self.warnings = counter("warnings", "Warnings given.", "model", "code")
        self.selected = counter("feature_selected", "Rows that selected it.", "model", "feature")
        # Cumulative like a histogram's buckets. A real Histogram can only be fed row by row.
        self.sizes = counter("selection_size_rows", "Rows with at most le features.", "model", "le")
        self.nats = counter("divergence_rows", "Rows with a divergence up to le.", "model", "le")
        self.total_nats = counter("divergence_nats", "The sum of divergences.", "model")
        self.latency = Histogram(
            "invase_request_seconds",
            "Time to answer.",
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
        self._pending: deque[tuple[str, Answers]] = deque()
        self._labelled: defaultdict[str, set[str]] = defaultdict(set)

    def request(self, route: str, status: int, seconds: float) -> None:
        self.requests.labels(route, status).inc()
        self.latency.labels(route).observe(seconds)
        if status >= 400:
            self.errors.labels(status).inc()

    def answered(self, model: str, operation: str, rows: int, warnings: Warnings) -> None:
        self.rows.labels(model, operation).inc(rows)
        if warnings:
            codes = Tally(warning["code"] for row in warnings.values() for warning in row)
            for code, count in codes.items():
                self.warnings.labels(model, code).inc(count)

    def explained(self, model: str, answers: Answers) -> None:
        """Counted at the next `flush`, many requests at once, which is far cheaper."""
        self.answered(model, "explain", len(answers.divergence), answers.warnings)
        self._pending.append((model, answers))

    def flush(self) -> None:
        groups = defaultdict(list)
        for _ in range(len(self._pending)):
            model, answers = self._pending.popleft()
            groups[model, id(answers.manifest)].append(answers)
        for (model, _), group in groups.items():
            selected = np.concatenate([answers.selected for answers in group])
            nats = np.concatenate([answers.divergence for answers in group])
            self.total_nats.labels(model).inc(float(nats.sum()))
            for counter, values, bounds in [
                (self.sizes, selected.sum(1), SIZES),
                (self.nats, nats, NATS),
            ]:
                for bound in bounds:
                    counter.labels(model, bound).inc(int((values <= bound).sum()))
                counter.labels(model, "+Inf").inc(len(values))
            labelled = self._labelled[model]
            for name, count in zip(group[0].manifest.feature_names, selected.sum(0), strict=True):
                if count and (name in labelled or len(labelled) < MAX_FEATURE_LABELS):
                    labelled.add(name)
                    self.selected.labels(model, name).inc(int(count))

    def exposition(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self.registry)
        merged = CollectorRegistry()
        MultiProcessCollector(merged)
        return generate_latest(merged)
