"""Tests whether a left-out column explains the surrogate's residuals on the user model."""

from collections.abc import Mapping

import numpy as np
from scipy import stats

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import Driver

# The significance level for all columns together (Bonferroni correction).
SIGNIFICANCE_LEVEL = 0.001
# Minimum effect sizes, since with many rows any effect is significant: a share of the residual
# variance, and a share of the outputs' variance (1/20 of their standard deviation, squared).
ERROR_SHARE, OUTPUT_SHARE = 0.05, 0.0025
# True labels explain at least this share of a model's outputs, which few single inputs do.
LABEL_SHARE = 0.25
# Probabilities are clipped, since extreme log-odds would outweigh all other rows.
MIN_PROBABILITY = 0.01
MAX_TESTED_CLASSES = 5
# Fewer rows leave too few degrees of freedom after the recalibration.
MIN_ROWS = 20


def drivers(
    columns: Mapping[str, Indices], outputs: Floats, surrogate: Floats, truth: Floats | None
) -> list[Driver]:
    """`columns` gives each row's bin in each column. The arrays have one column per class."""
    if len(outputs) < MIN_ROWS or not columns:
        return []
    width = outputs.shape[1]
    tested_classes = np.argsort(-outputs.var(0))[: 1 if width == 2 else MAX_TESTED_CLASSES]
    if width > 1:
        outputs, surrogate = _log_odds(outputs), _log_odds(surrogate)
    level, found = SIGNIFICANCE_LEVEL / len(columns) / len(tested_classes), dict[str, Driver]()
    for index in tested_classes:
        output = outputs[:, index].astype(np.float64)
        error = _residuals(output, surrogate[:, index], None if truth is None else truth[:, index])
        for name, groups in columns.items():
            share = _adjusted_r2(error, groups)
            is_material = share * error.var() >= OUTPUT_SHARE * output.var() > 0
            if share >= ERROR_SHARE and is_material and _kruskal_p_value(error, groups) < level:
                could_be = truth is None and (width == 1 or len(np.unique(groups)) <= width)
                like_labels = could_be and _adjusted_r2(output, groups) >= LABEL_SHARE
                found.setdefault(name, Driver(column=name, share=share, like_labels=like_labels))
    return sorted(found.values(), key=lambda driver: -driver.share)


def _log_odds(probabilities: Floats) -> Floats:
    clipped = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    odds: Floats = np.log(clipped / (1 - clipped))
    return odds


def _residuals(output: Floats, surrogate: Floats, truth: Floats | None) -> Floats:
    """The residuals after recalibrating the surrogate.

    An underconfident surrogate's errors correlate with its inputs, and an overfitted user model's
    with the labels. Neither should implicate a column that only correlates with those.
    """
    terms = [surrogate.astype(np.float64) ** power for power in range(4)]
    if truth is not None:
        terms += [np.nan_to_num(truth), np.isnan(truth).astype(np.float64)]
    design = np.stack(terms, 1)
    error: Floats = output - design @ np.linalg.lstsq(design, output)[0]
    return error


def _between_group_variance(values: Floats, groups: Indices) -> tuple[float, int]:
    """The share of the variance that lies between groups, and its degrees of freedom."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(places, values - values.mean()) / sizes
    return float(sizes @ means**2 / len(values) / (values.var() or 1)), len(sizes) - 1


def _adjusted_r2(values: Floats, groups: Indices) -> float:
    """The share of variance that the groups explain, adjusted for their number."""
    share, freedom = _between_group_variance(values, groups)
    return 1 - (1 - share) * (len(values) - 1) / max(1, len(values) - 1 - freedom)


def _kruskal_p_value(values: Floats, groups: Indices) -> float:
    """The Kruskal-Wallis p-value. The test uses ranks, so it is robust to outliers."""
    share, freedom = _between_group_variance(values.argsort().argsort().astype(np.float64), groups)
    return float(stats.chi2.sf((len(values) - 1) * share, freedom))
