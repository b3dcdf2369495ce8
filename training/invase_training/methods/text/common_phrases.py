"""The phrases that the held-out texts' reasons often hold, for the report."""

from collections import defaultdict

import numpy as np

from invase_service.arrays import Floats, Inputs
from invase_service.engine.engine import Engine
from invase_service.engine.options import Options
from invase_service.modalities.text.vocabulary import FIRST_KNOWN
from invase_service.results.waterfall import measure
from invase_training.core.modality import Highlighted

# A phrase is listed only if this many texts have it as a reason, so that no text is disclosed.
MIN_TEXTS = 3
MAX_TEXTS = 2000
# For each class. Single words recur far more often, and would crowd out the rest.
MAX_WORDS, MAX_PHRASES = 16, 10


def common_phrases(
    engine: Engine, inputs: Inputs, words: list[str]
) -> dict[str, list[Highlighted]]:
    """The phrases, keyed by the quantity that their effects explain. `words` is the vocabulary."""
    inputs, classes = inputs[:MAX_TEXTS], engine.manifest.target.classes
    explanations = engine.explain_encoded(inputs, Options(reasons=True, until_agreed=False))
    assert explanations.reasons
    found: dict[int, dict[tuple[int, ...], list[Floats]]] = defaultdict(lambda: defaultdict(list))
    for row, toward in enumerate(explanations.reasons.toward.tolist()):
        indices = explanations.selected[row].nonzero()[0]
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        for codes, run in {tuple(inputs[row, run, 0].tolist()): run for run in runs}.items():
            if min(codes, default=0) >= FIRST_KNOWN:
                found[toward][codes].append(explanations.reasons.effects[row, run])

    listed = {}
    for toward in sorted(found):
        commonest = [
            Highlighted(
                [words[c - FIRST_KNOWN] for c in codes], np.mean(seen, 0).tolist(), len(seen)
            )
            for codes, seen in sorted(found[toward].items(), key=lambda item: -len(item[1]))
            if len(seen) >= MIN_TEXTS
        ]
        shown = [phrase for phrase in commonest if len(phrase.words) == 1][:MAX_WORDS]
        shown += [phrase for phrase in commonest if len(phrase.words) > 1][:MAX_PHRASES]
        if shown:
            title = measure(classes[toward] if classes else None)
            listed[title] = sorted(shown, key=lambda phrase: -sum(phrase.effects))
    return listed
