"""A number, date, time or duration of a feature, written for a label or a warning."""

import numpy as np

from invase_service.bundle.manifest import Feature
from invase_service.parsing import durations


def format_number(feature: Feature, number: float) -> str:
    """`number` is in the units of the feature's `range`."""
    if feature.kind == "date":
        return str(np.datetime64(int(number), "s").astype("datetime64[D]"))
    if feature.kind in durations.READERS:
        return durations.written(feature.kind, number)[1]
    return f"{number:.6g}"
