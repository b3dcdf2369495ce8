"""The staged method for images, where each run of the backbone is the costly part."""

import torch

from invase_service.bundle.manifest import Target
from invase_service.modalities.image.sizing import fidelity_loss
from invase_training.core.modality import Network
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.methods.image.backbone import GRID, PATCHES
from invase_training.methods.image.class_folders import LabelledImages
from invase_training.methods.image.heads import SMALL_VIEW, Head, fit_head
from invase_training.methods.image.penalty import PenaltyChoice, choose_penalty
from invase_training.methods.image.selector import PatchSelector
from invase_training.methods.image.views import FeatureExtractor, Views
from invase_training.nn.outcomes import Classes

# The counts below are for this many images. They grow by the square root past it.
USUAL_IMAGES = 2000
# How many masked images each stage runs the backbone on.
PREDICTOR_MASKS, EVALUATOR_MASKS, MIN_MASKS = 5000, 2500, 20
# More masks of one image than this add little.
MASKS_PER_IMAGE = 24
BASELINE_STEPS, MASKED_STEPS, SELECTOR_STEPS = 300, 600, 300
# Most masks are as small as selections. One in LARGE_EVERY is larger, for masks that users supply.
SMALL_SIZES, LARGE_SIZES, LARGE_EVERY = (1, 11), (11, 40), 24
# The fraction of masks that cluster around a point, and the noise on their radius, in patches.
CLUSTERED, RADIUS_NOISE = 2 / 3, 2
# In nats. A floor on an image's information, which keeps the recovered fraction stable.
MIN_INFORMATION = 1e-3
# In nats. A floor on the scale of penalties, so that an uninformative model selects little.
MIN_UNIT = 0.1
# How many images the penalty is chosen on.
PENALTY_IMAGES = 150


class ImageStages:
    """Trains the baseline, the predictor and the selector on construction."""

    def __init__(
        self, extractor: FeatureExtractor, images: LabelledImages, settings: Settings
    ) -> None:
        self.extractor, self.patches, self.settings = extractor, images.patches, settings
        count = len(self.patches)
        self.outcome = Classes(images.targets.shape[1])
        self.prior = self.outcome.prior(images.targets)

        everything = torch.ones(count, PATCHES, dtype=torch.bool)
        self.whole = extractor.view(
            self.patches, torch.arange(count), everything, "Encoding whole images"
        )
        self.baseline = fit_head(
            self.whole, images.targets, self.prior, self._scaled(BASELINE_STEPS)
        )
        self.full = self.outcome.distribution(self.baseline.outputs(self.whole))
        self.information = self.outcome.divergence(self.full, self.prior)

        trials = self._random_views(PREDICTOR_MASKS, "Training the predictor")
        self.predictor = fit_head(trials, self.full, self.prior, self._scaled(MASKED_STEPS))
        self.selector = self._fit_selector(trials)

    def evaluator(self) -> Head:
        views = self._random_views(EVALUATOR_MASKS, "Training the evaluator")
        return fit_head(views, self.full, self.prior, self._scaled(MASKED_STEPS))

    def tune_penalty(self, target: Target) -> PenaltyChoice:
        """Chooses the penalty from out-of-fold predictions."""
        say("Choosing the penalty")
        features = self.whole.features[:PENALTY_IMAGES].float()
        ranks = self.selector(features).detach().argsort(1, descending=True).argsort(1)
        full = self.baseline.out_of_fold_outputs(self.whole)[:PENALTY_IMAGES].softmax(1)

        def trial(image: int, size: int) -> tuple[float, float]:
            one = torch.tensor([image])
            view = self.extractor.view(self.patches, one, ranks[one] < size)
            output = self.predictor.out_of_fold_outputs(view)
            lost = fidelity_loss(target, full[one].numpy(), output.softmax(1).numpy())
            return float(self.outcome.divergence(full[one], output)), float(lost[0])

        information = self.outcome.divergence(full, self.prior)
        unit = max(float(information.mean()), MIN_UNIT)
        penalty, budget = self.settings.penalty, self.settings.max_features
        return choose_penalty(trial, information, full.argmax(1), unit, penalty, budget)

    def networks(self) -> dict[str, Network]:
        whole = {"features": self.whole.features[:64].float()}
        mask = (torch.rand(len(whole["features"]), PATCHES) < 0.1).float()
        return {
            "selector": Network(self.selector, whole),
            "predictor": Network(self.predictor, whole | {"mask": mask}),
            "baseline": Network(self.baseline, whole),
        }

    def _fit_selector(self, trials: Views) -> PatchSelector:
        """Fits on the predictor's out-of-fold results for the randomly masked views."""
        images = trials.images
        remaining = self.outcome.divergence(
            self.full[images], self.predictor.out_of_fold_outputs(trials)
        )
        recovered = (1 - remaining / self.information[images].clamp_min(MIN_INFORMATION)).clamp(
            0, 1
        )
        small = trials.masks.sum(1) <= SMALL_VIEW
        selector, steps = PatchSelector(self.whole), self._scaled(SELECTOR_STEPS)
        selector.fit(self.whole, images[small], trials.masks[small], recovered[small], steps)
        return selector

    def _scaled(self, usual: int) -> int:
        return int(usual * self.settings.effort * max(1, len(self.patches) / USUAL_IMAGES) ** 0.5)

    def _random_views(self, usual: int, title: str) -> Views:
        """The masks are independent of the images, so their shape cannot leak the label."""
        count = self._scaled(min(usual, MASKS_PER_IMAGE * len(self.patches)))
        images = torch.arange(max(count, MIN_MASKS)) % len(self.patches)
        sizes = torch.randint(*SMALL_SIZES, (len(images), 1))
        large = torch.randperm(len(images))[::LARGE_EVERY]
        sizes[large] = torch.randint(*LARGE_SIZES, (len(large), 1))
        centres = torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)) + 0.5
        distances = torch.cdist(GRID * torch.rand(len(images), 2), centres)
        is_clustered = torch.rand(len(images), 1) < CLUSTERED
        keys = distances * is_clustered + RADIUS_NOISE * torch.rand(len(images), PATCHES)
        return self.extractor.view(self.patches, images, keys.argsort(1).argsort(1) < sizes, title)
