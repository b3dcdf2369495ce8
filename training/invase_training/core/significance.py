"""The test by which training accepts a more complex model."""

from torch import Tensor


def is_significantly_positive(values: Tensor, errors: float) -> bool:
    """A one-sided z-test: whether the mean exceeds zero by this many standard errors."""
    return bool(values.mean() > errors * values.std() / len(values) ** 0.5)
