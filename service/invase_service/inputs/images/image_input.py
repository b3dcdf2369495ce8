"""An image model's networks: three small heads on one shared vision transformer."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Manifest
from invase_service.core.answers import Answers
from invase_service.core.batch import Batch
from invase_service.core.networks import Encoded, Floats, Indices, Inputs, Mask
from invase_service.core.notices import Warnings
from invase_service.core.session import Session
from invase_service.core.shapley import Coalition, shapley_values
from invase_service.core.stopping import stop_if_abandoned
from invase_service.errors import Fault, InvalidInput
from invase_service.files.streaming import Part
from invase_service.inputs.images import pictures
from invase_service.inputs.images.folders import explain_pictures
from invase_service.inputs.kind import FileJob, InputKind, Limits

# Each set of patches that is tried costs a run of the backbone. Seven patches can be done exactly.
PLAYS = 128


class ImageInput(InputKind):
    in_tables = False
    is_heavy = True
    keys = ["image"]
    chunk_rows = 1
    max_candidates = 3
    cost = 100_000

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], limits: Limits) -> None:
        self.layout = pictures.ImageLayout.model_validate(manifest.input.layout)
        self.example = {"image": pictures.example_picture()}
        self._max_bytes = limits.max_picture_bytes
        self._backbone = Session(files["backbone.onnx"], limits.threads)
        self._selector = Session(files["selector.onnx"])
        self._predictor = Session(files["predictor.onnx"])
        self._baseline = Session(files["baseline.onnx"])

    def encode(self, batch: Batch, warnings: Warnings) -> Encoded:
        layout, values = self.layout, batch.columns[0]
        side = layout.patch_pixels
        patches = np.empty((len(values), layout.grid**2, side, side, 3), dtype=np.uint8)
        boxes = []
        try:
            # Every header is checked before any picture is decoded.
            for row in range(len(values)):
                pictures.open_picture(values[row], layout, self._max_bytes)
            for row in range(len(values)):
                stop_if_abandoned()
                patches[row], found = pictures.cut(
                    pictures.open_picture(values[row], layout), layout
                )
                boxes.append(found)
        except pictures.BadPicture as error:
            raise InvalidInput([Fault(("instances", row, "image"), str(error))]) from None
        return Encoded(
            patches, {"boxes": lambda row, patch: list(boxes[row][patch])}, self._describe
        )

    def look(self, inputs: Inputs, threshold: float) -> tuple[Floats, Floats]:
        features = self._features(inputs[0], np.arange(inputs.shape[1]))
        return self._selector(features), self._baseline(features)

    def full(self, inputs: Inputs) -> Floats:
        return self._baseline(self._features(inputs[0], np.arange(inputs.shape[1])))

    def masked(self, inputs: Inputs, mask: Mask) -> Floats:
        features = self._features(inputs[0], mask[0].nonzero()[0])
        return self._predictor(features, mask.astype(np.float32))

    def effects(self, inputs: Inputs, mask: Mask, masked: Floats, toward: Indices) -> Floats:
        return self.patch_effects(inputs[0], mask[0], toward[0], PLAYS)[None]

    def patch_effects(self, patches: Inputs, mask: Mask, toward: int, plays: int) -> Floats:
        """For one picture. A patch is compared with its being hidden."""
        places = mask.nonzero()[0]

        def value(shown: Coalition) -> float:
            some = np.zeros_like(mask)
            some[places[list(shown)]] = True
            return float(self.masked(patches[None], some[None])[0, toward])

        effects = np.zeros(len(mask))
        effects[places] = shapley_values(value, len(places), plays)
        return effects

    def explain_files(self, job: FileJob, explain: Callable[[Batch], Answers]) -> Iterator[Part]:
        return explain_pictures(job, self.layout, explain)

    def _describe(self, rows: Indices, patches: Indices) -> tuple[None, NDArray[np.object_]]:
        return None, np.array(pictures.patch_sentences(self.layout.grid), dtype=object)[patches]

    def _features(self, patches: Inputs, places: NDArray[np.intp]) -> Floats:
        """[1, 1 + patches, width]. Hidden patches never reach the backbone, and stay zero."""
        features = np.zeros((1, 1 + len(patches), self.layout.width), dtype=np.float32)
        if len(places):
            seen = self._backbone(patches[None, places], places[None].astype(np.int64))
            features[:, [0, *(places + 1)]] = seen
        return features
