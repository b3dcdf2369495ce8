"""The staged method up to its selections, without the effects, the export and the audit.

It takes half as long as `train`. The seed does not affect the teacher, so seeds share one.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from invase_service.data.batch import Batch
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import TableEncoder
from invase_training.core.config import CONFIG
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.table.selector.search import train_step_selector
from invase_training.methods.table.staged import Staged
from invase_training.methods.table.teacher.unpacked import UnpackedEnsemble
from invase_training.methods.table.training import METHODS
from invase_training.preparation import build_dataset

SEEDS = 0, 1, 2


class Experiment:
    """For a `suite.Table`. `changes` are fields of the method's config."""

    def __init__(self, data, **changes):
        torch.set_num_threads(1)
        request = Request(data.frame.assign(label=data.labels), "label", task=data.task)
        dataset = build_dataset(request, Settings(config=replace(CONFIG, **changes)))
        self.data, self.table, self.target = data, dataset.table, dataset.target
        cells = data.test.astype(object).where(data.test.notna(), None)
        batch = Batch([cells[feature.name].tolist() for feature in dataset.features])
        self.codes = torch.from_numpy(
            TableEncoder(dataset.features).encode(batch, Warnings()).codes
        )
        self._places = data.test.columns.get_indexer([f.name for f in dataset.features])

    @cached_property
    def teacher(self):
        return UnpackedEnsemble(self.table)

    def train(self, seed, fit_selector=train_step_selector, **options):
        settings = Settings(**options)
        torch.manual_seed(seed)
        if settings.method != "staged":
            return METHODS[settings.method](self.table, settings)
        return Staged(lambda _: self.teacher, fit_selector)(self.table, settings)

    def selected(self, selector, used):
        """A mask over the test rows and all their columns."""
        mask = np.zeros(self.data.test.shape, bool)
        mask[:, self._places[used.numpy()]] = selector(self.codes) > 0.5
        return mask

    def predictions(self, trained):
        """The full and the masked ones."""
        mask = (trained.selector(self.codes) > 0.5).float()
        outputs = trained.baseline.outputs(self.codes), trained.predictor.outputs(self.codes, mask)
        return [self.decoded(self.table.outcome.distribution(output)) for output in outputs]

    def decoded(self, distributions):
        """Values in the target's units, or a column of probabilities for each class in order."""
        numbers = distributions.double().numpy()
        if self.data.task == "regression":
            return self.target.centre + self.target.scale * numbers[:, 0]
        return numbers[:, np.argsort([int(label) for label in self.target.classes])]
