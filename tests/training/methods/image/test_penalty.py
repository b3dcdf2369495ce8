"""The penalty that `auto` takes, from made-up curves of divergence against size."""

import torch

from invase_training.methods.image.penalty import SHARES, choose_penalty

LABELS = torch.arange(40) % 2


def priced(*curves, penalty=None, budget=None):
    """Each class has a curve, and each image tells one nat."""

    def trial(image, size):
        return (curves[LABELS[image]](size),) * 2

    return choose_penalty(trial, torch.ones(len(LABELS)), LABELS, 1.0, penalty, budget)


def at_once(size):
    return 0.01 if size >= 4 else 0.9


def slowly(size):
    return 1 / (1 + size / 5)


def hardly(size):
    return 1 - size / 100


def chosen(pricing):
    [point] = [point for point in pricing.curve if point.penalty == pricing.penalty]
    return point


def test_sizes_that_suit_no_image_are_not_served():
    pricing = priced(at_once, at_once)
    assert (pricing.sizes[0], chosen(pricing).features_per_row) == (4, 4)


def test_a_penalty_that_loses_much_is_rejected_where_a_lower_one_would_not():
    pricing = priced(slowly, slowly)
    usual = priced(slowly, slowly, penalty=SHARES[0])
    assert chosen(usual).divergence > 0.25 > chosen(pricing).divergence
    assert pricing.by_absence == []


def test_patches_are_not_spent_on_showing_that_nothing_is_there():
    pricing = priced(at_once, hardly)
    assert pricing.by_absence == [1]
    assert chosen(pricing).features_per_row < 4


def test_no_class_is_known_by_absence_where_all_are_hard_to_show():
    assert priced(hardly, hardly).by_absence == []


def test_a_given_penalty_and_budget_are_kept():
    pricing = priced(slowly, slowly, penalty=1e-4, budget=5)
    assert (pricing.penalty, pricing.sizes[-1], chosen(pricing).features_per_row) == (1e-4, 5, 5)
