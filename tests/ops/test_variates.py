"""Each sampler has the right distribution, and gives the same numbers however it is run."""

import math

import mpmath as mp
import pytest
import torch
from support import targets

import coldpress as T

pytestmark = pytest.mark.usefixtures("guarded")
COUNT = 20_003


def largest_gap(samples, distribution):
    """Kolmogorov and Smirnov's statistic, at the values that were drawn. Above 2, the distribution is wrong."""
    values, counts = torch.from_numpy(samples.double().numpy()).unique(return_counts=True)
    return (distribution(values) - counts.cumsum(0) / len(samples)).abs().max().item() * math.sqrt(len(samples))


def filled(value):
    return T.full((COUNT,), value, dtype=T.float64)


def test_in_place_samplers():
    laws = torch.distributions
    assert largest_gap(T.empty(COUNT).exponential_(3), laws.Exponential(3.0).cdf) < 2
    assert largest_gap(T.empty(COUNT).cauchy_(1, 2), laws.Cauchy(1.0, 2.0).cdf) < 2
    assert largest_gap(T.empty(COUNT).log_normal_(0.5, 1.5), laws.LogNormal(0.5, 1.5).cdf) < 2
    assert largest_gap(T.empty(COUNT, dtype=T.int64).geometric_(0.2), lambda k: 1 - 0.8**k) < 2
    assert largest_gap(T.empty(COUNT).random_(-3, 7), lambda k: (k + 4) / 10) < 2
    assert largest_gap(T.empty(COUNT, dtype=T.int64).random_(), lambda k: k / 2**63) < 2
    assert largest_gap(T.randint_like(filled(0), 5), lambda k: (k + 1) / 5) < 2
    assert largest_gap(T.normal(filled(2), 3), laws.Normal(2.0, 3.0).cdf) < 2
    assert largest_gap(T.normal(2, 3, (COUNT,)), laws.Normal(2.0, 3.0).cdf) < 2


@pytest.mark.parametrize("shape", [0.05, 0.9, 1.0, 7.5, 1e6])
def test_gamma(shape):
    assert largest_gap(T._standard_gamma(filled(shape)), lambda x: torch.igamma(x.new_tensor(shape), x)) < 2


@pytest.mark.parametrize("shape", [0.05, 1.0, 3.0, 60.0, 2e5])
def test_a_gamma_samples_gradient_keeps_its_quantile(shape):
    a = T.full((8,), shape, dtype=T.float64, requires_grad=True)
    samples = T._standard_gamma(a)
    samples.sum().backward()
    with mp.workdps(30):
        for x, slope in zip(map(mp.mpf, samples.tolist()), a.grad.tolist()):
            density = mp.exp((shape - 1) * mp.log(x) - x - mp.loggamma(shape))
            expected = mp.diff(lambda a: mp.gammainc(a, x, regularized=True), shape) / density
            assert slope == pytest.approx(float(expected), rel=1e-8)


def test_dirichlet_samples_have_the_right_mean_and_its_gradient():
    alpha = T.tensor([0.5, 2.0, 3.5], requires_grad=True)
    mean = T._sample_dirichlet(alpha.expand(COUNT, 3)).mean(0)
    mean[0].backward()
    assert T.allclose(mean, alpha / 6, atol=0.005) and T.allclose(
        alpha.grad, T.tensor([5.5, -0.5, -0.5]) / 36, atol=0.005
    )


@pytest.mark.parametrize("rate", [0.0, 0.3, 9.9, 10.0, 47.0, 1e5])
def test_poisson(rate):
    assert largest_gap(T.poisson(filled(rate)), lambda k: torch.igammac(k + 1, k.new_tensor(rate))) < 2


@pytest.mark.parametrize(
    ("count", "chance"), [(0, 0.5), (7, 0.0), (7, 1.0), (12, 0.3), (20, 0.5), (300, 0.9), (5000, 0.001)]
)
def test_binomial(count, chance):
    law = torch.distributions.Binomial(count, torch.tensor(chance, dtype=torch.float64))
    below = law.log_prob(torch.arange(count + 1.0)).exp().cumsum(0)
    assert largest_gap(T.binomial(filled(count), filled(chance)), lambda k: below[k.long()]) < 2


def test_complex_normal_numbers_have_unit_variance():
    z = T.randn(COUNT, dtype=T.complex64)
    assert [z.real.var().item(), z.imag.var().item(), (z.real * z.imag).mean().item()] == pytest.approx(
        [0.5, 0.5, 0], abs=0.02
    )


def test_multinomial():
    weights = T.tensor([0.0, 1.0, 3.0, 0.0, 4.0, 0.0])
    for first in (T.multinomial(weights, COUNT, True), weights.expand(COUNT, 6).multinomial(1)[:, 0]):
        assert T.allclose(first.bincount(minlength=6) / COUNT, weights / 8, atol=0.015) and weights[first].all()
    orders = weights.expand(COUNT, 6).multinomial(3)
    assert T.equal(orders.sort().values.unique(dim=0), T.tensor([[1, 2, 4]]))
    assert ((orders[:, 0] == 4) & (orders[:, 1] == 2)).float().mean().item() == pytest.approx(4 / 8 * 3 / 4, abs=0.015)


def draws(rates, generator):
    generator.manual_seed(5)
    return T.stack(
        [
            T.poisson(rates, generator),
            T._standard_gamma(rates, generator),
            T.binomial(rates.ceil(), rates / 41, generator),
        ]
    )


def test_draws_depend_only_on_the_generator(planned):
    rates, state = T.linspace(0.1, 40, 67, dtype=T.float64), T.get_rng_state()
    expected = draws(rates, T.Generator())
    assert T.equal(T.compile(draws)(rates, T.Generator()), expected) and T.equal(T.get_rng_state(), state)
    with targets.using(targets.NAMES[-1]):
        assert T.allclose(draws(rates, T.Generator()), expected, rtol=1e-12)


def test_checks_on_probabilities_do_not_split_a_plan(planned):
    step = T.compile(lambda p: p.multinomial(2) + p.bernoulli().sum())
    assert step(T.tensor([0.5, 0.5])).shape == (2,) and planned["flushes"] == 1
    with pytest.raises(RuntimeError, match="element < 0"):
        step(T.tensor([0.5, -0.5]))
