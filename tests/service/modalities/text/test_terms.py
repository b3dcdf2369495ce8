"""The shortcuts that sums of terms allow, against the plain calculation."""

import numpy as np
import pytest
from scipy.special import softmax

from invase_service.bundle.manifest import Target
from invase_service.engine.shapley import shapley_values as played_out
from invase_service.modalities.text import phrases
from invase_service.modalities.text.terms import PERMUTATIONS, WINDOW, shapley_values

TARGET = Target(name="mood", task="classification", classes=["sad", "happy"])


def predict(sums, counts):
    return softmax(sums / np.sqrt(counts[:, :1] + 3), axis=1)


def random_terms(words, seed):
    terms = np.random.default_rng(seed).normal(size=(words, 1 + WINDOW, 2))
    terms[:, 1:] *= 0.3
    return terms * (np.arange(words)[:, None] >= np.arange(1 + WINDOW))[..., None]


def plainly(terms, shown):
    total = sum(
        terms[i, offset] for i in shown for offset in range(1 + WINDOW) if i - offset in shown
    )
    return predict(np.zeros((1, 2)) + total, np.array([[len(shown)]]))[0]


@pytest.mark.parametrize(("words", "error"), [(1, 1e-5), (5, 1e-5), (8, 0.05)])
def test_effects_are_shapley_values(words, error):
    terms = random_terms(words, seed=words)
    exact = played_out(lambda shown: plainly(terms, shown)[1], words, 2**words)
    found = shapley_values(predict, terms, np.arange(words), words, 1, PERMUTATIONS)
    assert abs(found - exact).sum() <= error * abs(exact).sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_selection_keeps_its_sums_right_as_it_grows(seed):
    terms = random_terms(11, seed)
    selection = phrases.PhraseSelection(terms, np.zeros(11, bool), predict, budget=11)
    while len(open_ones := selection.available.nonzero()[0]):
        shown = set(selection.shown.nonzero()[0])
        spans = [*zip(selection.starts[open_ones], selection.ends[open_ones], strict=True)]
        expected = [plainly(terms, shown | set(range(*span))) for span in spans]
        assert selection.predictions_with(open_ones) == pytest.approx(np.array(expected), abs=1e-5)
        selection.show(*spans[(7 * seed + 3) % len(spans)])
    assert selection.prediction()[0] == pytest.approx(plainly(terms, range(11)), abs=1e-5)


def test_a_word_that_its_neighbour_turns_round_is_not_taken_for_what_it_says_alone():
    """In "not good but lovely", "good" alone would be the strongest word for the answer."""
    happy = np.zeros((4, 1 + WINDOW))
    happy[:, 0], happy[1, 1] = [0, 6, 0, 5], -7
    terms = np.stack([0 * happy, happy], 2)
    selection = phrases.PhraseSelection(terms, np.zeros(4, bool), predict, budget=4)
    steps = phrases.greedy_search(selection, TARGET, plainly(terms, range(4))[None], penalty=1e-4)
    assert [(step.start, step.end) for step in steps[:2]] == [(3, 4), (0, 2)]


@pytest.mark.parametrize("seed", range(5))
def test_the_steps_that_are_worth_a_price_are_the_best_stop_at_that_price(seed):
    losses = np.random.default_rng(seed).random(9) / np.arange(1, 10)
    steps = [phrases.PhraseStep(0, 0, 2 * at + 1, loss, loss) for at, loss in enumerate(losses)]
    for penalty in (0.001, 0.01, 0.1):
        best = np.argmin([step.loss + penalty * step.size for step in steps])
        assert [worth > penalty for worth in phrases.penalties(steps)] == [
            n <= best for n in range(9)
        ]
