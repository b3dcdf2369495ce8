"""One training run on pictures. It is the staged method, with the backbone as the costly part."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from invase_service.bundle.manifest import CurvePoint, Feature, Manifest, Target, TrainedWith
from invase_service.core.networks import Mask
from invase_service.errors import InvaseError
from invase_service.inputs.images.pictures import patch_names
from invase_training.audit.measure import Trial
from invase_training.bundle.export import export
from invase_training.core import penalty as penalties
from invase_training.core.outcomes import Classes
from invase_training.core.progress import say, track
from invase_training.core.settings import Settings
from invase_training.images.backbone import GRID, Backbone
from invase_training.images.dataset import Pictures, list_folder, read_pictures
from invase_training.images.heads import Head, PatchSelector, Standardise
from invase_training.pipeline import finish

PATCHES = GRID**2
# How many masked pictures each stage runs the backbone on.
PREDICTOR_MASKS, EVALUATOR_MASKS = 7000, 2500
BASELINE_RIDGE = 0.03
# A head on masked pictures takes the one of these that does best on held-out ones.
RIDGES = (0.002, 0.02, 0.2)
# The penalties tried are those that give these mean sizes.
SIZES = (14, 10, 7, 5, 3.5, 2.5, 1.75, 1.25)


def train_images(folder: Path, backbone_name: str, settings: Settings, out: Path) -> Path:
    if settings.method != "staged":
        raise InvaseError("Pictures are trained with --method staged only.")
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InvaseError("--device cuda: torch finds no GPU. Use --device cpu.")
    device = "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"
    listing = list_folder(folder)
    backbone = Backbone(backbone_name).to(device)
    fitted, audited = read_pictures(listing, backbone.layout, settings.seed)
    say(f"{len(fitted.patches):,} pictures of {len(listing.classes)} classes, on {device}")

    stages = Stages(backbone, fitted, settings)
    predictor, curve = stages.fit()
    trial = stages.trial(audited)
    say("Exporting to ONNX")
    manifest = Manifest(
        features=[Feature(name=name, kind="patch") for name in patch_names(GRID)],
        image=backbone.layout,
        target=Target(name="folder", task="classification", classes=list(listing.classes)),
        curve=curve,
        settings=TrainedWith(
            method="staged",
            penalty=stages.selector.penalty,
            max_features=settings.max_features,
            seed=settings.seed,
            rows=len(fitted.patches),
        ),
    )
    files = stages.export(predictor)
    del stages, fitted
    return finish(out, manifest, files, trial)


class Stages:
    """Making one trains the baseline. The first sixth of the pictures are only for choosing on."""

    def __init__(self, backbone: Backbone, pictures: Pictures, settings: Settings) -> None:
        self.backbone, self.patches, self.settings = backbone, pictures.patches, settings
        count = len(self.patches)
        self.held_out, self.rows = torch.arange(count).tensor_split([min(count // 6, 300)])
        self.outcome = Classes(pictures.targets.shape[1])
        self.prior = self.outcome.prior(pictures.targets)
        everything = torch.ones(count, PATCHES, dtype=torch.bool)
        self.whole = backbone.features(
            self.patches, torch.arange(count), everything, "Looking at whole pictures"
        )
        self.standardise = Standardise(self.whole)
        self.baseline = Head(self.standardise, self.prior)
        self.baseline.fit(
            self.whole, everything, pictures.targets, BASELINE_RIDGE, self._scaled(600)
        )
        self.full = self.outcome.distribution(self.baseline.outputs(self.whole, everything))
        self.information = self.outcome.divergence(self.full, self.prior)
        self.selector = PatchSelector(
            self.baseline, float(self.information.mean()), settings.max_features
        )
        self.evidence = self._each(self.selector.evidence, torch.arange(count))
        # A head must do well both on telling patches and on arbitrary ones.
        keys = torch.cat([self.evidence[self.held_out], torch.rand(len(self.held_out), PATCHES)])
        rows, masks = self.held_out.repeat(2), keys.argsort(1, descending=True).argsort(1) < 5
        self.checks = rows, masks, backbone.features(self.patches, rows, masks)

    def fit(self) -> tuple[Head, list[CurvePoint]]:
        """Trains the predictor, which it returns, then the selector against it."""
        rows, masks = self._random_masks(PREDICTOR_MASKS)
        predictor, features = self._head_on_masks(rows, masks, "Teaching the predictor")
        divergence = self.outcome.divergence(self.full[rows], predictor.outputs(features, masks))
        left = (divergence / self.information[rows].clamp_min(1e-3)).clamp(0, 1)
        self.selector.fit(self.evidence[rows], masks, left)
        return predictor, self._set_penalty(predictor)

    def trial(self, audited: Pictures) -> Trial:
        """Trains the evaluator, on masks of its own."""
        evaluator, _ = self._head_on_masks(
            *self._random_masks(EVALUATOR_MASKS), "Teaching the audit's evaluator"
        )
        backbone, patches = self.backbone, audited.patches

        def evaluate(mask: Tensor) -> Tensor:
            return evaluator.outputs(
                backbone.features(patches, torch.arange(len(mask)), mask), mask
            )

        def redraw(mask: Mask) -> NDArray[Any]:
            # Each costs a whole run of the backbone, so a hundred must do.
            some = patches[:100].numpy()
            return np.where(mask[:100, :, None, None, None], some, np.roll(some, 1, 0))

        offsets = (torch.arange(GRID) - (GRID - 1) / 2).square()
        centrality = -(offsets[:, None] + offsets).flatten()
        return Trial(
            patches.numpy(), audited.targets, self.outcome, self.prior, evaluate, redraw, centrality
        )

    def export(self, predictor: Head) -> dict[str, bytes]:
        whole = {"features": self.whole[:256].float()}
        mask = (torch.rand(len(whole["features"]), PATCHES) < 0.1).float()
        some = {"patches": self.patches[:4, :5], "places": torch.arange(5).repeat(4, 1)}
        return {
            "backbone.onnx": export("backbone", self.backbone.cpu(), some, free_axes=2),
            "selector.onnx": export("selector", self.selector, whole),
            "predictor.onnx": export("predictor", Probabilities(predictor), whole | {"mask": mask}),
            "baseline.onnx": export("baseline", Probabilities(self.baseline), whole),
        }

    def _scaled(self, usual: int) -> int:
        return int(usual * self.settings.effort * max(1, len(self.patches) / 2000) ** 0.5)

    def _random_masks(self, usual: int) -> tuple[Tensor, Tensor]:
        """Mostly small, as selections are. Half are clustered around a point, as selections are."""
        rows = self.rows[torch.arange(max(self._scaled(usual), 20)) % len(self.rows)]
        sizes = torch.randint(1, 11, (len(rows), 1))
        sizes[::16] = torch.randint(11, 40, sizes[::16].shape)
        places = torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)) + 0.5
        distances = torch.cdist(GRID * torch.rand(len(rows), 2), places)
        keys = distances * (torch.rand(len(rows), 1) < 0.5) + 2 * torch.rand(len(rows), PATCHES)
        return rows, keys.argsort(1).argsort(1) < sizes

    def _head_on_masks(self, rows: Tensor, masks: Tensor, title: str) -> tuple[Head, Tensor]:
        features = self.backbone.features(self.patches, rows, masks, title)
        # Whole pictures come free, and keep the head sound for large masks.
        whole = self.rows[: len(rows) // 10]
        seen = torch.cat([features, self.whole[whole]])
        shown, rows = (
            torch.cat([masks, masks.new_ones(len(whole), PATCHES)]),
            torch.cat([rows, whole]),
        )
        heads = [
            Head(self.standardise, self.prior).fit(
                seen, shown, self.full[rows], ridge, self._scaled(1000)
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
            divergence = float(self.outcome.divergence(self.full[rows], output).mean())
            size = float(masks.sum(1).float().mean())
            curve.append(
                CurvePoint(penalty=price, features_per_row=size, divergence=max(divergence, 0))
            )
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
