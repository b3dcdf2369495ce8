import math

import pytest
import torch
from scipy import stats
from torch.distributions import Categorical, Normal, kl_divergence
from torch.testing import assert_close

from invase_training.nn.outcomes import LOG_STD_RANGE, RESOLUTION, Classes, Gaussian


def outputs(width):
    """Two sets of random outputs."""
    return 4 * torch.rand(2, 50, width, generator=torch.Generator().manual_seed(0)).double() - 2


def test_the_loss_on_a_label_is_minus_the_log_of_its_probability():
    output = torch.tensor([1.0, 2.0, 5.0]).log()
    assert_close(
        Classes(3).cross_entropy(torch.eye(3), output), -torch.tensor([1, 2, 5]).div(8).log()
    )


def test_the_divergence_of_classes_is_kl():
    target, output = outputs(4)
    expected = kl_divergence(Categorical(logits=target), Categorical(logits=output))
    assert_close(Classes(4).divergence(Classes(4).distribution(target), output), expected)


def test_a_class_with_no_rows_stays_possible_in_the_prior():
    prior = Classes(3).prior(torch.eye(3)[[0, 0, 0, 1]])
    assert_close(Classes(3).distribution(prior), torch.tensor([7, 3, 1]) / 11)


def test_the_loss_on_a_number_is_the_normal_log_density_less_its_constant():
    loss = Gaussian().cross_entropy(torch.tensor([1.5, 0.0]), torch.tensor([-0.5, math.log(3)]))
    expected = -stats.norm(-0.5, 3).logpdf(1.5) - math.log(2 * math.pi) / 2
    assert float(loss) == pytest.approx(expected, abs=1e-4)


def test_the_divergence_of_gaussians_is_kl():
    target, output = outputs(2)
    expected = kl_divergence(*(Normal(o[:, 0], o[:, 1].exp()) for o in (target, output)))
    assert_close(Gaussian().divergence(Gaussian().distribution(target), output), expected)


def test_the_prior_of_a_number_is_its_mean_and_spread():
    prior = Gaussian().prior(torch.tensor([[1.0, 0], [3, 0], [5, 0]]))
    assert_close(Gaussian().distribution(prior), torch.tensor([3.0, 2.0]))


def test_a_spread_that_overshot_its_floor_is_pulled_back():
    output = torch.tensor([0.0, LOG_STD_RANGE[0] - 50], requires_grad=True)
    loss = Gaussian().cross_entropy(torch.tensor([1.0, 0.0]), output)
    loss.backward()
    assert loss.isfinite()
    assert output.grad[1] < 0


@pytest.mark.parametrize("error", [0.0, 1.0, 1e4])
def test_a_spread_that_overshot_its_ceiling_is_pulled_back_whatever_the_error(error):
    output = torch.tensor([0.0, LOG_STD_RANGE[1] + 50], requires_grad=True)
    Gaussian().cross_entropy(torch.tensor([error, 0.0]), output).backward()
    assert output.grad[1] > 0


def test_coarsening_adds_the_resolution_as_independent_noise():
    coarse = Gaussian().with_noise_floor(torch.tensor([2.0, math.log(0.05)]))
    assert_close(Gaussian().distribution(coarse), torch.tensor([2, math.hypot(0.05, RESOLUTION)]))
