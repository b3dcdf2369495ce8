"""Training on a table."""

from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Input
from invase_service.engine.networks import Networks
from invase_service.engine.warnings import Warnings
from invase_service.modalities.table.encoding import FIRST_VALUE, TableEncoder
from invase_service.modalities.table.imputation import with_substitutes
from invase_service.user_models.layout import MODEL_FILES
from invase_training.core.modality import (
    Description,
    Evaluator,
    Fitted,
    HeldOut,
    ReportNouns,
    TrainingModality,
    UserModelOutputs,
)
from invase_training.core.progress import say
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.data.encoded_table import TrainingTable
from invase_training.data.unseen_pairs import unseen_pairs
from invase_training.methods.table.distillation import (
    augmented_rows,
    distil,
    mask_sampler,
    surrogate_network,
)
from invase_training.methods.table.effects.date_parts import with_date_part_effects
from invase_training.methods.table.effects.fitting import fit_effects, fit_shap
from invase_training.methods.table.effects.full_model import FullModel
from invase_training.methods.table.effects.sampling import ShapleySampler
from invase_training.methods.table.interfaces import Method, Teacher
from invase_training.methods.table.published import train_joint, train_l2x
from invase_training.methods.table.selector.search import train_step_selector
from invase_training.methods.table.served import served_networks, served_shap
from invase_training.methods.table.staged import Staged
from invase_training.methods.table.teacher.unpacked import UnpackedEnsemble
from invase_training.methods.table.teacher.user_model import UserModelTeacher
from invase_training.preparation import build_dataset


def _fit_teacher(table: TrainingTable) -> Teacher:
    return UserModelTeacher(table) if table.query else UnpackedEnsemble(table)


METHODS: dict[str, Method] = {
    "staged": Staged(_fit_teacher, train_step_selector),
    "joint": train_joint,
    "l2x": train_l2x,
}
# The evaluator trains on at least this many rows, augmented if need be, for this many steps.
EVALUATOR_ROWS, EVALUATOR_STEPS = 20_000, 400
# With this many permutations, sampled effects are about 3% off.
EXACT_PERMUTATIONS = 600


class TableTraining(TrainingModality):
    exact_rows = 100
    checks_target_leakage = True
    terms = ReportNouns(
        instance="row",
        features="features",
        fixed_selection="As many of the most selected features, for every row alike",
        stability="Under 100%, the selection rests partly on values that it does not show.",
    )

    def __init__(self, request: Request, settings: Settings) -> None:
        dataset = build_dataset(request, settings)
        self._settings, self._table = settings, dataset.table
        self._model, self._audit_query = dataset.model, dataset.audit_query
        self.outcome, self.prior = dataset.table.outcome, dataset.table.prior
        features = [
            with_substitutes(feature, singletons=int((column.counts[FIRST_VALUE:] == 1).sum()))
            for feature, column in zip(dataset.features, dataset.table.columns, strict=True)
        ]
        encoder = TableEncoder(features)
        self.held_out = HeldOut(encoder.impute(dataset.audit_codes.numpy()), dataset.audit_targets)
        self.held_out.ties, self.held_out.weights = dataset.audit_ties, dataset.audit_weights
        if model := dataset.model:
            if model.layout.link:
                self.held_out.values = lambda at: encoder.encode(
                    dataset.audit_batch(at), Warnings()
                )
            self.held_out.user_outputs = dataset.audit_targets[
                :, : len(dataset.target.classes) or 1
            ].numpy()
        self.description = Description(
            Input(kind="table", layout={"model": model.layout.model_dump()} if model else {}),
            features,
            dataset.left_out,
            dataset.target,
            dataset.table.rows,
            {MODEL_FILES[model.layout.library]: model.content} if model else {},
            dataset.split,
            dataset.findings,
            dataset.groups,
            model_source=dataset.model_source,
            unseen_pairs=unseen_pairs(dataset.features, dataset.table.codes.numpy()),
            has_exact_shap=bool(model and model.layout.link),
        )
        if dataset.target.imitates_model:
            is_callable = dataset.table.query is not None
            self.held_out.model = UserModelOutputs(
                is_callable, dataset.audit_truth, dataset.audit_unused
            )

    def fit(self) -> Fitted:
        trained = METHODS[self._settings.method](self._table, self._settings)
        self._baseline, self._predictor = trained.baseline, trained.predictor
        table, target = self._table, self.description.target
        full = self.outcome.distribution(trained.baseline.outputs(table.resampled_codes))
        base = full.double().mean(0)[: len(target.classes) or 1]
        say("Learning each feature's effect")
        effects = fit_effects(table, target, trained, base.float())
        self.description.features = [
            with_date_part_effects(feature, place, trained.baseline, self.outcome, table.codes)
            for place, feature in enumerate(self.description.features)
        ]
        used = set(trained.baseline.used.tolist())
        read = trained.read or (table.query and UserModelTeacher(table).columns()) or used
        networks = served_networks(trained, effects, table)
        fitted = Fitted(networks, trained.penalty, trained.curve, base.tolist(), trained.abilities)
        fitted.config = asdict(table.config) if self._settings.method == "staged" else None
        fitted.unread = frozenset(range(len(table.columns))) - read - used

        cost = self._model.layout.cost if self._model else None
        self._full = FullModel(table, trained.baseline, torch.tensor(sorted(read)), cost)
        if self._audit_query or not table.query:
            self.reference_rows = min(self._full.reference_rows, len(self.held_out.inputs))
        if not self.description.has_exact_shap:
            say("Learning the full model's SHAP values")
            # Later stages draw the same random numbers, however many calls the model was given.
            with torch.random.fork_rng(devices=[]):
                shap = fit_shap(self._full, len(base), is_bundled=bool(self._model))
                networks["shap"] = served_shap(shap, trained, table)
            fitted.shap_base = shap.base.tolist()
        return fitted

    def fit_evaluator(self) -> Evaluator:
        table, used = self._table, self._baseline.used
        augmented = augmented_rows(table, used, table.resampled_codes, EVALUATOR_ROWS - table.rows)
        distillation_rows = torch.cat([table.resampled_codes, augmented])
        soft_targets = self.outcome.distribution(self._baseline.outputs(distillation_rows))
        evaluator, masks = (
            surrogate_network(table, used),
            mask_sampler(table, torch.ones(len(used))),
        )
        distil(evaluator, table, distillation_rows, soft_targets, masks, EVALUATOR_STEPS)

        def evaluate(codes: Tensor, mask: Tensor) -> Tensor:
            return evaluator.outputs(codes, mask[:, used].float())

        return evaluate

    def exact_effects(
        self, served: Networks, inputs: Inputs, mask: Mask, toward: Indices
    ) -> Floats:
        sampler = ShapleySampler(self._predictor, self.outcome, self._table.resampled_codes)
        used, effects = self._predictor.used.numpy(), np.zeros(mask.shape)
        codes, shown, classes = map(torch.from_numpy, (inputs, mask[:, used], toward[:, None]))
        effects[:, used] = sampler.effects(codes, shown, classes, EXACT_PERMUTATIONS)[..., 0]
        return effects

    def reference_shap(self, rows: Indices, toward: Indices) -> Floats:
        codes, positions, classes = map(torch.from_numpy, (self.held_out.inputs, rows, toward))
        with torch.random.fork_rng(devices=[]):
            effects = self._full.reference(codes, positions, classes, self._audit_query)
        return effects.double().numpy()
