"""The benchmarks' ground truth and judge, on which the published figures rest."""

import numpy as np
import pandas as pd
import pytest

import family
from judge import Judge
from suite import Table


@pytest.mark.parametrize("seed", range(12))
def test_a_random_problems_rows_depend_on_no_feature_but_their_relevant_ones(seed):
    problem = family.Problem(seed)
    values = problem._values(np.random.default_rng(0), family.CALIBRATION_ROWS + 300)
    truth, rows = family._Truth(problem, values), slice(family.CALIBRATION_ROWS, None)
    values[rows] = np.where(truth.relevant[rows], values[rows], values[:300])
    assert not truth.relevant.all(0)[15:].any()
    assert (family._Truth(problem, values).scores == truth.scores).all()


def test_the_judge_is_exact_with_nothing_hidden_and_infers_a_column_from_its_copy():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 2)), columns=["a", "noise"])
    frame["copy"], labels = 3 * frame.a, frame.a.to_numpy()
    judge = Judge(Table("", "regression", frame[:600], labels[:600], frame[600:], labels[600:]))
    everything, copy, noise = (
        judge.divergence(np.tile(shown, (100, 1)) > 0)
        for shown in ([1, 1, 1], [0, 0, 1], [0, 1, 0])
    )
    assert everything == pytest.approx(0, abs=1e-12)
    assert copy < 0.01
    assert noise > 0.3
