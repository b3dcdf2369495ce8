"""The staged method for pictures, where each run of the backbone is the costly part."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from invase_service.bundle.manifest import CurvePoint
from invase_training.core import penalty as penalties
from invase_training.core.kind import Fitted, Network
from invase_training.core.outcomes import Classes
from invase_training.core.progress import track
from invase_training.core.settings import Settings
from invase_training.images.backbone import GRID, Backbone
from invase_training.images.class_folders import Pictures
from invase_training.images.heads import Head, PatchSelector, Standardise

PATCHES = GRID**2
# The counts below are for up to this many pictures, and grow by the square root past it.
USUAL_PICTURES = 2000
# One picture in this many, up to the limit, is kept for choosing on.
HELD_OUT_EVERY, MAX_HELD_OUT = 6, 300
# How many masked pictures each stage runs the backbone on.
PREDICTOR_MASKS, EVALUATOR_MASKS, FEWEST_MASKS = 7000, 2500, 20
BASELINE_STEPS, MASKED_STEPS = 600, 1000
BASELINE_RIDGE = 0.03
# A head on masked pictures takes the one of these that does best on held-out masks of this size.
RIDGES, CHECKED_SIZE = (0.002, 0.02, 0.2), 5
# Most masks are as small as selections are. One in so many is larger, for callers' own masks.
SMALL_SIZES, LARGE_SIZES, LARGE_EVERY = (1, 11), (11, 40), 16
# How far, in patches, a clustered mask strays from a disc.
RAGGEDNESS = 2
# A head sees one whole picture for this many masked ones.
WHOLE_EVERY = 10
# In nats. A picture that tells less than this would make the share that a mask leaves erratic.
LEAST_INFORMATION = 1e-3
# The penalties tried are those that give these mean sizes.
SIZES = (14, 10, 7, 5, 3.5, 2.5, 1.75, 1.25)


class Stages:
    """Making one trains the baseline."""

    def __init__(self, backbone: Backbone, pictures: Pictures, settings: Settings) -> None:
        self.backbone, self.patches, self.settings = backbone, pictures.patches, settings
        count = len(self.patches)
        self.held_out, self.rows = torch.arange(count).tensor_split(
            [min(count // HELD_OUT_EVERY, MAX_HELD_OUT)]
        )
        self.outcome = Classes(pictures.targets.shape[1])
        self.prior = self.outcome.prior(pictures.targets)
        everything = torch.ones(count, PATCHES, dtype=torch.bool)
        self.whole = backbone.features(
            self.patches, torch.arange(count), everything, "Looking at whole pictures"
        )
        self.standardise = Standardise(self.whole)
        self.baseline = Head(self.standardise, self.prior)
        self.baseline.fit(
            self.whole, everything, pictures.targets, BASELINE_RIDGE, self._scaled(BASELINE_STEPS)
        )
        self.full = self.outcome.distribution(self.baseline.outputs(self.whole, everything))
        self.information = self.outcome.divergence(self.full, self.prior)
        self.selector = PatchSelector(
            self.baseline, float(self.information.mean()), settings.max_features
        )
        self.evidence = self._each(self.selector.evidence, torch.arange(count))
        # A head must do well both on telling patches and on arbitrary ones.
        keys = torch.cat([self.evidence[self.held_out], torch.rand(len(self.held_out), PATCHES)])
        rows, masks = (
            self.held_out.repeat(2),
            keys.argsort(1, descending=True).argsort(1) < CHECKED_SIZE,
        )
        self.checks = rows, masks, backbone.features(self.patches, rows, masks)

    def fit(self) -> Fitted:
        """Trains the predictor, then the selector against it."""
        rows, masks = self._random_masks(PREDICTOR_MASKS)
        predictor, features = self._head_on_masks(rows, masks, "Teaching the predictor")
        divergence = self.outcome.divergence(self.full[rows], predictor.outputs(features, masks))
        left = (divergence / self.information[rows].clamp_min(LEAST_INFORMATION)).clamp(0, 1)
        self.selector.fit(self.evidence[rows], masks, left)
        curve = self._set_penalty(predictor)
        base = self.outcome.distribution(self.prior).tolist()
        return Fitted(self._served(predictor), self.selector.penalty, curve, base)

    def evaluator(self) -> Head:
        rows, masks = self._random_masks(EVALUATOR_MASKS)
        return self._head_on_masks(rows, masks, "Teaching the evaluator")[0]

    def _served(self, predictor: Head) -> dict[str, Network]:
        whole = {"features": self.whole[:256].float()}
        mask = (torch.rand(len(whole["features"]), PATCHES) < 0.1).float()
        some = {"patches": self.patches[:4, :5], "places": torch.arange(5).repeat(4, 1)}
        # The evaluator is still to be trained, with the backbone where it is.
        backbone = (
            self.backbone if self.backbone.mean.is_cpu else copy.deepcopy(self.backbone).cpu()
        )
        return {
            "backbone": Network(backbone, some, free_axes=2),
            "selector": Network(self.selector, whole),
            "predictor": Network(Probabilities(predictor), whole | {"mask": mask}),
            "baseline": Network(Probabilities(self.baseline), whole),
        }

    def _scaled(self, usual: int) -> int:
        return int(usual * self.settings.effort * max(1, len(self.patches) / USUAL_PICTURES) ** 0.5)

    def _random_masks(self, usual: int) -> tuple[Tensor, Tensor]:
        """Mostly small, as selections are. Half are clustered around a point, as selections are."""
        rows = self.rows[torch.arange(max(self._scaled(usual), FEWEST_MASKS)) % len(self.rows)]
        sizes = torch.randint(*SMALL_SIZES, (len(rows), 1))
        sizes[::LARGE_EVERY] = torch.randint(*LARGE_SIZES, sizes[::LARGE_EVERY].shape)
        places = torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)) + 0.5
        distances = torch.cdist(GRID * torch.rand(len(rows), 2), places)
        keys = distances * (torch.rand(len(rows), 1) < 0.5) + RAGGEDNESS * torch.rand(
            len(rows), PATCHES
        )
        return rows, keys.argsort(1).argsort(1) < sizes

    def _head_on_masks(self, rows: Tensor, masks: Tensor, title: str) -> tuple[Head, Tensor]:
        features = self.backbone.features(self.patches, rows, masks, title)
        # Whole pictures come free, and keep the head sound for large masks.
        whole = self.rows[: len(rows) // WHOLE_EVERY]
        seen = torch.cat([features, self.whole[whole]])
        shown, rows = (
            torch.cat([masks, masks.new_ones(len(whole), PATCHES)]),
            torch.cat([rows, whole]),
        )
        heads = [
            Head(self.standardise, self.prior).fit(
                seen, shown, self.full[rows], ridge, self._scaled(MASKED_STEPS)
            )
            for ridge in RIDGES
        ]
        return min(heads, key=self._held_out_loss), features

    def _held_out_loss(self, head: Head) -> float:
        rows, masks, features = self.checks
        return float(
            self.outcome.cross_entropy(self.full[rows], head.outputs(features, masks)).mean()
        )

    @torch.no_grad()
    def _each(self, function: Any, rows: Tensor) -> Tensor:
        return torch.cat([function(self.whole[part]) for part in rows.split(256)])

    def _set_penalty(self, predictor: Head) -> list[CurvePoint]:
        rows, selector = self.held_out, self.selector
        gains = self._each(selector.gains, rows)
        ranked = gains.flatten().sort(descending=True).values.clamp_min(1e-12)
        prices = sorted({float(ranked[int(size * len(rows))]) for size in SIZES})
        curve = []
        for price in track(
            [self.settings.penalty] if self.settings.penalty else prices, "Choosing the penalty"
        ):
            masks = gains > price
            output = predictor.outputs(self.backbone.features(self.patches, rows, masks), masks)
            divergences = self.outcome.divergence(self.full[rows], output)
            curve.append(penalties.curve_point(price, masks, divergences))
        unit = penalties.information_unit(selector.information, len(self.patches))
        selector.penalty = penalties.best_value(curve, unit).penalty
        return curve


class Probabilities(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        scores: Tensor = self.head(features, mask)
        return scores.softmax(1)
