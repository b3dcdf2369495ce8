"""Whether a column that was left out explains the outputs that the features cannot."""

from collections.abc import Mapping

import numpy as np
import torch

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import Driver

# The chance that an audit accuses any column by luck.
FALSE_ALARMS = 0.001
# Many rows make any trifle significant. So a column must also account for this share of the
# surrogate's error, and for this share of the outputs' variance, which is (1/20 of their spread)².
ERROR_SHARE, OUTPUT_SHARE = 0.05, 0.0025
# True labels go with a model's outputs at least this closely, as few single inputs do.
LABEL_SHARE = 0.25
# Odds beyond 99 to 1 decide nothing, and their logarithms would outweigh all other rows.
LEAST_PROBABILITY = 0.01
MOST_CLASSES = 5
# Fewer rows cannot spare what the fit below takes.
MIN_ROWS = 20


def drivers(
    columns: Mapping[str, Indices], theirs: Floats, surrogate: Floats, truth: Floats | None
) -> list[Driver]:
    """`columns` gives each row's group of like values. The others have a column for each class."""
    if len(theirs) < MIN_ROWS or not columns:
        return []
    width = theirs.shape[1]
    watched = np.argsort(-theirs.var(0))[: 1 if width == 2 else MOST_CLASSES]
    if width > 1:
        theirs, surrogate = _log_odds(theirs), _log_odds(surrogate)
    level, found = FALSE_ALARMS / len(columns) / len(watched), dict[str, Driver]()
    for index in watched:
        output = theirs[:, index].astype(np.float64)
        error = _unexplained(
            output, surrogate[:, index], None if truth is None else truth[:, index]
        )
        for name, groups in columns.items():
            share = _share(error, groups)
            is_material = share * error.var() >= OUTPUT_SHARE * output.var() > 0
            if share >= ERROR_SHARE and is_material and _chance(error, groups) < level:
                could_be = truth is None and (width == 1 or len(np.unique(groups)) <= width)
                like_labels = could_be and _share(output, groups) >= LABEL_SHARE
                found.setdefault(name, Driver(column=name, share=share, like_labels=like_labels))
    return sorted(found.values(), key=lambda driver: -driver.share)


def _log_odds(chances: Floats) -> Floats:
    held = chances.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    odds: Floats = np.log(held / (1 - held))
    return odds


def _unexplained(output: Floats, surrogate: Floats, truth: Floats | None) -> Floats:
    """The error that is left once the surrogate is recalibrated.

    A timid surrogate errs along with its inputs, and a model that memorised these rows errs along
    with their labels. Neither should count against a column that merely goes with those.
    """
    terms = [surrogate.astype(np.float64) ** power for power in range(4)]
    if truth is not None:
        terms += [np.nan_to_num(truth), np.isnan(truth).astype(np.float64)]
    design = np.stack(terms, 1)
    error: Floats = output - design @ np.linalg.lstsq(design, output)[0]
    return error


def _between(values: Floats, groups: Indices) -> tuple[float, int]:
    """The share of the variance that lies between groups, and its degrees of freedom."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(places, values - values.mean()) / sizes
    return float(sizes @ means**2 / len(values) / (values.var() or 1)), len(sizes) - 1


def _share(values: Floats, groups: Indices) -> float:
    """Less what as many groups would explain by chance."""
    share, freedom = _between(values, groups)
    return 1 - (1 - share) * (len(values) - 1) / max(1, len(values) - 1 - freedom)


def _chance(values: Floats, groups: Indices) -> float:
    """The p-value of Kruskal and Wallis's test. It uses ranks, so wild rows cannot sway it."""
    share, freedom = _between(values.argsort().argsort().astype(np.float64), groups)
    halves = torch.tensor([freedom, (len(values) - 1) * share], dtype=torch.float64) / 2
    return float(torch.special.gammaincc(*halves))
