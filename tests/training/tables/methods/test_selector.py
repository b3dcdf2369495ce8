import pytest
import torch
from torch import nn

from invase_training.core.outcomes import RESOLUTION, Gaussian
from invase_training.tables.layers.embedding import Lookup
from invase_training.tables.layers.gated import ColumnNetwork, GatedBody
from invase_training.tables.methods.selector import ROUNDS, Game, RoundSelector, fit_selector

GAINS = torch.tensor([0.4, 0.1, 0.025, 0.0])
COLUMNS = len(GAINS)
EVERY_ROW = torch.cartesian_prod(*[torch.arange(2)] * COLUMNS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def over_signs(body):
    """A network that sees each column as -1 or 1, or as 0 where it is hidden."""
    signs = torch.tensor([[-1.0], [1.0]])
    offsets = torch.zeros(COLUMNS, dtype=torch.long)
    return ColumnNetwork(Lookup(torch.arange(COLUMNS), offsets, signs), body)


def game():
    """Each column moves a Gaussian's mean by ±w, and so gains w² / (2 · variance) on every row."""
    body = nn.Linear(COLUMNS, 2, bias=False)
    weights = (2 * (1 + RESOLUTION**2) * GAINS).sqrt()
    body.weight.data = torch.stack([weights, torch.zeros(COLUMNS)])
    return Game(over_signs(body), Gaussian(), EVERY_ROW)


def selection(penalty):
    selector = RoundSelector(over_signs(nn.Linear(COLUMNS, COLUMNS)))
    nn.init.zeros_(selector.network.body.weight)
    nn.init.zeros_(selector.network.body.bias)
    fit_selector(selector, game(), penalty, steps=40)
    return selector(EVERY_ROW) > 0.5


def test_a_gain_is_the_same_whether_the_feature_is_added_or_taken_away():
    masks = EVERY_ROW.flip(0).float()
    gains, measured = game().gains(EVERY_ROW, masks)
    assert measured.all()
    torch.testing.assert_close(gains, GAINS.expand_as(gains))


@pytest.mark.parametrize("penalty", [0.02, 0.09, 0.11, 0.5])
def test_a_feature_is_selected_exactly_when_its_gain_exceeds_the_penalty(penalty):
    assert (selection(penalty) == (penalty < GAINS)).all()


def test_a_hidden_value_cannot_change_the_selection():
    varied = 0
    for _ in range(20):
        body = GatedBody(COLUMNS, 16, torch.zeros(COLUMNS))
        selector = RoundSelector(over_signs(body))
        selector.round_scores.data = torch.randn(COLUMNS, ROUNDS)
        chances = selector(EVERY_ROW)
        selected = chances > 0.5
        assert torch.equal(selector(torch.where(selected, EVERY_ROW, 1 - EVERY_ROW)), chances)
        varied += len(selected.unique(dim=0)) > 1
    assert varied, "A selector that ignores every value would prove nothing."
