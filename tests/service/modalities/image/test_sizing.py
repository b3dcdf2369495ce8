import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from invase_service.bundle.manifest import Target
from invase_service.modalities.image import sizing

SIZES = [1, 2, 4, 6, 9]


@given(st.lists(st.floats(0, 3), min_size=5, max_size=5), st.floats(0.001, 1))
def test_stopping_early_never_misses_the_best_size(losses, penalty):
    lost = dict(zip(SIZES, losses, strict=True))
    best = min(SIZES, key=lambda size: lost[size] + penalty * size)
    assert sizing.best_size(SIZES, penalty, lost.__getitem__) == best


def test_no_size_is_tried_after_one_that_loses_nothing():
    assert sizing.best_size(SIZES, 0.02, {1: 0.5, 2: 0.0}.__getitem__) == 2


@given(
    st.lists(st.sampled_from([-900, -1, 0, 0.5, 900]), min_size=8, max_size=8), st.integers(1, 7)
)
def test_exactly_the_first_patches_pass_a_half_even_where_scores_tie(scores, size):
    scores = np.array(scores, np.float32)
    passed = sizing.probabilities(scores, size).round(6) > 0.5
    assert passed.sum() == size
    assert scores[passed].min() >= scores[~passed].max()


def test_a_near_miss_with_another_label_costs_more_than_a_far_one_with_the_same():
    target = Target(name="y", task="classification", classes=["a", "b"])
    full, masked = np.array([[0.52, 0.48]] * 2), np.array([[0.48, 0.52], [0.8, 0.2]])
    near, far = sizing.fidelity_loss(target, full, masked)
    assert near > far > 0
