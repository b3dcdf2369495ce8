from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.table.screening import screen
from invase_training.methods.table.teacher.additive import cross_validate_additive
from invase_training.methods.table.teacher.ensemble import Ensemble, make_folds
from invase_training.methods.table.teacher.rule import Rule, cross_validate_rule
from invase_training.preparation import build_dataset


def normal(rows, columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x"), rng


def encoded(frame, target):
    dataset = build_dataset(Request(frame.assign(y=target), "y"), Settings(effort=0.3))
    return dataset, frame.iloc[dataset.audit_rows]


def labels(log_odds, rng):
    return np.where(log_odds + rng.logistic(size=len(log_odds)) > 0, "yes", "no")


def rule_of(dataset):
    return Rule(dataset.table, torch.arange(dataset.table.rows))


def test_a_product_is_found_among_many_columns_and_nothing_else_is_read():
    x, rng = normal(800, 40)
    dataset, _ = encoded(x, labels(2 * x.x7 * x.x31, rng))
    assert Ensemble(dataset.table).columns() == {7, 31}


@pytest.mark.parametrize(
    "is_first",
    [lambda x: x.x4 > 0.6, lambda x: x.x4 - 0.6 * x.x5 > 0.2, lambda x: x.town.isin(["a", "d"])],
    ids=["threshold", "weighted sum", "categories"],
)
def test_each_side_of_a_switch_ignores_the_other_sides_columns(is_first):
    x, rng = normal(2000, 6)
    x["town"] = rng.choice(list("abcde"), len(x))
    mean = np.where(is_first(x), 2 * x.x0 * x.x1, 2 * x.x2)
    dataset, unseen = encoded(x, mean + 0.5 * rng.normal(size=len(x)))
    rule, changed = rule_of(dataset), dataset.audit_codes.clone()
    changed[:, 2] = changed[:, 2].roll(1)
    moves = (rule(changed) - rule(dataset.audit_codes))[:, 0].abs().numpy() > 0
    assert (moves != is_first(unseen)).mean() > 0.97


def test_a_folds_rule_is_not_shaped_by_its_held_out_labels():
    x, rng = normal(400, 20)
    table = encoded(x, np.where(x.x0 > 0, x.x1, x.x2) + rng.normal(size=400))[0].table
    fold = make_folds(table)[0]
    targets = table.targets.clone()
    # The same values in another order, so that their mean stays, but now they follow x9.
    by_x9 = fold.held_out[table.codes[fold.held_out, 9].argsort()]
    targets[by_x9, 0] = targets[by_x9, 0].sort().values
    first, second = (
        cross_validate_rule(p, [fold]) for p in (table, replace(table, targets=targets))
    )
    assert first.scores.std() > 0.2
    torch.testing.assert_close(first.scores, second.scores, atol=1e-3, rtol=0)


def test_labels_that_are_noise_get_one_prediction_for_every_row():
    x, rng = normal(200, 10)
    dataset, _ = encoded(x, rng.choice(["yes", "no"], len(x)))
    teacher = Ensemble(dataset.table)
    assert teacher.columns() == set()
    assert len(teacher(dataset.audit_codes).unique(dim=0)) == 1


def test_many_classes_are_learnt():
    x, rng = normal(700, 6)
    classes = rng.integers(32, size=len(x))
    dataset, _ = encoded(x + 4 * rng.normal(size=(32, 6))[classes], [f"c{c}" for c in classes])
    predicted = Ensemble(dataset.table)(dataset.audit_codes)
    assert (predicted.argmax(1) == dataset.audit_targets.argmax(1)).float().mean() > 0.85


def test_each_of_many_categories_gets_its_own_score():
    x, rng = normal(1500, 1)
    shop, worth = rng.integers(150, size=len(x)), rng.normal(size=150)
    x["shop"] = [f"s{number}" for number in shop]
    dataset, unseen = encoded(x, worth[shop] + 0.5 * rng.normal(size=len(x)))
    member = cross_validate_additive(dataset.table, make_folds(dataset.table)).finish()
    assert np.corrcoef(member(dataset.audit_codes)[:, 0], worth[shop[unseen.index]])[0, 1] > 0.95


@pytest.mark.parametrize("louder", [1, 4])
def test_the_residual_variance_varies_only_where_the_noise_does(louder):
    x, rng = normal(1900, 3)
    noise = np.where(x.x1 > 0, louder, 1)
    dataset, unseen = encoded(x, 3 * x.x0 + noise * rng.normal(size=len(x)))
    stds = Ensemble(dataset.table)(dataset.audit_codes)[:, 1].numpy() * dataset.target.scale
    assert np.median(stds[unseen.x1 > 0]) == pytest.approx(louder, rel=0.25)
    assert np.median(stds[unseen.x1 < 0]) == pytest.approx(1, rel=0.25)
    assert (len(set(stds)) == 1) == (louder == 1)


def test_a_category_that_picks_a_rule_gives_the_same_teacher_and_importance_from_any_seed():
    x, rng = normal(1200, 3)
    kind = rng.integers(6, size=len(x))
    signal = 3 * x.to_numpy()[np.arange(len(x)), kind % 3]
    dataset, _ = encoded(x.assign(kind=[f"k{k}" for k in kind]), labels(signal, rng))
    found = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        teacher = Ensemble(dataset.table)
        found.append((teacher(dataset.audit_codes), screen(dataset.table, teacher).importance))
    assert len(teacher.members["rule"].chosen) == 3
    assert all(first.equal(second) for first, second in zip(*found, strict=True))


def test_an_oblique_switch_on_three_columns_is_found():
    x, rng = normal(3000, 6)
    mean = np.where(x.x0 + x.x1 - x.x2 > 0.3, 2 * x.x3 * x.x4, 2 * x.x5)
    dataset, _ = encoded(x, mean + 0.5 * rng.normal(size=len(x)))
    [(_, switch)] = rule_of(dataset).regions.switches
    assert set(switch.parts) == {0, 1, 2}
