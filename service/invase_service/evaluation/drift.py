"""Whether columns and reasons are spread as they were in training.

A shift counts if it is too sure to be chance and too large to be a trifle. The test takes both sets
of rows as samples, so a small training table does not raise false alarms.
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

# The chance of any false alarm in an audit, among all columns and reasons together.
FALSE_ALARMS = 0.01
# The usual line for a population stability index. A shift of half a standard deviation gives 0.24.
LEAST_INDEX = 0.1
# An empty bin counts as this share, or as half a row if that is more. The index takes its log.
LEAST_SHARE = 0.001
MOST_NAMED = 10


@dataclass
class Counts:
    """The rows in each of some named bins, in training and now."""

    names: list[str]
    before: Floats | Indices
    now: Floats | Indices

    def table(self) -> Floats:
        both = np.array([self.before, self.now], dtype=float)
        return both[:, both.any(0)]

    def shift(self, is_sure: bool) -> Drift:
        table = self.table()
        before, now = np.maximum(np.maximum(table, 0.5) / table.sum(1)[:, None], LEAST_SHARE)
        index = float(stats.entropy(now, before) + stats.entropy(before, now))
        shares = (counts / counts.sum() for counts in (self.before, self.now))
        bins = [of for of in zip(self.names, *shares, strict=True) if of[1] or of[2]]
        return Drift(score=index, drifted=is_sure and index >= LEAST_INDEX, bins=bins)


def chance_of(table: Floats | Indices) -> float:
    """The G-test's p-value that all the rows of a table of counts share one distribution."""
    return float(stats.chi2_contingency(table[:, table.any(0)], lambda_="log-likelihood").pvalue)


def find_drift(
    manifest: Manifest, histograms: list[Indices], tally: Accumulator
) -> tuple[dict[str, Drift], dict[str, Drift]]:
    """Of the columns, and of the reasons."""
    columns = {
        feature.name: _column(feature, now, manifest.settings.rows)
        for feature, now in zip(manifest.features, histograms, strict=True)
    }
    reasons = _reasons(manifest, tally)
    chances = [chance_of(counts.table()) for counts in [*columns.values(), *reasons.values()]]
    sure = iter((stats.false_discovery_control(chances) < FALSE_ALARMS).tolist())
    of_columns = {name: counts.shift(next(sure)) for name, counts in columns.items()}
    return of_columns, {name: counts.shift(next(sure)) for name, counts in reasons.items()}


def drift_findings(
    manifest: Manifest, columns: dict[str, Drift], reasons: dict[str, Drift]
) -> list[Finding]:
    found = _named("drift", "The column {} has shifted: it is {}.", columns)
    found += _named("reasons_shifted", "As a reason, {} has shifted: it {}.", reasons)
    if not all(feature.histogram for feature in manifest.features):
        message = (
            "This version does not record how its training rows were spread. Columns were only "
            "checked for new categories, new gaps and values outside their range, and reasons "
            "only for how often they are given. Retrain it to check the rest."
        )
        found.append(Finding(code="partly_checked", message=message))
    return found


def drifted(shifts: dict[str, Drift]) -> list[tuple[str, Drift]]:
    """The largest first."""
    return sorted((of for of in shifts.items() if of[1].drifted), key=lambda of: -of[1].score)


def _named(code: str, sentence: str, shifts: dict[str, Drift]) -> list[Finding]:
    worst = drifted(shifts)
    messages = [sentence.format(quote(name), shift.change) for name, shift in worst[:MOST_NAMED]]
    if len(worst) > MOST_NAMED:
        messages[-1] += f" {len(worst) - MOST_NAMED:,} more have shifted less."
    return [Finding(code=code, message=message) for message in messages]


def _column(feature: Feature, now: Indices, trained_rows: int) -> Counts:
    names = bin_names(feature)
    if feature.histogram:
        counts = Counts(names, np.array(feature.histogram.counts), now)
    else:
        counts = Counts(names, _at_best(feature, now / now.sum(), trained_rows), now)
    if feature.kind != "date" or _are_earlier(counts):
        return counts
    # Later dates are normal, which leaves only the gaps to compare.
    before, after = (np.array([c[MISSING], c[UNSEEN:].sum()]) for c in (counts.before, now))
    return Counts([names[MISSING], "given"], before, after)


def _are_earlier(counts: Counts) -> bool:
    """Whether dates lie in earlier bins than they did. Later ones than any are in the last bin."""
    places = np.arange(len(counts.names) - UNSEEN)
    before, now = (c[UNSEEN:] for c in (counts.before, counts.now))
    return bool(now @ places * before.sum() < before @ places * now.sum())


def _at_best(feature: Feature, shares: Floats, rows: int) -> Floats:
    """Of the training counts that an older manifest allows, those most like the `shares` now."""
    counts = np.zeros(FIRST_VALUE + 1)
    counts[MISSING] = shares[MISSING] * rows * feature.has_missing
    # A row is unlike all the others only if it is the least, the greatest or alone in its category.
    counts[UNSEEN] = min(shares[UNSEEN] * rows, len(feature.categories or []) or 2)
    counts[FIRST_VALUE] = max(rows - counts.sum(), 1)
    return counts


def _reasons(manifest: Manifest, tally: Accumulator) -> dict[str, Counts]:
    """A date is left out, since its being later changes its effect as a matter of course."""
    usual, metrics = manifest.reason_counts, manifest.metrics
    if usual:
        names = ["is not given", "raises the prediction", "lowers the prediction"]
        raises, lowers = np.array(usual.raises), np.array(usual.lowers)
        before = np.c_[usual.rows - raises - lowers, raises, lowers]
        now = np.c_[tally.rows - tally.selected, tally.raises, tally.selected - tally.raises]
    else:
        assert metrics
        names = ["is not given", "is given"]
        rates = np.array([metrics.selection_rates[name] for name in manifest.feature_names])
        before = np.c_[1 - rates, rates] * metrics.rows
        now = np.c_[tally.rows - tally.selected, tally.selected]
    return {
        feature.name: Counts(names, before[i], now[i])
        for i, feature in enumerate(manifest.features)
        if feature.kind != "date" and (before[i, 1:].any() or now[i, 1:].any())
    }
