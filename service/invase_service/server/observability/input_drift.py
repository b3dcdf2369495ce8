"""Live drift: histograms of incoming rows, over the same bins as the training rows."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from prometheus_client import Counter

from invase_service.bundle.manifest import Manifest
from invase_service.errors import printable
from invase_service.loading import Model
from invase_service.modalities.table.histograms import bin_names

# Each feature adds about two dozen Prometheus series.
MAX_MONITORED = 64


def monitored_features(manifest: Manifest) -> list[int]:
    """The features that are selected most often. Dates are left out, because they always drift."""
    rates = manifest.metrics.selection_rates if manifest.metrics else {}
    features = manifest.features
    binned = [at for at, f in enumerate(features) if f.histogram and f.kind != "date"]
    return sorted(binned, key=lambda at: -rates.get(features[at].name, 0))[:MAX_MONITORED]


class InputBins:
    """One version's histograms. Bins are labelled by index, so retraining adds no series."""

    def __init__(self, model: Model, monitored: Sequence[int], rows: Counter) -> None:
        self.model, self._monitored = model, monitored
        self._features = [model.manifest.features[at] for at in monitored]
        self._counters = [
            [rows.labels(model.name, feature.name, at) for at in range(len(bin_names(feature)))]
            for feature in self._features
        ]
        self._pending: deque[Any] = deque()

    def add(self, values: Any) -> None:
        """Only queues the values. `flush` counts many requests at once."""
        if self._monitored:
            self._pending.append(values)

    def flush(self) -> None:
        if not (batches := [self._pending.popleft() for _ in range(len(self._pending))]):
            return
        counts = self.model.modality.count_bins(batches, self._monitored)
        for counters, of_feature in zip(self._counters, counts, strict=True):
            for counter, count in zip(counters, of_feature.tolist(), strict=True):
                if count:
                    counter.inc(count)

    def training_shares(self) -> Iterator[tuple[list[str], float]]:
        """Each bin's share of the training rows, labelled by model, feature, index and range."""
        for feature in self._features:
            counts = feature.histogram.counts if feature.histogram else []
            for at, (holds, count) in enumerate(zip(bin_names(feature), counts, strict=False)):
                labels = [self.model.name, feature.name, str(at), printable(holds, 100)]
                yield labels, count / max(1, sum(counts))
