"""A seeded family of random problems, whose relevant features are known for every row.

A problem is a tree of conditions with a rule in each leaf. A row's relevant features are those
that the conditions on its path and the terms of its rule read.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from synthetic import Sample

STRUCTURES = ["none", "threshold", "oblique", "category", "tree", "nested"]
# Defaults may be chosen on the first seeds. The others are only for reporting.
DEVELOPMENT, HELD_OUT = range(24), range(1002, 1044)
# From a standard normal to a column's values.
DISTRIBUTIONS = {
    "normal": lambda z: 50 + 10 * z,
    "uniform": stats.norm.cdf,
    "log-normal": lambda z: np.exp(10 + 0.7 * z),
    "heavy-tailed": lambda z: np.sinh(z),
    "count": lambda z: stats.poisson.ppf(stats.norm.cdf(z), 4),
}
# Of one or two standardised columns, and a number from -1 to 1 that varies the shape.
TERMS = {
    "linear": lambda a, b, t: a,
    "parabola": lambda a, b, t: (a - t) ** 2,
    "hinge": lambda a, b, t: np.maximum(a, t / 2),
    "wave": lambda a, b, t: np.sin((2 + t) * a + 3 * t),
    "step": lambda a, b, t: a > t / 2,
    "saturation": lambda a, b, t: np.tanh(2 * a - t),
    "bump": lambda a, b, t: np.exp(-((a - t) ** 2)),
    "product": lambda a, b, t: a * b,
    "distance": lambda a, b, t: abs(a - b - t),
}
PAIRED = {"product", "distance"}
# Cuts and scales are set on this many rows, so that every sample follows the same rule.
CALIBRATION_ROWS = 4000


@dataclass
class Problem:
    """Everything follows from `seed`. The structure takes turns, so that each is as common."""

    seed: int
    classes: int | None = None
    """More than two classes, if given. Otherwise the problem has two, or is a regression."""

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, 0])
        self.structure = STRUCTURES[self.seed % len(STRUCTURES)]
        self.regression = self.classes is None and rng.random() < 0.4
        self.rows = int(np.exp(rng.uniform(np.log(500), np.log(30_000))))
        self.correlation = rng.choice([0, 0.3, 0.6])
        self.noise = rng.uniform(0.3, 1)
        # Conditions read the first 7 columns and rules the next 8. The rest are noise.
        self.width = 15 + int(np.exp(rng.uniform(0, np.log(60))))
        self.kinds = rng.choice([*DISTRIBUTIONS, "category"], self.width)
        self.kinds[:7] = rng.choice(list(DISTRIBUTIONS), 7)
        if self.structure == "category":
            self.kinds[0] = "category"
        self.levels = rng.integers(4, 10, self.width)
        self.layout = rng.permutation(self.width)

    def sample(self, rows, seed):
        rng = np.random.default_rng([self.seed, 1, seed])
        calibration = self._values(np.random.default_rng([self.seed, 2]), CALIBRATION_ROWS)
        values = np.vstack([calibration, self._values(rng, rows)])
        truth = _Truth(self, values)
        scores, relevant = truth.scores[CALIBRATION_ROWS:], truth.relevant[CALIBRATION_ROWS:]
        frame = pd.DataFrame(values[CALIBRATION_ROWS:]).add_prefix("x")
        for name in frame.columns[self.kinds == "category"]:
            frame[name] = np.array(list("abcdefghi"))[frame[name].astype(int)]
        if self.regression:
            ideal = scores[:, 0]
            labels = ideal + self.noise * rng.normal(size=rows)
        elif self.classes:
            ideal, labels = scores.argmax(1), (scores + rng.gumbel(size=scores.shape)).argmax(1)
        else:
            ideal = stats.logistic.cdf(scores[:, 0])
            labels = (rng.random(rows) < ideal).astype(int)
        return Sample(frame.iloc[:, self.layout], labels, relevant[:, self.layout], ideal)

    def _values(self, rng, rows):
        """Neighbours in the shuffled layout are correlated, whatever their roles."""
        normal, rho = rng.normal(size=(rows, self.width)), self.correlation
        for before, column in zip(self.layout, self.layout[1:], strict=False):
            normal[:, column] = rho * normal[:, before] + (1 - rho**2) ** 0.5 * normal[:, column]
        return np.column_stack(
            [
                DISTRIBUTIONS[kind](z) if kind in DISTRIBUTIONS else stats.norm.cdf(z) * levels // 1
                for kind, levels, z in zip(self.kinds, self.levels, normal.T, strict=True)
            ]
        )


class _Truth:
    """Each row's scores (a logit for each class, or the mean) and its relevant features."""

    def __init__(self, problem, values):
        self.problem, self.values = problem, values
        self.rng = rng = np.random.default_rng([problem.seed, 3])
        self.standard = _standardised(values).clip(-3, 3)
        self.scores = np.zeros((len(values), problem.classes or 1))
        self.relevant = np.zeros(values.shape, bool)
        self.unused = list(range(7))
        everything = np.ones(len(values), bool)
        match problem.structure:
            case "none":
                leaves = [everything]
            case "threshold":
                leaves = self._split(everything, 1)
            case "oblique":
                leaves = self._split(everything, rng.integers(2, 4))
            case "category":
                rules = rng.permutation(problem.levels[0]) % rng.integers(2, 5)
                leaves = [rules[values[:, 0].astype(int)] == rule for rule in np.unique(rules)]
                self.relevant[:, 0] = True
            case _:
                leaves = self._grow(everything, 3 if problem.structure == "tree" else 2)
        for number, rows in enumerate(leaves):
            if problem.structure == "tree":
                # Neighbouring leaves differ, or the condition between them would not be relevant.
                signs = (-1) ** number * rng.choice([-1, 1], self.scores.shape[1])
                signs[0] = (-1) ** number
                self.scores[rows] = signs * rng.uniform(0.7, 2.5, len(signs))
            else:
                self._add_rule(rows)

    def _split(self, rows, width):
        columns, self.unused = self.unused[:width], self.unused[width:]
        weights = self.rng.choice([-1, 1], width) * self.rng.uniform(0.6, 1.4, width)
        along = self.standard[:, columns] @ weights
        known = along[:CALIBRATION_ROWS][rows[:CALIBRATION_ROWS]]
        low = along <= np.quantile(known, self.rng.uniform(0.2, 0.8), method="lower")
        self.relevant[np.ix_(rows, columns)] = True
        return [rows & low, rows & ~low]

    def _grow(self, rows, depth):
        """The first side always splits again, and the second does so half of the time."""
        if depth == 0:
            return [rows]
        first, second = self._split(rows, 1)
        return self._grow(first, depth - 1) + self._grow(second, (depth - 1) * self.rng.integers(2))

    def _add_rule(self, rows):
        """One to four terms. Rules draw on the same columns, so they may share some."""
        rng, width = self.rng, self.scores.shape[1]
        unused = list(7 + rng.permutation(8))
        self.scores[rows] = rng.normal(0, 0.5, width)
        for _ in range(rng.integers(1, 5) if width == 1 else rng.integers(3, 5)):
            columns, name = [unused.pop()], rng.choice(list(TERMS))
            if name in PAIRED:
                columns.append(unused.pop())
            first, second = (self._number(column) for column in (columns[0], columns[-1]))
            term = _standardised(1.0 * TERMS[name](first, second, rng.uniform(-1, 1))).clip(-4, 4)
            weights = rng.choice([-1, 1], width) * rng.uniform(0.6, 1.6, width)
            self.scores[rows] += term[rows, None] * (
                weights if width == 1 else rng.normal(0, 3, width)
            )
            self.relevant[np.ix_(rows, columns)] = True

    def _number(self, column):
        """A category stands for evenly spaced numbers, in a random order."""
        if self.problem.kinds[column] != "category":
            return self.standard[:, column]
        numbers = self.rng.permutation(np.linspace(-1.6, 1.6, self.problem.levels[column]))
        return numbers[self.values[:, column].astype(int)]


def _standardised(values):
    known = values[:CALIBRATION_ROWS]
    return (values - known.mean(0)) / known.std(0)
