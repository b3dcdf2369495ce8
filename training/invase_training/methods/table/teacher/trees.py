"""Gradient-boosted trees: the member of the teacher that suits irregular, real-world columns."""

from typing import Any

import lightgbm
import numpy as np
import torch
from torch import Tensor

from invase_service.modalities.table.encoding import MISSING
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.scores import Fold, Loss, Trial, strongest

# Each round grows a tree for every class, so many classes raise the rate, up to this, and cut the
# rounds. So does less effort.
MAX_RATE = 0.3
# Every tree is later evaluated on tens of thousands of rows.
MAX_TREES = 800
# Early stopping: rounds without an improvement in the held-out loss.
PATIENCE = 20
# The number of leaves is sqrt(rows) over this, so that both leaf count and leaf size grow.
LEAF_DIVISOR, LEAF_RANGE = 6, (4, 127)
# A leaf needs one row in this many, within the range, so that a small table can still be split.
LEAF_ONE_IN, LEAF_ROWS_RANGE = 25, (3, 20)
# A fold that is fitted on this share of the rows is not worth fitting again on all of them.
NEARLY_ALL = 0.9
SETTINGS = {
    # Both hold back overfitting: each split sees a share of the columns, and leaves are shrunk.
    "feature_fraction_bynode": 0.5,
    "lambda_l2": 1.0,
    # LightGBM's own 100 would leave a small table's categories unused.
    "min_data_per_group": 20,
    # Rarer categories are left to the additive member, since trees would sort them by their noise.
    "cat_smooth": 30,
    # The codes are bins already, and LightGBM's own 255 would merge some.
    "max_bin": 511,
    # A table whose every column is too rare to split must still be accepted.
    "feature_pre_filter": False,
    "metric": "None",
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


class Trees:
    def __init__(self, table: TrainingTable, booster: lightgbm.Booster) -> None:
        self.table, self.booster = table, booster

    def __call__(self, codes: Tensor) -> Tensor:
        raw = self.booster.predict(_matrix(self.table, codes), raw_score=True, num_threads=1)
        return torch.tensor(raw, dtype=torch.float32).view(len(codes), -1)

    def columns(self) -> list[int]:
        return strongest(self.booster.feature_importance("gain"))


def cross_validate_trees(
    table: TrainingTable, folds: list[Fold], random_cuts: bool = False
) -> Trial:
    """`random_cuts` gives extremely randomised trees: smoother, but less exact at a threshold."""
    loss = Loss(table)

    # LightGBM's own losses cannot learn from several classes' probabilities. So its labels are
    # row numbers, and these look the targets up.
    def unpacked(raw: Any, data: lightgbm.Dataset) -> tuple[Tensor, Tensor]:
        rows = torch.tensor(data.get_label()).long()
        return torch.from_numpy(raw).float().reshape(len(rows), -1), rows

    def objective(raw: Any, data: lightgbm.Dataset) -> tuple[Any, Any]:
        scores, rows = unpacked(raw, data)
        predicted = loss.predictions(scores)
        hessian = (
            torch.ones_like(predicted) if loss.is_regression else predicted * (1 - predicted) + 1e-6
        )
        gradients, hessian = (
            loss.weighted(v, rows) for v in (predicted - loss.targets[rows], hessian)
        )
        return gradients.squeeze(1).numpy(), hessian.squeeze(1).numpy()

    def metric(raw: Any, data: lightgbm.Dataset) -> tuple[str, float, bool]:
        return "loss", float(loss(*unpacked(raw, data)).mean()), False

    speedup = loss.width**0.5 / table.effort
    settings = SETTINGS | {
        "objective": objective,
        "num_class": loss.width,
        "extra_trees": random_cuts,
        "learning_rate": min(MAX_RATE, table.config.tree_learning_rate * speedup),
        "num_leaves": int(np.clip(table.rows**0.5 / LEAF_DIVISOR, *LEAF_RANGE)),
        "min_data_in_leaf": int(np.clip(table.rows // LEAF_ONE_IN, *LEAF_ROWS_RANGE)),
    }
    data = lightgbm.Dataset(
        _matrix(table, table.codes),
        np.arange(table.rows),
        categorical_feature=[i for i, c in enumerate(table.columns) if c.centres is None],
    )
    tried: Any = lightgbm.cv(
        settings,
        data,
        max(PATIENCE, min(int(table.config.tree_rounds / speedup), MAX_TREES // loss.width)),
        [(fold.fitted.numpy(), fold.held_out.numpy()) for fold in folds],
        feval=metric,
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        return_cvbooster=True,
    )["cvbooster"]
    models = [Trees(table, booster) for booster in tried.boosters]

    def finish() -> Trees:
        share = len(folds[0].fitted) / table.rows
        # In a temporal split, a fold lacks the latest rows, which matter most.
        if share >= NEARLY_ALL and table.ties.times is None:
            return models[0]
        return Trees(table, lightgbm.train(settings, data, round(tried.best_iteration / share)))

    parts = zip(models, folds, strict=True)
    return Trial(torch.cat([model(table.codes[fold.held_out]) for model, fold in parts]), finish)


def _matrix(table: TrainingTable, codes: Tensor) -> Any:
    matrix = codes.numpy().astype(np.float32)
    is_ordered = np.array([column.centres is not None for column in table.columns])
    matrix[(matrix == MISSING) & is_ordered] = np.nan
    return matrix
