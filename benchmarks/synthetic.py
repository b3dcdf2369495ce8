"""The INVASE paper's sets, whose relevant features are known for every row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

PAPER = [f"syn{number}" for number in range(1, 7)]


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


def paper_set(number, x):
    if number <= 3:
        return switch(x, [(np.ones(len(x), bool), paper_rule(number, x), [])])
    first, second = {4: (1, 2), 5: (1, 3), 6: (2, 3)}[number]
    low = x[:, 10] < 0
    return switch(x, [(low, paper_rule(first, x), [10]), (~low, paper_rule(second, x), [10])])


def categorical_switch(x, rng):
    region = rng.choice(["north", "south", "east", "west", "coast", "islands"], len(x))
    groups = [("north", "coast"), ("south", "islands"), ("east", "west")]
    branches = [(np.isin(region, g), paper_rule(i + 1, x), [10]) for i, g in enumerate(groups)]
    return *switch(x, branches), {10: region}


def generate(name, rows, dimensions, seed, layout_seed=0):
    """One of `PAPER`, or `categorical_switch`. A `layout_seed` shuffles the columns alike."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, dimensions))
    if name in PAPER:
        g, relevant, shown = *paper_set(int(name[-1]), x), {}
    else:
        g, relevant, shown = categorical_switch(x, rng)
    order = np.random.default_rng(layout_seed).permutation(dimensions)
    frame = pd.DataFrame({f"x{column + 1}": shown.get(column, x[:, column]) for column in order})
    ideal = 1 / (1 + np.exp(np.clip(g, -50, 50)))
    return Sample(frame, (rng.random(rows) < ideal).astype(int), relevant[:, order], ideal)


def discovery_rates(selected, relevant):
    """TPR and FDR in percent, taken per row and then averaged."""
    found = (selected & relevant).sum(1)
    false = (selected & ~relevant).sum(1) / np.maximum(selected.sum(1), 1)
    return 100 * (found / relevant.sum(1)).mean(), 100 * false.mean()
