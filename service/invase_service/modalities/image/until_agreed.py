"""`until_agreed` for images, where each prediction costs a run of the backbone."""

import numpy as np

from invase_service.engine.until_agreed import Search

# A selection grows by this fraction at each step, so that a large one takes few steps.
GROWTH = 1 / 3


def follow_ranking(search: Search) -> None:
    """Adds patches in order of their selection probability, without trying alternatives."""
    selected, matters = search.selected, search.matters
    for row in search.disagreeing():
        one = np.array([row])
        ranking = np.argsort(-search.probabilities[row], kind="stable")
        while len(search.with_room(search.disagreeing(one))):
            size = int(selected[row].sum())
            step = min(max(1, int(GROWTH * size)), search.budget - size)
            selected[row, ranking[(matters & ~selected[row])[ranking]][:step]] = True
            if (selected[row] >= matters).all():
                search.masked[row] = search.full[row]
            else:
                search.masked[one] = search.predict(search.inputs, one, selected[one])
