"""Formulas against PyTorch's, and draws against the formulas."""

import importlib
import pickle

import pytest
from support.twins import assert_same_as_pytorch, doubles

import coldpress
from coldpress import distributions


def covariance(a, b):
    factor = (a[:, :, None] * b[:, None, :]).sin()
    return factor @ factor.mT + a.diag_embed()


# Each takes the module and two positive tensors of shape (2, 3).
MAKERS = {
    **{
        name: lambda D, a, b, name=name: getattr(D, name)(a, b)
        for name in ("Normal", "Laplace", "Cauchy", "Gumbel", "Weibull", "Gamma", "Beta")
    },
    **{
        name: lambda D, a, b, name=name: getattr(D, name)(a)
        for name in ("HalfNormal", "HalfCauchy", "Exponential", "Chi2", "Dirichlet", "Poisson", "OneHotCategorical")
    },
    "LogNormal": lambda D, a, b: D.LogNormal(a, b / 8),
    "Pareto": lambda D, a, b: D.Pareto(a, b + 9),
    "InverseGamma": lambda D, a, b: D.InverseGamma(a + 9, b),
    "Uniform": lambda D, a, b: D.Uniform(-a, b),
    "StudentT": lambda D, a, b: D.StudentT(b + 8, a, 2),
    "Bernoulli": lambda D, a, b: D.Bernoulli(a / 4),
    "Bernoulli logits": lambda D, a, b: D.Bernoulli(logits=a - b),
    "Binomial": lambda D, a, b: D.Binomial(7, a / 4),
    "Geometric": lambda D, a, b: D.Geometric(logits=a - b),
    "NegativeBinomial": lambda D, a, b: D.NegativeBinomial(b + 1, a / 4),
    "Categorical": lambda D, a, b: D.Categorical(logits=a),
    "Multinomial": lambda D, a, b: D.Multinomial(5, a),
    "RelaxedBernoulli": lambda D, a, b: D.RelaxedBernoulli(b[0, 0], a / 4),
    "RelaxedOneHotCategorical": lambda D, a, b: D.RelaxedOneHotCategorical(b[0, 0], a),
    "MultivariateNormal": lambda D, a, b: D.MultivariateNormal(a, covariance(a, b)[0]),
    "MultivariateNormal precision": lambda D, a, b: D.MultivariateNormal(a[0], precision_matrix=covariance(a, b)),
    "LowRankMultivariateNormal": lambda D, a, b: D.LowRankMultivariateNormal(a, b.t(), a[0]),
    "Independent": lambda D, a, b: D.Independent(D.Normal(a, b), 1),
    "mixture": lambda D, a, b: D.MixtureSameFamily(D.Categorical(b[0]), D.Normal(a, b)),
    "mixture of vectors": lambda D, a, b: D.MixtureSameFamily(D.Categorical(b[:, 0]), D.Independent(D.Normal(a, b), 1)),
    "squashed": lambda D, a, b: D.TransformedDistribution(
        D.Normal(a[0], 0.5), [D.TanhTransform(), D.AffineTransform(a, -b)]
    ),
    "on a simplex": lambda D, a, b: D.TransformedDistribution(D.Normal(a, b), D.biject_to(D.constraints.simplex)),
}


def made(T, name, seed=0):
    a, b = ((doubles(T, 2, 3, seed=seed + n) / 2 + 1.6).requires_grad_() for n in range(2))
    return MAKERS[name](T.distributions, a, b), a, b


def attempts(actions):
    """Each one's result, or None for what PyTorch and we both lack."""
    for action in actions:
        try:
            yield action()
        except NotImplementedError:
            yield None


@pytest.mark.parametrize("name", MAKERS)
def test_formulas(name):
    draws = made(coldpress, name)[0].sample((4,))

    def program(T):
        (p, a, b), x = made(T, name), T.tensor(draws.numpy())
        q, wide = made(T, name, seed=2)[0], p.expand((5, *p.batch_shape))
        logs = p.log_prob(x)
        actions = [lambda: p.mean, lambda: p.variance, lambda: p.mode, p.enumerate_support]
        actions += [lambda: p.entropy().double(), lambda: p.icdf(a / 4)]
        actions += [] if "vectors" in name or "simplex" in name else [lambda: p.cdf(x)]
        actions += (
            []
            if name in ("Pareto", "Weibull", "InverseGamma", "HalfCauchy")
            else [lambda: T.distributions.kl_divergence(p, q)]
        )
        shapes = [tuple(p.batch_shape), tuple(p.event_shape), tuple(wide.sample((2,)).shape), p.has_rsample]
        return (
            logs,
            wide.log_prob(x[0]),
            shapes,
            list(attempts(actions)),
            T.autograd.grad(logs.sum(), (a, b), allow_unused=True),
        )

    assert_same_as_pytorch(program, 1e-6)


