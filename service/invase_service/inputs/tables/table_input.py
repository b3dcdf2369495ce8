"""A table model's three networks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Manifest
from invase_service.core.batch import Batch
from invase_service.core.networks import Encoded, Floats, Mask, Session
from invase_service.inputs.tables.encoding import TableEncoder


class TableNetworks:
    chunk_rows = 512

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        self.input_names = manifest.feature_names
        self.example = {feature.name: feature.example for feature in manifest.features}
        self.cost = 5 + len(self.input_names)
        self._encoder = TableEncoder(manifest.features)
        self._selector = Session(files["selector.onnx"])
        self._predictor = Session(files["predictor.onnx"])
        self._baseline = Session(files["baseline.onnx"])

    def encode(self, batch: Batch) -> Encoded:
        return Encoded(self._encoder.encode(batch))

    def look(self, inputs: NDArray[Any]) -> tuple[Floats, Floats]:
        return self._selector(inputs), self._baseline(inputs)

    def masked(self, inputs: NDArray[Any], mask: Mask) -> Floats:
        return self._predictor(inputs, mask.astype(np.float32))
