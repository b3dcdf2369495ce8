"""The 90% interval around a predicted number."""

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Calibration, Target


def intervals(target: Target, calibration: Calibration, predictions: Floats) -> Floats:
    """A low and a high bound for each value and std. All are in the target's units."""
    values = predictions[:, 0]
    places = (values - target.centre) / target.scale
    widths = target.scale * (predictions[:, 1] / target.scale) ** calibration.power
    bounds = np.empty((len(values), 2))
    bounds[:, 0] = values - widths * np.interp(places, calibration.knots, calibration.below)
    bounds[:, 1] = values + widths * np.interp(places, calibration.knots, calibration.above)
    if target.whole:
        # Rounding inward keeps the same whole numbers inside. The nearest is always one of them.
        nearest = values.round()
        bounds[:, 0] = np.minimum(np.ceil(bounds[:, 0]), nearest)
        bounds[:, 1] = np.maximum(np.floor(bounds[:, 1]), nearest)
        bounds += 0.0  # Turns -0.0 into 0.0.
    return bounds.clip(*target.range) if target.range else bounds
