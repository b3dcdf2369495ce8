"""Cutting a table where its rule changes.

A likely cut is kept if a stepwise regression on each side is cheaper than one on both.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.cuts import (
    CATEGORY_PRICE,
    CHANCE,
    MIN_REGION_ROWS,
    Cut,
    likely_cuts,
    peak,
)
from invase_training.methods.table.teacher.terms import MAX_ROWS, RegressionTerms, Stepwise

# Each region costs a search of its own, and leaves the others fewer rows.
MAX_REGIONS = 8
# Trying a cut costs regressions, so only the likeliest few are tried, and none whose evidence is
# this many times weaker than the best one's.
MAX_TRIED, MAX_WEAKER = 3, 3
# A switch must add this share to what one regression explains. Lesser ones are left to the trees.
MIN_GAIN = 0.1
# A threshold is tilted by adding one of these multiples of a column's standard score, again and
# again. Each tilt is judged at so many places, within this reach of the threshold.
TILTS = torch.tensor([sign * 2.0**power for power in range(-6, 2) for sign in (-1, 1)])
MAX_TILTS, PLACES, REACH = 8, 1024, 4
# The sides' regressions and the tilt improve each other, so they take turns.
MAX_TURNS = 3


@dataclass(frozen=True)
class Switch:
    """A row leaves for a new region if the parts of its codes add up to more than zero."""

    parts: dict[int, Tensor]
    """For each of one or more columns, a number for each code."""
    saved: float = 0
    """The cost that it saves, in deviance."""

    def __call__(self, codes: Tensor) -> Tensor:
        return torch.stack([part[codes[:, column]] for column, part in self.parts.items()]).sum(0)


class Regions:
    """The table cut at its switches. Called, it gives each row's region."""

    def __init__(self) -> None:
        self.switches: list[tuple[int, Switch]] = []

    def __call__(self, codes: Tensor) -> Tensor:
        regions = torch.zeros(len(codes), dtype=torch.long)
        for new, (old, switch) in enumerate(self.switches, 1):
            regions[(regions == old) & (switch(codes) > 0)] = new
        return regions

    def split(self, codes: Tensor, rows: Tensor) -> list[Tensor]:
        """Those of `rows` that lie in each region."""
        regions = self(codes)[rows]
        return [rows[regions == region] for region in range(len(self.switches) + 1)]

    def columns(self) -> list[int]:
        return [column for _, switch in self.switches for column in switch.parts]


def find_regions(terms: RegressionTerms, rows: Tensor) -> Regions:
    """Strongest switch first."""
    regions = Regions()
    best = {0: _best_switch(terms, rows[:MAX_ROWS])}
    while found := [(region, switch) for region, switch in best.items() if switch]:
        region, switch = max(found, key=lambda pair: pair[1].saved)
        regions.switches.append((region, switch))
        parts = regions.split(terms.problem.codes, rows)
        if len(parts) == MAX_REGIONS:
            break
        best |= {at: _best_switch(terms, parts[at][:MAX_ROWS]) for at in (region, len(parts) - 1)}
    return regions


def _best_switch(terms: RegressionTerms, rows: Tensor) -> Switch | None:
    if len(rows) < 2 * MIN_REGION_ROWS or len(terms.columns) < 2:
        return None
    cuts = sorted(likely_cuts(terms, rows), key=lambda cut: -cut.evidence)[:MAX_TRIED]
    cuts = [cut for cut in cuts if cut.evidence > max(CHANCE, cuts[0].evidence / MAX_WEAKER)]
    if not cuts:
        return None
    whole = Stepwise(terms, rows)
    settled = (_settled(terms, rows, cut, whole.cost) for cut in cuts)
    best, gains = max(settled, key=lambda pair: pair[0].saved)
    if best.saved <= 0:
        return None
    best = _tilted(terms, rows, best, gains, whole.cost)
    return best if best.saved > MIN_GAIN * whole.saved else None


