"""Data whose relevant features are known for every row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

PAPER = [f"syn{number}" for number in range(1, 7)]
VARIANTS = ["far_switch", "skewed_correlated", "everyday_units", "categorical_switch", "four_rules"]
VARIANTS += ["combined_switch"]


@dataclass
class Sample:
    frame: pd.DataFrame
    labels: np.ndarray
    relevant: np.ndarray
    ideal: np.ndarray
    """The true probability of label 1, or the true mean."""


def paper_rule(number, x):
    """g and the relevant columns of Syn1, Syn2 or Syn3."""
    if number == 1:
        return x[:, 0] * x[:, 1], [0, 1]
    if number == 2:
        return (x[:, 2:6] ** 2).sum(1) - 4, [2, 3, 4, 5]
    g = -10 * np.sin(0.2 * x[:, 6]) + abs(x[:, 7]) + x[:, 8] + np.exp(-x[:, 9]) - 2.4
    return g, [6, 7, 8, 9]


def switch(x, branches):
    """Join branches of (rows, (g, relevant columns), switch columns)."""
    g, relevant = np.zeros(len(x)), np.zeros(x.shape, bool)
    for rows, (values, columns), switches in branches:
        g[rows] = values[rows]
        relevant[np.ix_(rows, columns + switches)] = True
    return g, relevant


def paper_set(number, x, threshold=0.0):
    if number <= 3:
        return switch(x, [(np.ones(len(x), bool), paper_rule(number, x), [])])
    first, second = {4: (1, 2), 5: (1, 3), 6: (2, 3)}[number]
    low = x[:, 10] < threshold
    return switch(x, [(low, paper_rule(first, x), [10]), (~low, paper_rule(second, x), [10])])


def far_switch(x, rng):
    return *paper_set(6, x, threshold=0.95), {}


def skewed_correlated(x, rng):
    """Neighbouring columns correlate at 0.5, and every column is shown log-normal."""
    for column in range(1, x.shape[1]):
        x[:, column] = 0.5 * x[:, column - 1] + 0.75**0.5 * x[:, column]
    return *paper_set(5, x, threshold=-0.3), dict(enumerate(np.exp(x).T))


def everyday_units(x, rng):
    """A loan book: the young are judged on income and debt, the rest on score and years."""
    age = rng.integers(18, 80, len(x))
    income, debt = np.round(np.exp(10.6 + 0.6 * x[:, 1]), -2), rng.gamma(2, 6000, len(x)).round()
    score, years = (680 + 60 * x[:, 3]).round(), rng.poisson(6, len(x))
    young = (1.5 * np.log((debt + 1000) / income) + 2, [1, 2])
    older = ((680 - score) / 45 + 1.8 * (years < 5) - 0.5, [3, 4])
    shown = {0: age, 1: income, 2: debt, 3: score, 4: years, 5: 1e-6 * x[:, 5], 6: 1e9 + x[:, 6]}
    return *switch(x, [(age < 37, young, [0]), (age >= 37, older, [0])]), shown


def categorical_switch(x, rng):
    region = rng.choice(["north", "south", "east", "west", "coast", "islands"], len(x))
    groups = [("north", "coast"), ("south", "islands"), ("east", "west")]
    branches = [(np.isin(region, g), paper_rule(i + 1, x), [10]) for i, g in enumerate(groups)]
    return *switch(x, branches), {10: region}


def four_rules(x, rng):
    """x11 picks a side, and on each side another column picks the rule."""
    low, left, right = x[:, 10] < 0.25, x[:, 8] < -0.2, x[:, 9] < 0.3
    branches = [
        (low & left, (2 * x[:, 0] - 1.5 * x[:, 1], [0, 1]), [10, 8]),
        (low & ~left, (2 * x[:, 2] * x[:, 3], [2, 3]), [10, 8]),
        (~low & right, (3 * np.sin(1.5 * x[:, 4]), [4]), [10, 9]),
        (~low & ~right, (x[:, 5] ** 2 - 1 + 1.5 * x[:, 6], [5, 6]), [10, 9]),
    ]
    return *switch(x, branches), {}


def combined_switch(x, rng):
    """Syn4, but the sum of two columns picks the rule."""
    low = x[:, 9] + x[:, 10] < 0
    return *switch(x, [(low, paper_rule(1, x), [9, 10]), (~low, paper_rule(2, x), [9, 10])]), {}


def generate(name, rows, dimensions, seed, layout_seed=0):
    """Samples with one `layout_seed` have their columns shuffled alike.

    `regression` is `categorical_switch` with g plus noise as its target.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, dimensions))
    if name in PAPER:
        g, relevant, shown = *paper_set(int(name[-1]), x), {}
    else:
        makers = [far_switch, skewed_correlated, everyday_units, categorical_switch, four_rules]
        makers += [combined_switch]
        by_name = {maker.__name__: maker for maker in makers} | {"regression": categorical_switch}
        g, relevant, shown = by_name[name](x, rng)
    order = np.random.default_rng(layout_seed).permutation(dimensions)
    frame = pd.DataFrame({f"x{column + 1}": shown.get(column, x[:, column]) for column in order})
    if name == "regression":
        return Sample(frame, g + 0.5 * rng.normal(size=rows), relevant[:, order], g)
    ideal = 1 / (1 + np.exp(np.clip(g, -50, 50)))
    return Sample(frame, (rng.random(rows) < ideal).astype(int), relevant[:, order], ideal)


def discovery_rates(selected, relevant):
    """TPR and FDR in percent, taken per row and then averaged."""
    found = (selected & relevant).sum(1)
    false = (selected & ~relevant).sum(1) / np.maximum(selected.sum(1), 1)
    return 100 * (found / relevant.sum(1)).mean(), 100 * false.mean()
