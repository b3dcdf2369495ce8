"""An image model's networks: three small heads on one shared vision transformer."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Manifest
from invase_service.data.batch import Batch
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.networks import Encoded
from invase_service.engine.predictions import decide
from invase_service.engine.shapley import Coalition, bounded_shapley_values, shapley_values
from invase_service.engine.streaming import Part
from invase_service.engine.until_agreed import Search
from invase_service.engine.warnings import Warnings
from invase_service.errors import ErrorDetail, InvalidInput
from invase_service.modalities.image import preprocessing, sizing
from invase_service.modalities.image.folders import explain_images
from invase_service.modalities.image.until_agreed import follow_ranking
from invase_service.modalities.modality import FileJob, Limits, Modality
from invase_service.runtime.cancellation import checkpoint
from invase_service.runtime.session import Session

# Coalitions evaluated where a bundle has no `effect_work`. Exact for up to seven patches.
MAX_EVALUATIONS = 128
# Selection, contributions and reasons evaluate some of the same masks, so predictions are cached.
CACHED_PREDICTIONS = 32


class ImageModality(Modality):
    in_tables = False
    is_heavy = True
    keys = ["image"]
    chunk_rows = 1
    cost = 100_000

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], limits: Limits) -> None:
        self.layout = preprocessing.ImageLayout.model_validate(manifest.input.layout)
        self.names = manifest.feature_names
        self.example = {"image": preprocessing.example_image()}
        self._max_bytes = limits.max_picture_bytes
        self._backbone = Session(files["backbone.onnx"], limits.threads)
        self._selector = Session(files["selector.onnx"])
        self._baseline = Session(files["baseline.onnx"])
        self._target, self._penalty = manifest.target, manifest.settings.penalty
        predict = partial(_predict, self.layout, self._backbone, Session(files["predictor.onnx"]))
        self._predict = lru_cache(CACHED_PREDICTIONS)(predict)

    def encode(self, batch: Batch, warnings: Warnings) -> Encoded:
        layout, values = self.layout, batch.columns[0]
        side = layout.patch_pixels
        patches = np.empty((len(values), layout.grid**2, side, side, 3), dtype=np.uint8)
        boxes = []
        try:
            # Every header is checked before any image is decoded.
            for row in range(len(values)):
                preprocessing.open_image(values[row], layout, self._max_bytes)
            for row in range(len(values)):
                checkpoint()
                warn = partial(warnings.add, [row], "inferred_scale", feature="image")
                patches[row], found = preprocessing.cut(
                    preprocessing.open_image(values[row], layout), layout, warn
                )
                boxes.append(found)
        except preprocessing.BadImage as error:
            raise InvalidInput([ErrorDetail(("instances", row, "image"), str(error))]) from None
        return Encoded(
            patches, {"boxes": lambda row, patch: list(boxes[row][patch])}, self._describe
        )

    def select(self, inputs: Inputs, threshold: float, budget: int) -> tuple[Floats, Floats]:
        features = self._full_features(inputs[0])
        scores, full = self._selector(features), self._baseline(features)
        if not self.layout.sizes:
            return scores, full

        def loss_at(size: int) -> float:
            masked = self.masked(inputs, sizing.top(scores[0], size)[None])
            return float(sizing.fidelity_loss(self._target, full, masked)[0])

        size = sizing.best_size(self.layout.sizes, self._penalty, loss_at)
        return sizing.probabilities(scores[0], size)[None], full

    def extend(self, search: Search) -> None:
        follow_ranking(search, self.layout.sizes if self.layout.effect_work else ())

    def full(self, inputs: Inputs) -> Floats:
        return self._baseline(self._full_features(inputs[0]))

    def masked(self, inputs: Inputs, mask: Mask) -> Floats:
        return self._predict(inputs[0, mask[0]].tobytes(), mask[0].tobytes())

    def effects(self, inputs: Inputs, mask: Mask, masked: Floats, toward: Indices) -> Floats:
        if not self.layout.effect_work:
            return self.patch_effects(inputs[0], mask[0], toward[0], MAX_EVALUATIONS)[None]
        value, effects = self.game(inputs[0], mask[0], toward[0]), np.zeros(mask.shape)
        total = masked[0, toward[0]] - value(frozenset())
        effects[mask] = bounded_shapley_values(
            value, int(mask.sum()), total, self.layout.effect_work
        )
        return effects

    def patch_effects(self, patches: Inputs, mask: Mask, toward: int, evaluations: int) -> Floats:
        """Shapley values of one image's selected patches, however much work they take."""
        effects = np.zeros(len(mask))
        effects[mask] = shapley_values(
            self.game(patches, mask, toward), int(mask.sum()), evaluations
        )
        return effects

    def game(self, patches: Inputs, mask: Mask, toward: int) -> Callable[[Coalition], float]:
        """The probability of a class from some of the selected patches, with the others hidden."""
        indices = mask.nonzero()[0]

        def value(shown: Coalition) -> float:
            coalition_mask = np.zeros_like(mask)
            coalition_mask[indices[list(shown)]] = True
            return float(self.masked(patches[None], coalition_mask[None])[0, toward])

        return value

    def explain_files(
        self, job: FileJob, explain: Callable[[Batch], ExplanationBatch]
    ) -> Iterator[Part]:
        return explain_images(job, explain, self._overlay_effects)

    def _overlay_effects(self, path: Path, explanations: ExplanationBatch) -> Floats:
        """The effects of one image's patches, computed here if reasons were not requested."""
        if explanations.reasons:
            effects: Floats = explanations.reasons.effects[0]
            return effects
        patches, _ = preprocessing.cut(preprocessing.open_image(path, self.layout), self.layout)
        toward = decide(self._target, explanations.full)
        return self.effects(
            patches[None], explanations.selected, explanations.masked, toward
        ).ravel()

    def _describe(self, rows: Indices, patches: Indices) -> tuple[None, NDArray[np.object_]]:
        return None, np.array(preprocessing.patch_sentences(self.layout.grid), dtype=object)[
            patches
        ]

    def _full_features(self, patches: Inputs) -> Floats:
        return self._backbone(patches[None], np.arange(len(patches), dtype=np.int64)[None])


def _predict(
    layout: preprocessing.ImageLayout,
    backbone: Session,
    predictor: Session,
    shown: bytes,
    mask: bytes,
) -> Floats:
    """Takes bytes so that it can be cached. Hidden patches never reach the backbone."""
    is_shown, side = np.frombuffer(mask, np.bool_), layout.patch_pixels
    features = np.zeros((1, 1 + len(is_shown), layout.width), dtype=np.float32)
    if len(indices := is_shown.nonzero()[0]):
        patches = np.frombuffer(shown, np.uint8).reshape(1, -1, side, side, 3)
        features[:, [0, *(indices + 1)]] = backbone(patches, indices[None].astype(np.int64))
    return predictor(features, is_shown[None].astype(np.float32))
