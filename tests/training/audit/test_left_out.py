"""Columns that were left out, but drive a model."""

import numpy as np
import pytest

from invase_training.audit.left_out import drivers
from invase_training.data.grouping import bin_column
from invase_training.data.raw import RawTable


def chances(logit):
    return 1 / (1 + np.exp(np.stack([logit, -logit], 1)))


def sample(seed, rows=400):
    rng = np.random.default_rng(seed)
    return rng, 1.5 * rng.normal(size=rows), 0.3 * rng.standard_t(3, rows), rng.random(rows) < 0.15


@pytest.mark.parametrize("seed", range(5))
def test_only_the_column_that_moves_the_outputs_is_found(seed):
    rng, known, error, flag = sample(seed)
    columns = {f"idle {i}": rng.integers(5, size=400) for i in range(20)}
    columns |= {"flag": flag, "proxy": known + rng.normal(size=400) > 0}
    found = drivers(columns, chances(known + error + 0.7 * flag), chances(0.7 * known), None)
    assert [(driver.column, driver.like_labels) for driver in found] == [("flag", False)]


def test_a_trifle_is_not_reported_however_significant():
    _, known, _, flag = sample(0, 20_000)
    assert not drivers({"flag": flag}, (known + 0.05 * flag)[:, None], known[:, None], None)


def test_memorised_labels_are_taken_for_what_they_may_be():
    rng, known, error, _ = sample(0)
    label = known + rng.logistic(size=400) > 0
    outputs = chances(known + error + 3 * label - 1.5), chances(known)
    assert drivers({"y": label}, *outputs, None)[0].like_labels
    echo = label ^ (rng.random(400) < 0.1)
    assert not drivers({"echo": echo}, *outputs, np.eye(2)[label.astype(int)])


def test_numbers_text_and_spoilt_columns_are_grouped_and_ids_are_not():
    rows = np.arange(200)
    columns = {"id": rows, "size": rows / 7, "flag": 1 * (rows < 10), "town": ["a", "b"] * 100}
    table = RawTable.of(columns | {"spoilt": [[1], [2]] * 100})
    assert bin_column(table, "id", rows) is None
    sizes = {
        name: sorted(np.bincount(bin_column(table, name, rows))) for name in list(table.parts)[1:]
    }
    assert sizes == {"size": [40] * 5, "flag": [10, 190], "town": [100] * 2, "spoilt": [100] * 2}
