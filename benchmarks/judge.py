"""An evaluator of selections that shares no code with the product.

A reference LightGBM sees every column. Its prediction from a selection is its mean over likely
values of the hidden columns, so with nothing hidden it is exact.
"""

import lightgbm
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import rel_entr

from harness import LIGHTGBM

JUDGED_ROWS = 600
# Hidden values come from this many of the nearest rows, among at most this many training rows.
DONORS, POOL = 32, 6000
# Of a column's categories, only the commonest are used to find neighbours.
CATEGORIES = 12
RIDGE = 0.01


class Judge:
    """Of selections for `rows`, the first held-out rows of a table of the suite."""

    def __init__(self, table):
        self.regression = table.task == "regression"
        learner = lightgbm.LGBMRegressor if self.regression else lightgbm.LGBMClassifier
        self.reference = learner(**LIGHTGBM).fit(table.frame, table.labels)
        self.rows, self.variance = table.test[:JUDGED_ROWS], table.labels.var()
        self.full = self.model(self.rows)
        self.sampler = ConditionalSampler(table.frame[:POOL], self.rows)
        self.tree_shap = self._tree_shap()

    @property
    def model(self):
        return self.reference.predict if self.regression else self.reference.predict_proba

    def divergence(self, masks):
        """The mean KL. Two values are the means of normals that have the target's variance."""
        completed = np.vstack([self.sampler.complete(*row) for row in enumerate(masks)])
        predicted = self.reference.booster_.predict(completed, num_threads=1)
        masked = predicted.reshape(len(masks), DONORS, -1).mean(1)
        if self.regression:
            return np.mean((self.full - masked[:, 0]) ** 2) / (2 * self.variance)
        masked = np.hstack([1 - masked, masked]) if masked.shape[1] == 1 else masked
        return rel_entr(self.full, masked.clip(1e-6)).sum(1).mean()

    def _tree_shap(self):
        """Absolute values. Those of many classes are weighted by the classes' probabilities."""
        values = abs(self.reference.predict(self.rows, pred_contrib=True))
        values = values.reshape(len(self.rows), -1, self.rows.shape[1] + 1)[..., :-1]
        return values[:, 0] if values.shape[1] == 1 else (values * self.full[..., None]).sum(1)


class ConditionalSampler:
    """Predictive mean matching on normal scores, with local residuals.

    A linear regression predicts the hidden columns from the shown ones. The donors are the rows
    whose prediction is nearest, and their numbers are shifted by what is left of the difference.
    """

    def __init__(self, pool, rows):
        frame, size = pd.concat([pool, rows]), len(pool)
        values, blocks, self.numbers = [], [], {}
        for index, (_, column) in enumerate(frame.items()):
            if column.dtype == "category":
                values.append(column.cat.codes.replace(-1, np.nan))
                block = [column == c for c in column[:size].value_counts().index[:CATEGORIES]]
            else:
                values.append(column)
                score = stats.norm.ppf(column.rank() / (column.count() + 1))
                distinct, first = np.unique(column, return_index=True)
                scores = score[first][~np.isnan(distinct)]
                edges = (scores[1:] + scores[:-1]) / 2
                self.numbers[index] = sum(map(len, blocks)), edges, distinct
                block = [np.nan_to_num(score)]
            blocks.append(block + [column.isna()] * bool(column.hasnans))
        self.owners = np.repeat(range(len(blocks)), [len(block) for block in blocks])
        self.values, self.size = np.column_stack(values).astype(float), size
        self.scores = np.column_stack([part for block in blocks for part in block]).astype(float)
        self.covariance = np.atleast_2d(np.cov(self.scores[:size].T))

    def complete(self, row, shown):
        """Copies of a row, each with a donor's hidden values."""
        given, own = shown[self.owners], self.size + row
        gram = self.covariance[np.ix_(given, given)] + RIDGE * np.eye(given.sum())
        weights = np.linalg.solve(gram, self.covariance[np.ix_(given, ~given)])
        differences = self.scores[own, given] - self.scores[: self.size, given]
        distances = ((differences @ (weights @ weights.T)) * differences).sum(1)
        # Ties, as among rows with the same categories, are broken differently for each row.
        distances += 1e-9 * np.random.default_rng(row).random(self.size)
        donors = distances.argpartition(DONORS)[:DONORS]
        shifted = self.scores[donors]
        shifted[:, ~given] += differences[donors] @ weights
        completed = np.where(shown, self.values[own], self.values[donors])
        for column, (place, edges, values) in self.numbers.items():
            if not shown[column]:
                # The nearest score, so that a count or a flag keeps a value that occurs.
                at = edges.searchsorted(shifted[:, place])
                completed[:, column] = np.where(np.isnan(completed[:, column]), np.nan, values[at])
        return completed


def top(scores, mean_size):
    """Each row's greatest scores. Sizes are the whole numbers on either side of the mean."""
    sizes = np.floor(mean_size + np.random.default_rng(0).random((len(scores), 1)))
    return (-scores).argsort(1).argsort(1) < sizes
