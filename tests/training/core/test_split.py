import numpy as np
import pytest

from invase_training.core.split import split
from invase_training.core.ties import SplitConstraints


def test_untied_rows_are_split_by_a_fixed_shuffle_with_each_class_in_proportion():
    classes = np.random.default_rng(1).integers(3, size=500)
    order = np.random.default_rng(0).permutation(500)
    firsts = [order[classes[order] == c][: (classes == c).sum() // 5] for c in range(3)]
    held = np.isin(order, np.concatenate(firsts))
    fitted, audited = split(classes)
    assert (fitted.tolist(), audited.tolist()) == (order[~held].tolist(), order[held].tolist())


@pytest.mark.parametrize("seed", range(30))
def test_no_parting_crosses_a_unit_or_a_time(seed):
    random = np.random.default_rng(seed)
    rows = int(random.integers(300, 3000))
    groups = random.integers(random.choice([8, 40, 1000]), size=rows)
    times = random.integers(random.choice([12, 5000]), size=rows).astype(float)
    ties = [
        SplitConstraints(groups),
        SplitConstraints(np.arange(rows), times),
        SplitConstraints(groups, times),
    ][seed % 3]
    folds = ties.folds(5, 3)
    assert len(folds) == 3
    for fitted, held in [split(random.integers(2, size=rows), ties), ties.hold(rows // 6), *folds]:
        assert len(fitted) > len(held) > rows / 50
        assert not set(ties.units[fitted]) & set(ties.units[held])
        assert ties.times is None or times[fitted].max() < times[held].min()
    scored = np.concatenate([held for _, held in folds])
    assert len(set(scored)) == len(scored)
    parts = ties.parts(5)
    assert len(set(parts)) > 1
    assert len(set(zip(ties.units, parts, strict=True))) == len(set(ties.units))


def test_parts_in_time_are_spans():
    times = np.random.default_rng(0).integers(50, size=400).astype(float)
    parts = SplitConstraints(np.arange(400), times).parts(5)
    assert all(times[parts == p].max() < times[parts == p + 1].min() for p in range(4))


def test_groups_that_start_late_are_held_out_at_no_cost():
    times = np.arange(1000.0)
    fitted, audited = split(np.zeros(1000, int), SplitConstraints(np.arange(1000) // 5, times))
    assert (len(fitted), len(audited)) == (800, 200)
