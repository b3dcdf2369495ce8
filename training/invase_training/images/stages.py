"""The staged method for pictures, where each run of the backbone is the costly part."""

import torch

from invase_service.bundle.manifest import Target
from invase_service.inputs.images.sizing import shortfall
from invase_training.core.kind import Network
from invase_training.core.outcomes import Classes
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.images.backbone import GRID, PATCHES
from invase_training.images.class_folders import Pictures
from invase_training.images.heads import SMALL_VIEW, Head, fit_head
from invase_training.images.pricing import Pricing, choose_penalty
from invase_training.images.selector import PatchSelector
from invase_training.images.views import Viewer, Views

# The counts below are for this many pictures. They grow by the square root past it.
USUAL_PICTURES = 2000
# How many masked pictures each stage runs the backbone on.
PREDICTOR_MASKS, EVALUATOR_MASKS, FEWEST_MASKS = 5000, 2500, 20
# More masks of one picture than this teach a head little that is new.
MASKS_A_PICTURE = 24
BASELINE_STEPS, MASKED_STEPS, SELECTOR_STEPS = 300, 600, 300
# Most masks are as small as selections are. One in so many is larger, for callers' own masks.
SMALL_SIZES, LARGE_SIZES, LARGE_EVERY = (1, 11), (11, 40), 24
# The share of masks that are clustered around a point, and how far, in patches, from a disc.
CLUSTERED, RAGGEDNESS = 2 / 3, 2
# In nats. A picture that tells less than this would make the share that a mask tells erratic.
LEAST_INFORMATION = 1e-3
# In nats. The scale of penalties is never less, so a model that knows nothing selects little.
LEAST_UNIT = 0.1
# How many pictures the penalty is chosen on.
PRICED_PICTURES = 150


class Stages:
    """Making one trains the baseline, the predictor and the selector."""

    def __init__(self, viewer: Viewer, pictures: Pictures, settings: Settings) -> None:
        self.viewer, self.patches, self.settings = viewer, pictures.patches, settings
        count = len(self.patches)
        self.outcome = Classes(pictures.targets.shape[1])
        self.prior = self.outcome.prior(pictures.targets)

        everything = torch.ones(count, PATCHES, dtype=torch.bool)
        self.whole = viewer.view(
            self.patches, torch.arange(count), everything, "Looking at whole pictures"
        )
        self.baseline = fit_head(
            self.whole, pictures.targets, self.prior, self._scaled(BASELINE_STEPS)
        )
        self.full = self.outcome.distribution(self.baseline.outputs(self.whole))
        self.information = self.outcome.divergence(self.full, self.prior)

        trials = self._random_views(PREDICTOR_MASKS, "Teaching the predictor")
        self.predictor = fit_head(trials, self.full, self.prior, self._scaled(MASKED_STEPS))
        self.selector = self._fit_selector(trials)

    def evaluator(self) -> Head:
        views = self._random_views(EVALUATOR_MASKS, "Teaching the evaluator")
        return fit_head(views, self.full, self.prior, self._scaled(MASKED_STEPS))

    def price(self, target: Target) -> Pricing:
        """Each picture is judged by the members of the heads that were kept from it."""
        say("Choosing the penalty")
        features = self.whole.features[:PRICED_PICTURES].float()
        ranks = self.selector(features).detach().argsort(1, descending=True).argsort(1)
        full = self.baseline.unbiased_outputs(self.whole)[:PRICED_PICTURES].softmax(1)

        def trial(picture: int, size: int) -> tuple[float, float]:
            one = torch.tensor([picture])
            view = self.viewer.view(self.patches, one, ranks[one] < size)
            output = self.predictor.unbiased_outputs(view)
            lost = shortfall(target, full[one].numpy(), output.softmax(1).numpy())
            return float(self.outcome.divergence(full[one], output)), float(lost[0])

        information = self.outcome.divergence(full, self.prior)
        unit = max(float(information.mean()), LEAST_UNIT)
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
        """On what the trials told members of the predictor that had never seen their pictures."""
        pictures = trials.pictures
        left = self.outcome.divergence(self.full[pictures], self.predictor.unbiased_outputs(trials))
        told = (1 - left / self.information[pictures].clamp_min(LEAST_INFORMATION)).clamp(0, 1)
        small = trials.masks.sum(1) <= SMALL_VIEW
        selector, steps = PatchSelector(self.whole), self._scaled(SELECTOR_STEPS)
        selector.fit(self.whole, pictures[small], trials.masks[small], told[small], steps)
        return selector

    def _scaled(self, usual: int) -> int:
        return int(usual * self.settings.effort * max(1, len(self.patches) / USUAL_PICTURES) ** 0.5)

    def _random_views(self, usual: int, title: str) -> Views:
        """The masks never depend on the pictures, so a head can read nothing from their shape."""
        count = self._scaled(min(usual, MASKS_A_PICTURE * len(self.patches)))
        pictures = torch.arange(max(count, FEWEST_MASKS)) % len(self.patches)
        sizes = torch.randint(*SMALL_SIZES, (len(pictures), 1))
        large = torch.randperm(len(pictures))[::LARGE_EVERY]
        sizes[large] = torch.randint(*LARGE_SIZES, (len(large), 1))
        places = torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)) + 0.5
        distances = torch.cdist(GRID * torch.rand(len(pictures), 2), places)
        is_clustered = torch.rand(len(pictures), 1) < CLUSTERED
        keys = distances * is_clustered + RAGGEDNESS * torch.rand(len(pictures), PATCHES)
        return self.viewer.view(self.patches, pictures, keys.argsort(1).argsort(1) < sizes, title)
