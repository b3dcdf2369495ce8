"""Training on a folder of pictures."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from invase_service.bundle.manifest import Feature, Input, Target
from invase_service.core.networks import Floats, Indices, Inputs, Mask, Networks
from invase_service.errors import InvaseError
from invase_service.inputs.images.image_input import ImageInput
from invase_service.inputs.images.pictures import patch_names
from invase_training.core.decision import with_decision
from invase_training.core.kind import (
    Description,
    Evaluator,
    Fitted,
    HeldOut,
    Terms,
    TrainingKind,
)
from invase_training.core.outcomes import Classes
from invase_training.core.progress import say
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.images.backbone import GRID, Backbone
from invase_training.images.class_folders import list_folder, read_pictures
from invase_training.images.stages import Stages

# Enough to play out ten patches exactly.
EXACT_PLAYS = 1024


class ImageTraining(TrainingKind):
    exact_rows = 6
    can_give_away = False
    sees_everything = True

    def __init__(self, request: Request, settings: Settings) -> None:
        _check(request, settings)
        device = "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"
        listing = list_folder(Path(request.data))
        target = Target(name="folder", task="classification", classes=list(listing.classes))
        target = with_decision(target, request)
        self._settings, self._backbone = settings, Backbone(request.backbone).to(device)
        layout = self._backbone.layout
        self._pictures, audited = read_pictures(listing, layout, settings.seed)
        count = len(self._pictures.patches)
        say(f"{count:,} pictures of {len(listing.classes)} classes, on {device}")

        self.outcome = Classes(len(listing.classes))
        self.prior = self.outcome.prior(self._pictures.targets)
        self.held_out = HeldOut(audited.patches.numpy(), audited.targets, _centrality())
        self.description = Description(
            Input(kind="image", layout=layout.model_dump()),
            [Feature(name=name, kind="patch") for name in patch_names(GRID)],
            {},
            target,
            count,
        )
        self.terms = Terms(
            instance="picture",
            features="patches",
            fixed_selection="As many central patches",
            stability="A selector of patches must look at the whole picture, so a low share is "
            "normal here. The table below is the test that matters.",
            reading=f"Each was turned upright and cut into {GRID} × {GRID} patches, with nothing "
            f"cropped away. The backbone is {layout.backbone}.",
            grid=GRID,
        )

    def fit(self) -> Fitted:
        self._stages = Stages(self._backbone, self._pictures, self._settings)
        return self._stages.fit()

    def fit_evaluator(self) -> Evaluator:
        head = self._stages.evaluator()

        def evaluate(patches: Tensor, mask: Tensor) -> Tensor:
            rows = torch.arange(len(mask))
            return head.outputs(self._backbone.features(patches, rows, mask), mask)

        return evaluate

    def exact_effects(
        self, served: Networks, inputs: Inputs, mask: Mask, toward: Indices
    ) -> Floats:
        assert isinstance(served, ImageInput)
        pictures = zip(inputs, mask, toward, strict=True)
        return np.stack([served.patch_effects(*picture, EXACT_PLAYS) for picture in pictures])


def _check(request: Request, settings: Settings) -> None:
    names = request.target, request.predictions, request.drop, request.categorical, request.numeric
    if (
        any(names)
        or request.model
        or request.model_inputs
        or request.wording
        or request.task == "regression"
    ):
        raise InvaseError(
            f"{request.data} is a folder of pictures, whose sub-folders name the classes. "
            "Leave out the options that are for tables."
        )
    if any(given is not None for given in (request.time, request.group, request.weight)):
        raise InvaseError("--time, --group and --weight name columns, and pictures have none.")
    if request.test is not None:
        raise InvaseError(
            "--test is for tables. To choose the audit's pictures, put the classes' folders under "
            "two folders named train and test."
        )
    if settings.method != "staged":
        raise InvaseError("Pictures are trained with --method staged only.")
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InvaseError("--device cuda: torch finds no GPU. Use --device cpu.")


def _centrality() -> Tensor:
    offsets = (torch.arange(GRID) - (GRID - 1) / 2).square()
    return -(offsets[:, None] + offsets).flatten()
