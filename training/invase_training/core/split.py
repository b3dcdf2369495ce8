"""Setting rows aside for the audit."""

import numpy as np
from numpy.typing import NDArray

from invase_service.errors import InvaseError

MIN_ROWS = 40
MAX_AUDIT_ROWS = 20_000


def check_enough(rows: int, noun: str) -> None:
    if rows < MIN_ROWS:
        raise InvaseError(
            f"Too few {noun}: there are {rows}, and training needs {MIN_ROWS} or more."
        )


def split(groups: NDArray[np.integer], seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Shuffled row numbers to fit on and to audit on, with each group in proportion in both.

    Shares round down, so the rarest classes keep their rows for fitting.
    """
    share = min(0.2 if len(groups) < 2000 else 0.15, MAX_AUDIT_ROWS / len(groups))
    order = np.random.default_rng(seed).permutation(len(groups))
    audited = np.zeros(len(groups), dtype=bool)
    for group in np.unique(groups):
        members = np.flatnonzero(groups[order] == group)
        audited[members[: int(share * len(members))]] = True
    if audited.sum() < 5:
        raise InvaseError("Too few rows in each class to hold any out. Group the classes.")
    return order[~audited], order[audited]
