"""Compares supplied predictions with the bundle's own, to notice that the user model has changed.

Each check marks the rows that disagree. `invase audit` and the alert `InvaseModelChanged` both
test whether the share of those rows is significantly over the check's limit.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from invase_service.arrays import Floats, Mask
from invase_service.bundle.audit_records import ExplainedModel
from invase_service.bundle.manifest import Manifest, Target
from invase_service.engine.predictions import decide
from invase_service.engine.supplied_predictions import DECIMALS, ROUNDING_ERROR

Check = Literal["mismatch", "distance", "label"]
# The minimum effect size: how far each check's share must rise. A few rows may mismatch because
# an exported tree rounds its thresholds. The others are an audit's for coverage and accuracy.
MIN_RISE: dict[Check, float] = {"mismatch": 0.01, "distance": 0.05, "label": 0.03}
# Two runtimes of one model may differ by this much, in probability or the target's standard
# deviations, and by this share of a value, which is some tens of float32 steps.
NOISE, RELATIVE_NOISE = 0.0005, 4e-6
# The normal quantile of a one-sided 99.5% confidence bound.
Z = 2.576


class Level(NamedTuple):
    """Shares of rows that disagree."""

    audited: float
    limit: float
    """The most that an unchanged model is taken to give."""


class Agreement:
    """The checks that a bundle supports. One that explains no user model has none."""

    def __init__(self, manifest: Manifest) -> None:
        self._target, metrics = manifest.target, manifest.metrics
        self._explained = explained = metrics.explained if metrics else None
        self.levels: dict[Check, Level] = {}
        if explained and explained.bundled:
            self.levels["mismatch"] = Level(0.0, MIN_RISE["mismatch"])
        elif explained and metrics:
            for check, share in _audited_shares(explained).items():
                limit = max(share + MIN_RISE[check], _upper_bound(share, metrics.rows))
                self.levels[check] = Level(share, min(limit, 1.0))

    def disagreements(self, supplied: Floats, own: Floats) -> dict[Check, Mask]:
        """The rows that fail each check. Values are in the target's units."""
        target, explained = self._target, self._explained
        if explained is None:
            return {}
        if target.classes and explained.labels_only and not explained.bundled:
            # The audited levels are those of labels, so probabilities count as their label.
            supplied = np.eye(len(target.classes))[decide(target, supplied)]
        excess = (differences(target, supplied, own) - _tolerance(target, supplied)).max(1)
        if explained.bundled:
            return {"mismatch": excess > 0}
        found: dict[Check, Mask] = {"distance": excess > explained.rest_90}
        if "label" in self.levels:
            found["label"] = (decide(target, supplied) != decide(target, own)) & (excess > 0)
        return found


def differences(target: Target, supplied: Floats, own: Floats) -> Floats:
    """The absolute difference in each class's probability, or in the value."""
    # A one-vs-all model's probabilities do not add up to 1, and supplied ones do.
    own = own / own.sum(1, keepdims=True) if target.classes else own[:, :1]
    apart: Floats = abs(supplied - own)
    return apart


def _tolerance(target: Target, supplied: Floats) -> Floats:
    """How far rounding and arithmetic can move each supplied number."""
    if target.classes:
        # Scaling a row to add up to 1 spreads every class's rounding error over the others.
        return NOISE + ROUNDING_ERROR * (1 + len(target.classes) * supplied)
    noise = RELATIVE_NOISE * abs(supplied)
    # Only a value that looks rounded gets that allowance, which would hide any change in a target
    # whose values are all small.
    is_rounded = abs(supplied - supplied.round(DECIMALS)) <= noise
    tolerance: Floats = NOISE * target.scale + noise + ROUNDING_ERROR * is_rounded
    return tolerance


def _audited_shares(explained: ExplainedModel) -> dict[Check, float]:
    # `rest_90` was measured on the masked prediction. The full one sees more, so it is seldom
    # much further off.
    shares: dict[Check, float] = {"distance": 0.1}
    if rows := sum(label.rows for label in explained.agreement):
        shares["label"] = sum(label.rows * (1 - label.full) for label in explained.agreement) / rows
    return shares


def _upper_bound(share: float, rows: int) -> float:
    """Wilson's bound, since training's held-out rows are a sample too."""
    spread = Z * math.sqrt(rows * share * (1 - share) + Z**2 / 4)
    return (rows * share + Z**2 / 2 + spread) / (rows + Z**2)