@pytest.mark.parametrize("name", MAKERS)
def test_draws_follow_the_density(name):
    """The score has mean zero only under the distribution itself, and a reparameterised mean has the right slope."""
    (p, a, b), count = made(coldpress, name), 20_000
    x = p.sample((count,))
    assert p.support is distributions.constraints.dependent or p.support.check(x).all()
    if name not in ("Uniform", "Pareto", "squashed"):  # their supports move with the parameters
        for score in coldpress.autograd.grad(
            p.log_prob(x).sum() / count, (a, b), materialize_grads=True, retain_graph=True
        ):
            assert score.abs().max() < 0.15
    (mean,) = attempts([lambda: p.mean])
    if mean is not None and mean.isfinite().all():
        assert ((x.mean(0) - mean).abs() < 5 * p.stddev / count**0.5).all()
        assert x.var(0).allclose(p.variance, rtol=0.15)
        if p.has_rsample:
            slopes = [
                coldpress.autograd.grad((y**2).sum(), a, retain_graph=True)[0]
                for y in (p.rsample((count,)).mean(0), mean)
            ]
            assert slopes[0].allclose(slopes[1], rtol=0.1, atol=0.1)


def test_divergences_between_families_and_transforms():
    def program(T):
        D, x = T.distributions, doubles(T, 2, 3, 3)
        kinds = D.constraints
        pairs = [(name, "Normal") for name in ("Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Uniform")]
        pairs += [("Normal", "Laplace"), ("LowRankMultivariateNormal", "MultivariateNormal")]
        maps = [
            D.biject_to(kind)
            for kind in (kinds.positive, kinds.less_than(2), kinds.interval(-1, 3), kinds.real_vector, kinds.simplex)
        ]
        maps += [
            D.SoftplusTransform(),
            D.ComposeTransform([D.ExpTransform(), D.PowerTransform(x[0])]),
            D.TanhTransform().inv.inv,
        ]
        return (
            [D.kl_divergence(made(T, p)[0], made(T, q, seed=2)[0]) for p, q in pairs],
            [(f(x), f.inv(f(x)), f.log_abs_det_jacobian(x, f(x))) for f in maps],
            [D.transform_to(kind)(x) for kind in (kinds.simplex, kinds.lower_cholesky)],
        )

    assert_same_as_pytorch(program)


def test_masked_classes_have_finite_entropy_and_gradients():
    logits = coldpress.tensor([0.5, 1.0, 2.0], requires_grad=True)
    p = distributions.Categorical(logits=logits + coldpress.tensor([0, -coldpress.inf, 0]))
    (p.entropy() + distributions.kl_divergence(p, distributions.Categorical(coldpress.ones(3)))).backward()
    assert logits.grad.isfinite().all() and 1 not in p.sample((1000,))


def test_wrong_parameters_and_values_are_refused():
    for action in (
        lambda: distributions.Normal(0, -1),
        lambda: distributions.Bernoulli(),
        lambda: distributions.Uniform(1, 0),
        lambda: distributions.Categorical(coldpress.tensor([1.0, -0.5])),
        lambda: distributions.MultivariateNormal(coldpress.zeros(2), -coldpress.eye(2)),
        lambda: distributions.Gamma(1, 1).log_prob(coldpress.tensor(-1.0)),
        lambda: distributions.Dirichlet(coldpress.ones(3)).log_prob(coldpress.ones(2) / 2),
    ):
        with pytest.raises(ValueError):
            action()
    assert distributions.Normal(0, -1, validate_args=False).scale == -1


def test_pytorchs_module_paths_and_pickling():
    assert (
        importlib.import_module("coldpress.distributions.multivariate_normal").MultivariateNormal
        is distributions.MultivariateNormal
    )
    p = distributions.Independent(distributions.LogNormal(coldpress.zeros(2), 1), 1)
    assert pickle.loads(pickle.dumps(p)).entropy() == p.entropy()


def test_divergence_through_equal_inverse_and_composed_transforms():
    def script(T):
        D = T.distributions
        p, q = (
            D.TransformedDistribution(
                D.Normal(T.tensor(loc, dtype=T.float64), 1.0),
                [D.ComposeTransform([D.AffineTransform(1.0, 2.0), D.ExpTransform()]), D.SoftplusTransform().inv],
            )
            for loc in (0.0, 1.0)
        )
        return D.kl_divergence(p, q), D.ExpTransform().inv == D.TanhTransform().inv

    assert_same_as_pytorch(script)
