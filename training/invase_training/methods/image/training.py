"""Training on a folder of images."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Feature, Input, Label, Target
from invase_service.engine.networks import Networks
from invase_service.errors import InvaseError, quote
from invase_service.modalities.image.modality import ImageModality
from invase_service.modalities.image.preprocessing import patch_names
from invase_training.core.cutoff import with_decision
from invase_training.core.modality import (
    Description,
    Evaluator,
    Fitted,
    HeldOut,
    ReportNouns,
    TrainingModality,
)
from invase_training.core.progress import say
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.image.backbone import GRID, Backbone
from invase_training.methods.image.class_folders import list_folder, read_images
from invase_training.methods.image.stages import ImageStages
from invase_training.methods.image.views import FeatureExtractor
from invase_training.nn.outcomes import Classes

# The backbone work that serving may spend on effects. It makes those of six patches exact.
EFFECT_WORK = 256
# Enough for exact Shapley values of nine patches.
EXACT_EVALUATIONS = 512
# How many images the backbone's export is checked on.
CHECKED_IMAGES = 4


class ImageTraining(TrainingModality):
    exact_rows = 6
    checks_target_leakage = False
    sees_everything = True

    def __init__(self, request: Request, settings: Settings) -> None:
        _check(request, settings)
        device = "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"
        listing = list_folder(Path(request.data))
        target = Target(name="folder", task="classification", classes=list(listing.classes))
        target = with_decision(target, request)
        self._settings, backbone = settings, Backbone(request.backbone)
        layout = backbone.layout
        self._images, audited = read_images(listing, layout, settings.seed)
        count = len(self._images.patches)
        say(f"{count:,} images of {len(listing.classes)} classes, on {device}")
        self._extractor = FeatureExtractor(backbone, self._images.patches[:CHECKED_IMAGES], device)

        self.outcome = Classes(len(listing.classes))
        self.prior = self.outcome.prior(self._images.targets)
        self.held_out = HeldOut(audited.patches.numpy(), audited.targets, _centrality())
        record, files = backbone.source.attribution()
        self.description = Description(
            Input(kind="image", layout=layout.model_dump()),
            [Feature(name=name, kind="patch") for name in patch_names(GRID)],
            {},
            target,
            count,
            files | {"backbone.onnx": self._extractor.file},
            pretrained=record,
        )
        self.terms = ReportNouns(
            instance="image",
            features="patches",
            fixed_selection="As many central patches",
            stability="A selector of patches must look at the whole image, so a low share is "
            "normal here. The table below is the test that matters.",
            reading=f"Each was turned upright and cut into {GRID} × {GRID} patches, with nothing "
            f"cropped away. The backbone is {layout.backbone}.",
            grid=GRID,
        )

    def fit(self) -> Fitted:
        description, settings = self.description, self._settings
        self._stages = stages = ImageStages(self._extractor, self._images, settings)
        choice = stages.tune_penalty(description.target)
        layout = description.input.layout | {"sizes": choice.sizes, "effect_work": EFFECT_WORK}
        description.input = Input(kind="image", layout=layout)
        self.known_by_absence = choice.by_absence
        description.findings += [_absence(description.target.classes[i]) for i in choice.by_absence]
        if settings.penalty is None and settings.max_features is None:
            self.fidelity_advice = (
                "No few patches are enough for these images. Ask for reasons or until_agreed, "
                "which add patches until the two predictions agree."
            )
        base = self.outcome.distribution(self.prior).tolist()
        return Fitted(stages.networks(), choice.penalty, choice.curve, base)

    def fit_evaluator(self) -> Evaluator:
        head = self._stages.evaluator()

        def evaluate(patches: Tensor, mask: Tensor) -> Tensor:
            rows = torch.arange(len(mask))
            return head.outputs(self._extractor.view(patches, rows, mask))

        return evaluate

    def exact_effects(
        self, served: Networks, inputs: Inputs, mask: Mask, toward: Indices
    ) -> Floats:
        assert isinstance(served, ImageModality)
        images = zip(inputs, mask, toward, strict=True)
        return np.stack([served.patch_effects(*image, EXACT_EVALUATIONS) for image in images])


def _check(request: Request, settings: Settings) -> None:
    names = request.target, request.predictions, request.drop, request.categorical, request.numeric
    if (
        any(names)
        or request.model
        or request.model_inputs
        or request.wording
        or request.text
        or request.task == "regression"
    ):
        raise InvaseError(
            f"{request.data} is a folder of images, whose sub-folders name the classes. "
            "Leave out the options that are for tables."
        )
    if any(given is not None for given in (request.time, request.group, request.weight)):
        raise InvaseError("--time, --group and --weight name columns, and images have none.")
    if request.test is not None:
        raise InvaseError(
            "--test is for tables. To choose the audit's images, put the classes' folders under "
            "two folders named train and test."
        )
    if settings.method != "staged":
        raise InvaseError("Images are trained with --method staged only.")
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InvaseError("--device cuda: torch finds no GPU. Use --device cpu.")


def _absence(label: Label) -> Finding:
    return Finding(
        code="known_by_absence",
        message=f"A few patches cannot show that an image is {quote(label)}, though they can for "
        "the other classes. The model probably knows it by what is absent. Its selections are the "
        "places where the model would expect to find something, and they give a low probability.",
    )


def _centrality() -> Tensor:
    offsets = (torch.arange(GRID) - (GRID - 1) / 2).square()
    return -(offsets[:, None] + offsets).flatten()
