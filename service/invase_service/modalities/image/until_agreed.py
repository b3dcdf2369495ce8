"""`until_agreed` for images, where each prediction costs a run of the backbone."""

from collections.abc import Sequence

import numpy as np

from invase_service.engine.until_agreed import Search

# A selection grows by this fraction at each step, so that a large one takes few steps.
GROWTH = 1 / 3
# Below this size a run of the backbone is cheap, so small steps are worth their cost.
SMALL_SELECTION = 8


def follow_ranking(search: Search, known_sizes: Sequence[int] = ()) -> None:
    """Adds patches in order of their selection probability, without trying alternatives.

    A large selection steps through the ascending `known_sizes`, whose predictions are often cached.
    """
    selected, matters = search.selected, search.matters
    for row in search.disagreeing():
        one = np.array([row])
        ranking = np.argsort(-search.probabilities[row], kind="stable")
        while len(search.with_room(search.disagreeing(one))):
            size = int(selected[row].sum())
            known = (larger for larger in known_sizes if larger > size >= SMALL_SELECTION)
            step = min(next(known, size + max(1, int(GROWTH * size))), search.budget) - size
            selected[row, ranking[(matters & ~selected[row])[ranking]][:step]] = True
            if (selected[row] >= matters).all():
                search.masked[row] = search.full[row]
            else:
                search.masked[one] = search.predict(search.inputs, one, selected[one])
