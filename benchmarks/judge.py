"""A judge of selections that shares nothing with the product: two LightGBM models."""

import lightgbm
import numpy as np
import pandas as pd

from harness import LIGHTGBM

MASKED_ROWS = 250_000


class Judge:
    """A reference on all columns, and a model that learns it with columns hidden at random."""

    def __init__(self, frame, labels):
        self.reference = lightgbm.LGBMClassifier(**LIGHTGBM).fit(frame, labels)
        self.importance = abs(self.tree_shap(frame[:3000])).mean(0)
        rng = np.random.default_rng(0)
        rows = rng.integers(len(frame), size=MASKED_ROWS)
        masks = rng.random((MASKED_ROWS, frame.shape[1])) < rng.random((MASKED_ROWS, 1))
        self.second = lightgbm.LGBMRegressor(
            objective="cross_entropy", n_estimators=400, num_leaves=63, n_jobs=1, verbose=-1
        ).fit(hide(frame.iloc[rows], masks), self.chances(frame)[rows])

    def chances(self, frame):
        return self.reference.predict_proba(frame)[:, 1]

    def tree_shap(self, frame):
        return self.reference.predict(frame, pred_contrib=True)[:, :-1]

    def divergence(self, frame, masks):
        full = self.chances(frame)
        masked = self.second.predict(hide(frame, masks)).clip(1e-6, 1 - 1e-6)
        return np.mean(
            full * np.log(full / masked) + (1 - full) * np.log((1 - full) / (1 - masked))
        )


def hide(frame, masks):
    """Hidden is NaN, and missing is a value of its own."""
    columns = {}
    for index, (name, column) in enumerate(frame.items()):
        if column.dtype == "category":
            codes = np.where(masks[:, index], column.cat.codes + 1, -1)
            columns[name] = pd.Categorical.from_codes(codes, range(len(column.cat.categories) + 1))
        else:
            columns[name] = np.where(masks[:, index], column.fillna(-1e18), np.nan)
    return pd.DataFrame(columns)


def top(scores, mean_size):
    """Each row's greatest scores. Sizes are the whole numbers on either side of the mean."""
    sizes = np.floor(mean_size + np.random.default_rng(0).random((len(scores), 1)))
    return (-scores).argsort(1).argsort(1) < sizes
