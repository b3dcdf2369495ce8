"""Detects drift in the columns and the reasons, relative to training.

Drift needs both significance (a G-test) and effect size (the population stability index, PSI). The
test is two-sample, so a small training table does not cause false alarms.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Feature, Manifest
from invase_service.errors import quote
from invase_service.evaluation.accumulator import Accumulator
from invase_service.evaluation.results import Drift
from invase_service.modalities.table.encoding import FIRST_VALUE, MISSING, UNSEEN
from invase_service.modalities.table.histograms import bin_names

# The false discovery rate over all columns and reasons (Benjamini-Hochberg).
SIGNIFICANCE_LEVEL = 0.01
# The conventional PSI threshold. Moving the mean by half a standard deviation gives 0.24.
MIN_PSI = 0.1
# The PSI takes logarithms, so an empty bin counts as this share or half a row, whichever is more.
MIN_BIN_SHARE = 0.001
MAX_NAMED = 10


@dataclass
class BinCounts:
    """A histogram's counts in training and in the audited data."""

    names: list[str]
    before: Floats | Indices
    now: Floats | Indices

    def table(self) -> Floats:
        both = np.array([self.before, self.now], dtype=float)
        return both[:, both.any(0)]

    def drift(self, is_significant: bool) -> Drift:
        table = self.table()
        before, now = np.maximum(np.maximum(table, 0.5) / table.sum(1)[:, None], MIN_BIN_SHARE)
        index = float(stats.entropy(now, before) + stats.entropy(before, now))
        shares = (counts / counts.sum() for counts in (self.before, self.now))
        bins = [item for item in zip(self.names, *shares, strict=True) if item[1] or item[2]]
        return Drift(score=index, drifted=is_significant and index >= MIN_PSI, bins=bins)


def g_test(table: Floats | Indices) -> float:
    """The G-test p-value for the hypothesis that all rows of `table` share one distribution."""
    return float(stats.chi2_contingency(table[:, table.any(0)], lambda_="log-likelihood").pvalue)


def find_drift(
    manifest: Manifest, histograms: list[Indices], accumulator: Accumulator
) -> tuple[dict[str, Drift], dict[str, Drift]]:
    """Returns the drift of each column, and the drift of each reason."""
    columns = {
        feature.name: _column_counts(feature, now, manifest.settings.rows)
        for feature, now in zip(manifest.features, histograms, strict=True)
    }
    reasons = _reason_counts(manifest, accumulator)
    p_values = [g_test(counts.table()) for counts in [*columns.values(), *reasons.values()]]
    significant = iter((stats.false_discovery_control(p_values) < SIGNIFICANCE_LEVEL).tolist())
    of_columns = {name: counts.drift(next(significant)) for name, counts in columns.items()}
    return of_columns, {name: counts.drift(next(significant)) for name, counts in reasons.items()}


def drift_findings(
    manifest: Manifest, columns: dict[str, Drift], reasons: dict[str, Drift]
) -> list[Finding]:
    found = _findings("drift", "The column {} has drifted: it is {}.", columns)
    found += _findings("reasons_shifted", "As a reason, {} has drifted: it {}.", reasons)
    if not all(feature.histogram for feature in manifest.features):
        message = (
            "This version does not record its training distribution. Columns were only checked "
            "for new categories, new missing values and out-of-range values, and reasons "
            "only for how often they are given. Retrain it to check the rest."
        )
        found.append(Finding(code="partly_checked", message=message))
    return found


def drifted(drifts: dict[str, Drift]) -> list[tuple[str, Drift]]:
    """The entries that have drifted, highest PSI first."""
    return sorted(
        (item for item in drifts.items() if item[1].drifted), key=lambda item: -item[1].score
    )


def _findings(code: str, sentence: str, drifts: dict[str, Drift]) -> list[Finding]:
    worst = drifted(drifts)
    messages = [sentence.format(quote(name), drift.change) for name, drift in worst[:MAX_NAMED]]
    if len(worst) > MAX_NAMED:
        messages[-1] += f" {len(worst) - MAX_NAMED:,} more have drifted less."
    return [Finding(code=code, message=message) for message in messages]


def _column_counts(feature: Feature, now: Indices, trained_rows: int) -> BinCounts:
    names = bin_names(feature)
    if feature.histogram:
        counts = BinCounts(names, np.array(feature.histogram.counts), now)
    else:
        counts = BinCounts(
            names, _closest_possible_counts(feature, now / now.sum(), trained_rows), now
        )
    if feature.kind != "date" or _are_earlier(counts):
        return counts
    # Later dates are expected, so only the rate of missing values is compared.
    before, after = (np.array([c[MISSING], c[UNSEEN:].sum()]) for c in (counts.before, now))
    return BinCounts([names[MISSING], "given"], before, after)


def _are_earlier(counts: BinCounts) -> bool:
    """Whether the mean bin is earlier than in training. Future dates are in the last bin."""
    indices = np.arange(len(counts.names) - UNSEEN)
    before, now = (c[UNSEEN:] for c in (counts.before, counts.now))
    return bool(now @ indices * before.sum() < before @ indices * now.sum())


def _closest_possible_counts(feature: Feature, shares: Floats, rows: int) -> Floats:
    """For a manifest with no histogram: the possible training counts closest to `shares`."""
    counts = np.zeros(FIRST_VALUE + 1)
    counts[MISSING] = shares[MISSING] * rows * feature.has_missing
    # A training row is unseen among the others only if it is an extreme or a singleton category.
    counts[UNSEEN] = min(shares[UNSEEN] * rows, len(feature.categories or []) or 2)
    counts[FIRST_VALUE] = max(rows - counts.sum(), 1)
    return counts


def _reason_counts(manifest: Manifest, accumulator: Accumulator) -> dict[str, BinCounts]:
    """Counts of each reason. Dates are omitted, since their effects naturally change over time."""
    usual, metrics = manifest.reason_counts, manifest.metrics
    if usual:
        names = ["is not given", "raises the prediction", "lowers the prediction"]
        raises, lowers = np.array(usual.raises), np.array(usual.lowers)
        before = np.c_[usual.rows - raises - lowers, raises, lowers]
        now = np.c_[
            accumulator.rows - accumulator.selected,
            accumulator.raises,
            accumulator.selected - accumulator.raises,
        ]
    else:
        assert metrics
        names = ["is not given", "is given"]
        rates = np.array([metrics.selection_rates[name] for name in manifest.feature_names])
        before = np.c_[1 - rates, rates] * metrics.rows
        now = np.c_[accumulator.rows - accumulator.selected, accumulator.selected]
    return {
        feature.name: BinCounts(names, before[i], now[i])
        for i, feature in enumerate(manifest.features)
        if feature.kind != "date" and (before[i, 1:].any() or now[i, 1:].any())
    }
