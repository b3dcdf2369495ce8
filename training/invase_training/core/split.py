"""Setting rows aside for the audit."""

import numpy as np
from numpy.typing import NDArray

from invase_service.errors import InvaseError

# Fewer rows cannot be shared between the teacher's folds and the audit.
MIN_ROWS = 40
# Each row held out makes the audit surer and is lost to training. Under FEW_ROWS the audit needs
# the larger share to say much.
AUDIT_SHARE, SMALL_AUDIT_SHARE, FEW_ROWS = 0.15, 0.2, 2000
# Fewer rows give no score worth stating. More take longer and hardly change one.
MIN_AUDIT_ROWS, MAX_AUDIT_ROWS = 5, 20_000


def check_enough(rows: int, noun: str) -> None:
    if rows < MIN_ROWS:
        raise InvaseError(
            f"Too few {noun}: there are {rows}, and training needs {MIN_ROWS} or more."
        )


def split(groups: NDArray[np.integer]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Shuffled row numbers to fit on and to audit on, with each group in proportion in both.

    Shares round down, so the rarest classes keep their rows for fitting. The seed has no say, so
    that two trainings on one table learn from the same rows and their audits can be compared.
    """
    usual = SMALL_AUDIT_SHARE if len(groups) < FEW_ROWS else AUDIT_SHARE
    share = min(usual, MAX_AUDIT_ROWS / len(groups))
    order = np.random.default_rng(0).permutation(len(groups))
    audited = np.zeros(len(groups), dtype=bool)
    for group in np.unique(groups):
        members = np.flatnonzero(groups[order] == group)
        audited[members[: int(share * len(members))]] = True
    if audited.sum() < MIN_AUDIT_ROWS:
        raise InvaseError("Too few rows in each class to hold any out. Group the classes.")
    return order[~audited], order[audited]
