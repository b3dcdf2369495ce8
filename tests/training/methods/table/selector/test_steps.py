"""What holds for a selector of any weights, in torch and in its export."""

import numpy as np
import pytest
import torch

from invase_service.runtime.session import Session
from invase_training.core.modality import Network
from invase_training.export.onnx_export import export
from invase_training.methods.table.selector.steps import StepSelector
from invase_training.nn.tabular.digits import Digits
from invase_training.nn.tabular.embedding import Lookup

COLUMNS, CODES, ROWS = 9, 6, 300


@pytest.fixture(params=["plain", "with switches", "with digits"])
def selector(request):
    torch.manual_seed(0)
    columns = torch.arange(COLUMNS)
    lookup = Lookup(columns, CODES * columns, torch.randn(COLUMNS * CODES, 3))
    if request.param == "with digits":
        digits = Digits([[2, 3], *[[CODES]] * (COLUMNS - 2), [3, 2]])
        vectors = torch.randn(digits.sizes.sum(), 3)
        lookup = Lookup(columns, digits.sizes.cumsum(0) - digits.sizes, vectors, digits)
    selector = StepSelector(lookup, torch.randn(COLUMNS), width=48)
    selector.body.last.weight.data *= 40
    if request.param == "with switches":
        selector.priority[[2, 5]] = torch.tensor([40.0, 20.0])
    return selector


@pytest.fixture
def codes():
    return torch.from_numpy(np.random.default_rng(0).integers(CODES, size=(ROWS, COLUMNS)))


def at(threshold):
    return torch.full((ROWS, 1), threshold)


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.6])
@pytest.mark.parametrize("budget", [3, COLUMNS])
def test_hidden_values_cannot_change_a_selection(selector, codes, threshold, budget):
    def selected(rows):
        probabilities = selector(rows, at(threshold))
        return (probabilities > threshold) & (
            probabilities.argsort(descending=True).argsort() < budget
        )

    shown = selected(codes)
    assert len(shown.unique(dim=0)) > 1
    assert selected(torch.where(shown, codes, codes.roll(1, 0))).equal(shown)


def test_a_higher_threshold_stops_the_same_steps_sooner(selector, codes):
    long, short = selector(codes, at(0.2)), selector(codes, at(0.6))
    assert (short > 0.6).equal(long > 0.6)
    assert (short > 0.6).sum() < (long > 0.2).sum()


def test_the_export_takes_the_same_steps_for_a_row_alone(selector, codes):
    session = Session(export("selector", Network(selector, {"codes": codes, "threshold": at(0.5)})))
    marginal = [session(row[None].numpy(), at(0.5)[:1].numpy())[0] for row in codes[:20]]
    assert np.array(marginal) == pytest.approx(selector(codes[:20]).numpy(), abs=1e-5)


def test_rows_that_stop_at_different_steps_keep_their_own_answers(selector, codes):
    selector.priority[1] = 0.5
    stops = torch.linspace(0, 1, ROWS)[:, None]
    session = Session(export("selector", Network(selector, {"codes": codes, "threshold": stops})))
    together = session(codes.numpy(), stops.numpy())
    assert {0, COLUMNS} < set((together > stops.numpy()).sum(1))
    assert together == pytest.approx(selector(codes, stops).numpy(), abs=1e-5)
    for row in range(0, ROWS, 10):
        marginal = session(codes[row, None].numpy(), stops[row, None].numpy())
        assert (marginal == together[row]).all()


def test_the_export_stops_where_torch_does_in_long_selections():
    torch.manual_seed(0)
    columns = torch.arange(100)
    lookup = Lookup(columns, CODES * columns, torch.randn(100 * CODES, 3))
    selector = StepSelector(lookup, torch.randn(100), width=48)
    selector.body.last.weight.data *= 10
    inputs = {"codes": torch.randint(CODES, (2000, 100)), "threshold": torch.rand(2000, 1)}
    session = Session(export("selector", Network(selector, inputs)))
    errors = session(*(part.numpy() for part in inputs.values())) - selector(**inputs).numpy()
    assert (abs(errors) > 1e-3).any(1).mean() < 0.002
