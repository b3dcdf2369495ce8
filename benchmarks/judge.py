"""An evaluator of selections that shares no code with the product.

A reference LightGBM sees every column. A surrogate learns its predictions under random masks, and
so can measure how much of a prediction any selection preserves.
"""

import lightgbm
import numpy as np
import pandas as pd
import torch
from scipy.special import rel_entr

from harness import LIGHTGBM

JUDGED_ROWS = 1500
# The boosted surrogate sees each row under so many masks, up to a total.
MASKS_PER_ROW, MASKED_ROWS = 60, 150_000
BOOSTING = {"n_estimators": 300, "num_leaves": 63, "max_bin": 127, "n_jobs": 1, "verbose": -1}
STEPS, BATCH_SIZE, WIDTH, LEARNING_RATE = 2000, 256, 128, 1e-2
# The network's inputs: the commonest categories, and a piecewise-linear encoding of ranks.
CATEGORIES, RAMPS = 30, 4
# A network would memorise a small table, so it trains on this many augmented rows.
AUGMENTED_ROWS, SWAPPED_SHARE = 12_000, 0.25


class Judge:
    """Of selections for `rows`, the first held-out rows of a table of the suite."""

    def __init__(self, table):
        self.regression = table.task == "regression"
        learner = lightgbm.LGBMRegressor if self.regression else lightgbm.LGBMClassifier
        self.reference = learner(**LIGHTGBM).fit(table.frame, table.labels)
        self.rows, self.variance = table.test[:JUDGED_ROWS], table.labels.var()
        self.full = self.model(self.rows)
        predictions = self.model(table.frame)
        if self.regression or predictions.shape[1] == 2:
            self.surrogate = Boosted(table.frame, predictions)
        else:
            distillation_rows = augmented_rows(table.frame, predictions.argmax(1))
            self.surrogate = Network(distillation_rows, self.model(distillation_rows))
        self.tree_shap = self._tree_shap()

    @property
    def model(self):
        return self.reference.predict if self.regression else self.reference.predict_proba

    def divergence(self, masks):
        """The mean KL. Two values are the means of normals that have the target's variance."""
        masked = self.surrogate.predict(self.rows, masks)
        if self.regression:
            return np.mean((self.full - masked) ** 2) / (2 * self.variance)
        return rel_entr(self.full, masked.clip(1e-6)).sum(1).mean()

    def _tree_shap(self):
        """Absolute values. Those of many classes are weighted by the classes' probabilities."""
        values = abs(self.reference.predict(self.rows, pred_contrib=True))
        values = values.reshape(len(self.rows), -1, self.rows.shape[1] + 1)[..., :-1]
        return values[:, 0] if values.shape[1] == 1 else (values * self.full[..., None]).sum(1)


class Boosted:
    """The surrogate for a value, or for two classes."""

    def __init__(self, frame, predictions):
        self.regression = predictions.ndim == 1
        rng = np.random.default_rng(0)
        rows = rng.integers(len(frame), size=min(MASKS_PER_ROW * len(frame), MASKED_ROWS))
        hidden = hide(frame.iloc[rows], random_masks(rng, len(rows), frame.shape[1]))
        objective, goal = (
            ("l2", predictions) if self.regression else ("cross_entropy", predictions[:, 1])
        )
        self.trees = lightgbm.LGBMRegressor(objective=objective, **BOOSTING).fit(hidden, goal[rows])

    def predict(self, frame, masks):
        predicted = self.trees.predict(hide(frame, masks))
        return predicted if self.regression else np.column_stack([1 - predicted, predicted])


class Network:
    """The surrogate for many classes, where boosting would need an ensemble for each."""

    def __init__(self, frame, predictions):
        self.known = frame
        inputs, self.owners = self._encode(frame)
        predictions, rng = torch.tensor(predictions).float(), np.random.default_rng(0)
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(
            *(torch.nn.Linear(inputs.shape[1], WIDTH), torch.nn.SiLU()),
            *(torch.nn.Linear(WIDTH, WIDTH), torch.nn.SiLU()),
            torch.nn.Linear(WIDTH, predictions.shape[1]),
        )
        optimizer = torch.optim.Adam(self.layers.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEPS)
        for rows in rng.integers(len(frame), size=(STEPS, BATCH_SIZE)):
            logits = self._logits(inputs[rows], random_masks(rng, BATCH_SIZE, frame.shape[1]))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, predictions[rows]).backward()
            optimizer.step()
            schedule.step()

    def predict(self, frame, masks):
        return self._logits(self._encode(frame)[0], masks).detach().double().softmax(1).numpy()

    def _logits(self, inputs, masks):
        return self.layers(inputs * torch.tensor(masks[:, self.owners]))

    def _encode(self, frame):
        """The inputs, and the column that each belongs to. A shown column's are never all zero."""
        blocks = []
        for name, column in frame.items():
            known, missing = self.known[name], column.isna()
            if column.dtype == "category":
                common = known.value_counts().index[:CATEGORIES]
                block = [missing, ~column.isin(common), *(column == value for value in common)]
            else:
                rank = np.sort(known.dropna()).searchsorted(column) / known.count()
                ramps = [(RAMPS * rank - start).clip(0, 1) * 2 - 1 for start in range(RAMPS)]
                block = [missing, ~missing, *(~missing * ramp for ramp in ramps)]
            blocks.append(np.column_stack(block).astype(np.float32))
        owners = np.repeat(range(len(blocks)), [block.shape[1] for block in blocks])
        return torch.tensor(np.hstack(blocks)), owners


def augmented_rows(frame, classes):
    """Rows of `frame`, each with some values of another row of its class."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(frame), size=AUGMENTED_ROWS)
    partners = pd.Series(rows).groupby(classes[rows]).transform(rng.permutation)
    own, other = (frame.iloc[some].reset_index(drop=True) for some in (rows, partners))
    return own.mask(rng.random(own.shape) < SWAPPED_SHARE, other)


def random_masks(rng, rows, columns):
    return rng.random((rows, columns)) < rng.random((rows, 1))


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
