"""Recursive partitioning of a table into regions that follow different regressions.

A candidate cut is kept if a stepwise regression on each side has a lower penalised deviance than
one regression on both.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.cuts import (
    CATEGORY_PENALTY,
    MIN_REGION_ROWS,
    NOISE_Z_SQUARED,
    Cut,
    best_threshold,
    candidate_cuts,
)
from invase_training.methods.table.teacher.terms import MAX_ROWS, RegressionTerms, Stepwise

# A cut is not tried if its evidence is this many times weaker than the best one's.
MAX_WEAKER = 5
# An oblique split is found by coordinate search, adding these multiples of a column's standard
# score. Each candidate is scored at this many thresholds, within this range.
OBLIQUE_STEPS = torch.tensor([sign * 2.0**power for power in range(-6, 2) for sign in (-1, 1)])
MAX_OBLIQUE_STEPS, THRESHOLD_BINS, THRESHOLD_RANGE = 8, 1024, 4
# The sides' regressions and the oblique split are optimised alternately.
MAX_ALTERNATIONS = 5


@dataclass(frozen=True)
class Switch:
    """A split. A row moves to a new region if the parts of its codes sum to more than zero."""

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
    """Grows the partition best-first."""
    regions, config = Regions(), terms.table.config
    least = config.rule_min_gain * max(Stepwise(terms, rows).saved, 0)
    best = {0: _best_switch(terms, rows[:MAX_ROWS], config.first_cuts_tried, least / 2)}
    while found := [at for at in best if best[at].saved > least]:
        region = max(found, key=lambda at: best[at].saved)
        regions.switches.append((region, best[region]))
        parts = regions.split(terms.table.codes, rows)
        if len(parts) == config.rule_regions:
            break
        for at in (region, len(parts) - 1):
            best[at] = _best_switch(terms, parts[at][:MAX_ROWS], config.later_cuts_tried, least)
    return regions


def _best_switch(terms: RegressionTerms, rows: Tensor, tried: int, min_evidence: float) -> Switch:
    """Regressions are fitted only for the cuts with most evidence."""
    if len(rows) < 2 * MIN_REGION_ROWS or len(terms.columns) < 2:
        return Switch({})
    cuts = sorted(candidate_cuts(terms, rows), key=lambda cut: -cut.evidence)[:tried]
    least = max(NOISE_Z_SQUARED, min_evidence, cuts[0].evidence / MAX_WEAKER)
    cuts = [cut for cut in cuts if cut.evidence > least]
    if not cuts:
        return Switch({})
    whole = Stepwise(terms, rows)
    refined = (_refine_cut(terms, rows, cut, whole.cost) for cut in cuts)
    # One column of an oblique split may save nothing alone, so every cut is tried as its start.
    switches = (_oblique_switch(terms, rows, *found, whole.cost) for found in refined)
    return max(switches, key=lambda switch: switch.saved)


def _fit_sides(terms: RegressionTerms, rows: Tensor, leaving: Tensor) -> tuple[float, Tensor]:
    """Fits each side. Gives the cost if every row stayed, and what each gains by leaving."""
    stays, leaves = Stepwise(terms, rows[~leaving]), Stepwise(terms, rows[leaving])
    gains = stays.deviances(rows) - leaves.deviances(rows)
    return stays.cost + leaves.cost + float(gains[leaving].sum()), gains


def _refine_cut(
    terms: RegressionTerms, rows: Tensor, cut: Cut, uncut: float
) -> tuple[Switch, Tensor]:
    """Moves the cut to where its sides' regressions fit best. Also returns each row's gain."""
    codes = terms.table.codes[rows, cut.column]
    cost, gains = _fit_sides(terms, rows, cut.side[codes])
    by_code = torch.zeros(len(cut.side)).index_add_(0, codes, gains)
    is_ordered = terms.table.columns[cut.column].centres is not None
    order = torch.arange(len(by_code)) if is_ordered else by_code.argsort()
    _, side = best_threshold(-by_code[order].cumsum(0), order, codes)
    cost += _split_penalty(terms.table, cut.column, rows) - float(by_code[side].sum())
    return Switch({cut.column: side.float() - 0.5}, uncut - cost), gains


def _split_penalty(table: TrainingTable, column: int, rows: Tensor) -> float:
    """The deviance that the best of all possible cuts would save by chance."""
    place = 2 * math.log(len(rows))
    if table.columns[column].centres is None:
        place = max(place, CATEGORY_PENALTY * len(table.codes[rows, column].unique()))
    return place + 2 * math.log(len(table.columns))


def _oblique_switch(
    terms: RegressionTerms, rows: Tensor, switch: Switch, gains: Tensor, uncut: float
) -> Switch:
    """An oblique split, on a weighted sum of columns, if it outweighs each column's penalty."""
    table, (first,) = terms.table, switch.parts
    ordered = [c for c in terms.columns.tolist() if table.columns[c].centres is not None]
    if first not in ordered:
        return switch
    codes, penalty = table.codes[rows], _split_penalty(table, first, rows)
    scales = {column: table.columns[column].scales()[2] for column in ordered}
    values = torch.stack([scales[column][codes[:, column]] for column in ordered])
    weights = torch.tensor([float(column == first) for column in ordered])
    cost = uncut - switch.saved - penalty + float(gains[switch(codes) > 0].sum())
    for _ in range(MAX_ALTERNATIONS):
        weights, threshold = _search_direction(values, weights, gains, penalty)
        parts = {c: w * scales[c] for c, w in zip(ordered, weights, strict=True) if w}
        anchor = next(iter(parts))
        parts[anchor] -= threshold
        leaving = Switch(parts)(codes) > 0
        saved = uncut - cost + float(gains[leaving].sum()) - penalty * len(parts)
        smaller = min(leaving.sum(), (~leaving).sum())
        if len(parts) == 1 or saved <= switch.saved or smaller < MIN_REGION_ROWS:
            break
        switch = Switch(parts, saved)
        cost, gains = _fit_sides(terms, rows, leaving)
    return switch


def _search_direction(
    values: Tensor, weights: Tensor, gains: Tensor, penalty: float
) -> tuple[Tensor, float]:
    """Weights for the columns' `values`, and a threshold past which the rows gain most."""
    best, threshold, units = -math.inf, 0.0, torch.eye(len(weights))
    for _ in range(MAX_OBLIQUE_STEPS):
        perturbed = (weights + OBLIQUE_STEPS[:, None, None] * units).flatten(0, 1)
        tried = torch.nn.functional.normalize(torch.cat([perturbed, weights * (1 - units)]))
        indices = (
            (tried @ values)
            .add_(THRESHOLD_RANGE)
            .mul_(THRESHOLD_BINS / (2 * THRESHOLD_RANGE))
            .clamp_(0, THRESHOLD_BINS - 1)
        )
        binned = torch.zeros(len(tried), THRESHOLD_BINS)
        binned.scatter_add_(1, indices.long(), gains.expand_as(indices))
        below, place = binned.cumsum(1).min(1)
        objective = -below - penalty * (tried != 0).sum(1)
        objective[~tried.any(1)] = -math.inf
        if objective.max() <= best:
            break
        at = int(objective.argmax())
        best, weights = float(objective[at]), tried[at]
        threshold = (int(place[at]) + 1) * 2 * THRESHOLD_RANGE / THRESHOLD_BINS - THRESHOLD_RANGE
        if weights.count_nonzero() == 1:
            break
    return weights, threshold
