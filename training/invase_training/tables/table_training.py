"""One training run on a prepared table: fit, export, audit and publish."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from invase_service.bundle.manifest import Manifest, TrainedWith
from invase_service.core.networks import Mask
from invase_training.audit.measure import Trial
from invase_training.bundle.export import export
from invase_training.core.descent import random_masks
from invase_training.core.outcomes import Outcome
from invase_training.core.progress import say
from invase_training.core.settings import Settings
from invase_training.pipeline import finish
from invase_training.tables.layers.gated import ColumnNetwork
from invase_training.tables.methods.imitation import blended_rows, imitate, random_hiding, student
from invase_training.tables.methods.paper import train_joint, train_l2x
from invase_training.tables.methods.staged import train_staged
from invase_training.tables.methods.trained import Trained
from invase_training.tables.problem import Problem
from invase_training.tables.reading.dataset import Dataset

METHODS = {"staged": train_staged, "joint": train_joint, "l2x": train_l2x}


def train_table(dataset: Dataset, settings: Settings, out: Path) -> Path:
    problem = dataset.problem
    trained = METHODS[settings.method](problem, settings)
    say("Exporting to ONNX")
    files = export_networks(trained, problem)
    manifest = Manifest(
        features=dataset.features,
        left_out=dataset.left_out,
        target=dataset.target,
        curve=trained.curve,
        settings=TrainedWith(
            method=settings.method,
            penalty=trained.penalty,
            max_features=settings.max_features,
            seed=settings.seed,
            rows=problem.rows,
        ),
    )
    return finish(out, manifest, files, make_trial(dataset, trained.baseline))


def export_networks(trained: Trained, problem: Problem) -> dict[str, bytes]:
    codes, used, outcome = problem.codes[:512], trained.baseline.used, problem.outcome
    masked = {"codes": codes, "mask": random_masks(*codes.shape)}
    networks = {
        "selector": (ServedSelector(trained.selector, used, codes.shape[1]), {"codes": codes}),
        "predictor": (ServedPredictor(trained.predictor, outcome), masked),
        "baseline": (ServedPredictor(trained.baseline, outcome), {"codes": codes}),
    }
    return {f"{name}.onnx": export(name, *network) for name, network in networks.items()}


def make_trial(dataset: Dataset, baseline: ColumnNetwork) -> Trial:
    """Trains the evaluator, which never meets the selector or the predictor."""
    say("Training the audit's evaluator")
    problem, used, codes = dataset.problem, baseline.used, dataset.audit_codes
    made_up = blended_rows(problem, used, problem.codes, 30_000 - problem.rows)
    lessons = torch.cat([problem.codes, made_up])
    with torch.no_grad():
        taught = problem.outcome.distribution(torch.cat([baseline(c) for c in lessons.split(8192)]))
    evaluator = student(problem, used)
    hide = random_hiding(len(used))
    imitate(evaluator, problem.outcome, lessons, taught, hide, problem.steps(1000))

    @torch.no_grad()
    def evaluate(mask: Tensor) -> Tensor:
        output: Tensor = evaluator(codes, mask[:, used].float())
        return output

    def redraw(mask: Mask) -> NDArray[Any]:
        # The rows are in random order, so the next one is a random other.
        return np.where(mask, codes.numpy(), codes.roll(1, 0).numpy())

    return Trial(
        codes.numpy(), dataset.audit_targets, problem.outcome, problem.prior, evaluate, redraw
    )


class ServedSelector(nn.Module):
    """Gives every column a probability: 0 for those that screening removed."""

    def __init__(self, selector: nn.Module, used: Tensor, columns: int) -> None:
        super().__init__()
        self.selector = selector
        self.places = torch.full((columns,), len(used))
        self.places[used] = torch.arange(len(used))

    def forward(self, codes: Tensor) -> Tensor:
        return nn.functional.pad(self.selector(codes), (0, 1)).index_select(1, self.places)


class ServedPredictor(nn.Module):
    def __init__(self, network: ColumnNetwork, outcome: Outcome) -> None:
        super().__init__()
        self.network, self.outcome = network, outcome

    def forward(self, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        used_mask = None if mask is None else mask.index_select(1, self.network.used)
        return self.outcome.distribution(self.network(codes, used_mask))
