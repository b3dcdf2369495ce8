"""The penalty that `auto` takes, from synthetic curves of divergence against size."""

import torch

from invase_training.methods.image.penalty import SHARES, choose_penalty

LABELS = torch.arange(40) % 2


def choice_for(*curves, penalty=None, budget=None):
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


def chosen(choice):
    [point] = [point for point in choice.curve if point.penalty == choice.penalty]
    return point


def test_sizes_that_suit_no_image_are_not_served():
    choice = choice_for(at_once, at_once)
    assert (choice.sizes[0], chosen(choice).features_per_row) == (4, 4)


def test_a_penalty_that_loses_much_is_rejected_where_a_lower_one_would_not():
    choice = choice_for(slowly, slowly)
    usual = choice_for(slowly, slowly, penalty=SHARES[0])
    assert chosen(usual).divergence > 0.25 > chosen(choice).divergence
    assert choice.by_absence == []


def test_patches_are_not_spent_on_showing_that_nothing_is_there():
    choice = choice_for(at_once, hardly)
    assert choice.by_absence == [1]
    assert chosen(choice).features_per_row < 4


def test_no_class_is_known_by_absence_where_all_are_hard_to_show():
    assert choice_for(hardly, hardly).by_absence == []


def test_a_given_penalty_and_budget_are_kept():
    choice = choice_for(slowly, slowly, penalty=1e-4, budget=5)
    assert (choice.penalty, choice.sizes[-1], chosen(choice).features_per_row) == (1e-4, 5, 5)