def _sides(terms: RegressionTerms, rows: Tensor, leaving: Tensor) -> tuple[float, Tensor]:
    """Fits each side. Gives the cost if every row stayed, and what each gains by leaving."""
    stays, leaves = Stepwise(terms, rows[~leaving]), Stepwise(terms, rows[leaving])
    gains = stays.deviances(rows) - leaves.deviances(rows)
    return stays.cost + leaves.cost + float(gains[leaving].sum()), gains


def _settled(terms: RegressionTerms, rows: Tensor, cut: Cut, uncut: float) -> tuple[Switch, Tensor]:
    """The cut moved to where its two sides' regressions part best, and each row's gain."""
    codes = terms.problem.codes[rows, cut.column]
    cost, gains = _sides(terms, rows, cut.side[codes])
    by_code = torch.zeros(len(cut.side)).index_add_(0, codes, gains)
    is_ordered = terms.problem.columns[cut.column].centres is not None
    order = torch.arange(len(by_code)) if is_ordered else by_code.argsort()
    _, side = peak(-by_code[order].cumsum(0), order, codes)
    cost += _price(terms.problem, cut.column, rows) - float(by_code[side].sum())
    return Switch({cut.column: side.float() - 0.5}, uncut - cost), gains


def _price(problem: TrainingTable, column: int, rows: Tensor) -> float:
    """The deviance that the best of all possible cuts would save by chance."""
    place = 2 * math.log(len(rows))
    if problem.columns[column].centres is None:
        place = max(place, CATEGORY_PRICE * len(problem.codes[rows, column].unique()))
    return place + 2 * math.log(len(problem.columns))


def _tilted(
    terms: RegressionTerms, rows: Tensor, switch: Switch, gains: Tensor, uncut: float
) -> Switch:
    """A threshold on a weighted sum of columns, if that repays the price of each."""
    problem, (first,) = terms.problem, switch.parts
    ordered = [c for c in terms.columns.tolist() if problem.columns[c].centres is not None]
    if first not in ordered:
        return switch
    codes, price = problem.codes[rows], _price(problem, first, rows)
    scales = {column: problem.columns[column].scales()[2] for column in ordered}
    values = torch.stack([scales[column][codes[:, column]] for column in ordered])
    weights = torch.tensor([float(column == first) for column in ordered])
    cost = uncut - switch.saved - price + float(gains[switch(codes) > 0].sum())
    for _ in range(MAX_TURNS):
        weights, threshold = _tilt(values, weights, gains, price)
        parts = {c: w * scales[c] for c, w in zip(ordered, weights, strict=True) if w}
        anchor = next(iter(parts))
        parts[anchor] -= threshold
        leaving = Switch(parts)(codes) > 0
        saved = uncut - cost + float(gains[leaving].sum()) - price * len(parts)
        smaller = min(leaving.sum(), (~leaving).sum())
        if len(parts) == 1 or saved <= switch.saved or smaller < MIN_REGION_ROWS:
            break
        switch = Switch(parts, saved)
        cost, gains = _sides(terms, rows, leaving)
    return switch


def _tilt(values: Tensor, weights: Tensor, gains: Tensor, price: float) -> tuple[Tensor, float]:
    """Weights for the columns' `values`, and a threshold past which the rows gain most."""
    best, threshold, units = -math.inf, 0.0, torch.eye(len(weights))
    for _ in range(MAX_TILTS):
        nudged = (weights + TILTS[:, None, None] * units).flatten(0, 1)
        tried = torch.nn.functional.normalize(torch.cat([nudged, weights * (1 - units)]))
        places = (tried @ values).add_(REACH).mul_(PLACES / (2 * REACH)).clamp_(0, PLACES - 1)
        binned = torch.zeros(len(tried), PLACES)
        binned.scatter_add_(1, places.long(), gains.expand_as(places))
        below, place = binned.cumsum(1).min(1)
        worth = -below - price * (tried != 0).sum(1)
        worth[~tried.any(1)] = -math.inf
        if worth.max() <= best:
            break
        at = int(worth.argmax())
        best, weights = float(worth[at]), tried[at]
        threshold = (int(place[at]) + 1) * 2 * REACH / PLACES - REACH
        if weights.count_nonzero() == 1:
            break
    return weights, threshold
