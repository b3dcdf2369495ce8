"""The table modality: a model's encoder and its networks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Manifest
from invase_service.data.batch import Batch
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.networks import Encoded, ShapValues
from invase_service.engine.streaming import Part, explain_table
from invase_service.engine.warnings import Warnings
from invase_service.modalities.modality import FileJob, Limits, Modality
from invase_service.modalities.table.encoding import EncodedTable, TableEncoder
from invase_service.modalities.table.histograms import Bins
from invase_service.modalities.table.sentences import Sentences
from invase_service.runtime.session import Session
from invase_service.user_models.user_model import UserModel

# The approximate time to encode one uncommon text, in microseconds.
TEXT_COST = 150


class TableModality(Modality):
    in_tables = True
    is_heavy = False
    has_columns = True
    takes_predictions = True
    chunk_rows = 1024

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], limits: Limits) -> None:
        self._manifest, self.keys = manifest, manifest.feature_names
        self.example = {feature.name: feature.example for feature in manifest.features}
        self.names = self.keys
        self.cost = 8 + len(self.keys) // 3
        self.cost += TEXT_COST * sum(feature.kind == "text" for feature in manifest.features)
        self.sentences = Sentences(manifest.features)
        self.bins = [Bins(feature) for feature in manifest.features]
        self._in_steps = manifest.abilities.in_steps
        self._selector = Session(files["selector.onnx"])
        self._predictor = Session(files["predictor.onnx"])
        self._baseline = Session(files["baseline.onnx"])
        if manifest.abilities.reasons:
            self._effects = Session(files["effects.onnx"])
        if manifest.abilities.shap == "estimated":
            self._shap = Session(files["shap.onnx"])
        self.user_model = UserModel.open(manifest, files, limits.threads)
        self.encoder = TableEncoder(manifest.features, limits.max_text, bool(self.user_model))
        if self.user_model:
            self.cost += self.user_model.layout.cost

    def encode(self, batch: Batch, warnings: Warnings) -> Encoded:
        table = self.encoder.encode(batch, warnings)
        inputs = self.encoder.impute(table.codes)
        encoded = Encoded(inputs, {}, partial(self.sentences.describe, table))
        encoded.values = table
        if self.user_model:
            self.user_model.warn_of_unknown(table.read, warnings)
            target = self._manifest.target
            encoded.user_outputs = (
                self.user_model.predict(table.read) - target.centre
            ) / target.scale
        return encoded

    def count_bins(self, batches: Sequence[EncodedTable], features: Sequence[int]) -> list[Indices]:
        codes = np.concatenate([table.codes for table in batches])
        return [self.bins[at].count_parts(codes[:, at], batches, at) for at in features]

    def select(self, inputs: Inputs, threshold: float, budget: int) -> tuple[Floats, Floats]:
        if not self._in_steps:
            return self._selector(inputs), self.full(inputs)
        thresholds = np.empty((len(inputs), 1), np.float32)
        thresholds.fill(threshold)
        return self._selector(inputs, thresholds), self.full(inputs)

    def full(self, inputs: Inputs) -> Floats:
        return self._baseline(inputs)

    def masked(self, inputs: Inputs, mask: Mask) -> Floats:
        return self._predictor(inputs, mask.astype(np.float32))

    def effects(self, inputs: Inputs, mask: Mask, masked: Floats, toward: Indices) -> Floats:
        shown, reached = mask.astype(np.float32), masked.astype(np.float32)
        return self._effects(inputs, shown, reached, toward.astype(np.int64))

    def shap(
        self, inputs: Inputs, values: EncodedTable, full: Floats, toward: Indices
    ) -> ShapValues:
        target = self._manifest.target
        if self.user_model and self._manifest.abilities.shap == "exact":
            exact = self.user_model.shap(values.read, toward, len(target.classes))
            base, effects = exact.base - target.centre, exact.effects
            return exact._replace(base=base / target.scale, effects=effects / target.scale)
        columns = inputs, full.astype(np.float32), toward.astype(np.int64)
        starts = range(0, len(inputs), self.chunk_rows)
        parts = [self._shap(*(c[at : at + self.chunk_rows] for c in columns)) for at in starts]
        base = np.array(self._manifest.shap_base)[toward]
        return ShapValues(base, np.concatenate(parts, dtype=np.float64))

    def explain_files(
        self, job: FileJob, explain: Callable[[Batch], ExplanationBatch]
    ) -> Iterator[Part]:
        source = job.open_table(self.keys)
        return explain_table(source, self._manifest, explain, job.reading, job.predictions)
