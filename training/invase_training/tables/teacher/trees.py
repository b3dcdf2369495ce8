"""Boosted trees: the part of the teacher that is good at ragged, real-world columns."""

from typing import Any

import lightgbm
import numpy as np
import torch
from torch import Tensor

from invase_service.inputs.tables.encoding import MISSING
from invase_training.core.outcomes import Gaussian
from invase_training.tables.problem import Problem

# Each round grows a tree for every class.
MAX_CLASSES = 30
# A lower rate fits a little better and needs more rounds, which are dear past MANY_ROWS.
# Less effort raises the rate, up to MAX_RATE.
RATE, LARGE_RATE, MAX_RATE = 0.06, 0.1, 0.3
MANY_ROWS = 50_000
# Boosting stops once the held-out loss has not fallen for PATIENCE rounds. The cap bounds the time.
MAX_ROUNDS, PATIENCE = 600, 25
# Leaves number the root of the rows over this, so that both they and their rows grow with a table.
LEAF_DIVISOR, LEAF_RANGE = 6, (4, 127)
# A leaf needs one row in this many, within the range, so that a small table can still be split.
LEAF_ONE_IN, LEAF_ROWS_RANGE = 25, (3, 20)
# LightGBM's own 100 would leave a small table's categories unused.
MIN_CATEGORY_ROWS = 20
# Both hold back overfitting: each tree sees this share of the columns, and leaves are shrunk.
COLUMN_SHARE, LEAF_RIDGE = 0.7, 1.0
# The codes are bins already. This leaves room for them, where LightGBM's own 255 would merge some.
MAX_BINS = 511
# Each column that the trees report is later tested on its own, which takes time.
MAX_COLUMNS = 128


class Trees:
    """LightGBM on the codes, stopped early on `held_out`. Gives outputs less the prior.

    `random_cuts` make smoother curves, but miss a threshold that must be exact.
    """

    def __init__(
        self, problem: Problem, fitted: Tensor, held_out: Tensor, random_cuts: bool
    ) -> None:
        self.problem = problem
        self.prior = problem.prior
        self.ordered = np.array([column.centres is not None for column in problem.columns])
        train, check = self._dataset(fitted), self._dataset(held_out)
        large = len(fitted) > MANY_ROWS
        parameters: dict[str, Any] = {
            "learning_rate": min(MAX_RATE, (LARGE_RATE if large else RATE) / problem.effort),
            "num_leaves": int(np.clip(len(fitted) ** 0.5 / LEAF_DIVISOR, *LEAF_RANGE)),
            "min_data_in_leaf": int(np.clip(len(fitted) // LEAF_ONE_IN, *LEAF_ROWS_RANGE)),
            "min_data_per_group": MIN_CATEGORY_ROWS,
            "feature_fraction": COLUMN_SHARE,
            "extra_trees": random_cuts,
            "lambda_l2": LEAF_RIDGE,
            "max_bin": MAX_BINS,
            "seed": int(torch.randint(2**30, ())),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,
            "verbosity": -1,
        }
        metric = None
        if isinstance(problem.outcome, Gaussian):
            parameters["objective"] = "l2"
        elif problem.outcome.width == 2:
            parameters["objective"] = "cross_entropy"
        else:
            # LightGBM's own multi-class loss cannot learn from probabilities.
            fitted_targets, check_targets = problem.targets[fitted], problem.targets[held_out]

            def objective(scores: Any, _: Any) -> tuple[Any, Any]:
                chances = (torch.from_numpy(scores) + self.prior).softmax(1)
                curvature = 2 * chances * (1 - chances) + 1e-6
                return (chances - fitted_targets).numpy(), curvature.numpy()

            def metric(scores: Any, _: Any) -> tuple[str, float, bool]:
                output = torch.from_numpy(scores) + self.prior
                loss = problem.outcome.cross_entropy(check_targets, output).mean()
                return "loss", float(loss), False

            parameters |= {"objective": objective, "num_class": len(self.prior), "metric": "None"}
        self.booster = lightgbm.train(
            parameters,
            train,
            num_boost_round=MAX_ROUNDS,
            valid_sets=[check.set_reference(train)],
            feval=metric,
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )

    def __call__(self, codes: Tensor) -> Tensor:
        raw = self.booster.predict(self._matrix(codes), raw_score=True, num_threads=1)
        scores = torch.from_numpy(np.asarray(raw)).float()
        if scores.ndim == 2:
            return scores
        if isinstance(self.problem.outcome, Gaussian):
            return torch.stack([scores - self.prior[0], torch.zeros_like(scores)], 1)
        scores = scores - (self.prior[1] - self.prior[0])
        return torch.stack([-scores / 2, scores / 2], 1)

    def columns(self) -> list[int]:
        """Those that gained most, up to a number that is quick to test one by one."""
        gains = self.booster.feature_importance("gain")
        best = np.argsort(-gains, kind="stable")[:MAX_COLUMNS]
        return [int(column) for column in best if gains[column]]

    def _matrix(self, codes: Tensor) -> Any:
        matrix = codes.numpy().astype(np.float32)
        matrix[(matrix == MISSING) & self.ordered] = np.nan
        return matrix

    def _dataset(self, rows: Tensor) -> lightgbm.Dataset:
        label = self.problem.targets[rows, 0 if isinstance(self.problem.outcome, Gaussian) else 1]
        return lightgbm.Dataset(
            self._matrix(self.problem.codes[rows]),
            label.numpy(),
            categorical_feature=np.flatnonzero(~self.ordered).tolist(),
        )
