"""Random tensors from distributions other than the uniform and the standard normal."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._base import dtypes
from .._base.dtypes import DType, float64
from .._base.layout import packed_strides
from .._base.sizes import broadcast, integer
from .._core.dispatch import apply
from .._core.random import Generator, scramble
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.gamma_functions import gamma_quantile_slope, lgamma
from .._kernel.language import Value
from .checks import ensure
from .elementwise import as_like, elementwise
from .expose import method, method_only, on_tensor, require_float, require_same_dtype, require_tensor
from .maths import no_gradient
from .sampling import draw, rand, randn, random_bits, unit_fraction
from .sorting import searchsorted
from .special_functions import refused_gradient

__all__ = ["_sample_dirichlet", "_standard_gamma", "binomial", "multinomial", "poisson"]


def _exponentials(like: Tensor, generator: Generator | None) -> Tensor:
    """In float64, since float32's 24 bits would cut the tail short and often give exactly zero."""
    return -(-rand(like.shape, generator=generator, dtype=float64, device=like.device)).log1p()


@method_only
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill from the density `lambd * exp(-lambd * x)`."""
    require_float("exponential_", input.dtype)
    ensure(lambd > 0, f"exponential_: lambd must be positive, not {lambd}")
    return input.copy_(_exponentials(input, generator) / lambd)


@method_only
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, where each succeeds with probability `p`."""
    ensure(0 < p < 1, f"geometric_: p must be between 0 and 1, not {p}")
    return input.copy_((_exponentials(input, generator) / -math.log1p(-p)).floor() + 1)


@method_only
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill from the Cauchy distribution."""
    require_float("cauchy_", input.dtype)
    ensure(sigma > 0, f"cauchy_: sigma must be positive, not {sigma}")
    angles = math.pi * (rand(input.shape, generator=generator, dtype=float64, device=input.device) - 0.5)
    return input.copy_(median + sigma * angles.tan())


@method_only
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers whose logarithms are normal, with that mean and standard deviation."""
    require_float("log_normal_", input.dtype)
    ensure(std > 0, f"log_normal_: std must be positive, not {std}")
    draws = randn(input.shape, generator=generator, dtype=dtypes.arithmetic_type(input.dtype), device=input.device)
    return input.copy_((mean + std * draws).exp())


@method
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """`num_samples` indices for each row, drawn with probabilities in proportion to its weights."""
    require_float("multinomial", input.dtype)
    if input.ndim not in (1, 2) or not input.shape[-1]:
        raise RuntimeError(f"multinomial: the weights must be a vector or rows of them, not shape {tuple(input.shape)}")
    if not 0 < integer("multinomial", "num_samples", num_samples) <= (math.inf if replacement else input.shape[-1]):
        raise RuntimeError(
            f"multinomial: cannot draw {num_samples} samples from {input.shape[-1]} with replacement={replacement}"
        )
    weights = input.detach().double()
    ensure(
        (weights >= 0) & weights.isfinite(),
        "multinomial: probability tensor contains either `inf`, `nan` or element < 0",
    )
    peak = weights.amax(-1, True)
    ensure(peak > 0, "multinomial: invalid multinomial distribution (sum of probabilities <= 0)")
    if not replacement and num_samples > 1:  # the first to ring, of clocks that run at those rates
        return (weights / peak / _exponentials(weights, generator)).topk(num_samples).indices
    totals = (weights / peak).cumsum(-1)
    levels = rand((*input.shape[:-1], num_samples), generator=generator, dtype=float64, device=input.device)
    return searchsorted(totals / totals[..., -1:], levels, right=True)


def _own_stream(start: Value, position: Value) -> Callable[[], Value]:
    """A source of fractions in (0, 1) for each element, so that it may take as many as it needs."""
    counter = kl.Variable(random_bits(start, position))

    def fraction() -> Value:
        counter.value += 1
        return kl.maximum(unit_fraction(scramble(counter.value), float64), 2.0**-54)

    return fraction


def _first_accepted(wanted: Value, lanes: int, attempt: Callable[[], tuple[Value, Value]]) -> Value:
    """Rejection sampling. Every attempt here succeeds more often than not, so the limit is only against a hang."""
    result, waiting = kl.Variable(math.nan, float64, lanes), kl.Variable(wanted, lanes=lanes)
    tries = kl.Variable(0)
    with kl.forever():
        kl.leave_if(~kl.any_lane(waiting.value) | (tries.value == 200))
        candidate, accepted = attempt()
        result.value = kl.where(waiting.value, candidate, result.value)
        waiting.value &= ~accepted
        tries.value += 1
    return result.value


@elementwise(as_like, positions=packed_strides)
def _gamma(start: Value, shape: Value, position: Value, *, dtype: DType) -> Value:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the result scaled back."""
    a, fraction = shape.to(float64), _own_stream(start, position)
    scale = kl.where(a < 1, kl.exp(kl.log(fraction()) / a), 1.0)
    d = kl.where(a < 1, a + 1, a) - 1 / 3

    def attempt() -> tuple[Value, Value]:
        normal = kl.sqrt(-2 * kl.log(fraction())) * kl.cos(2 * math.pi * fraction())
        root = 1 + normal / kl.sqrt(9 * d)
        cube = root * root * root
        return d * cube, kl.log(fraction()) < 0.5 * normal * normal + d * (1 - cube + kl.log(cube))

    sample = scale * _first_accepted(a >= 0, max(a.lanes, position.lanes), attempt)
    return kl.maximum(sample, dtypes.finfo(dtype).tiny)


@elementwise()
def _gamma_slope(shape: Value, sample: Value) -> Value:
    return gamma_quantile_slope(shape.to(float64), sample.to(float64))


_gamma.gradients(shape=lambda grad, shape, out: grad * apply(_gamma_slope, (shape, out)))
_gamma_slope.gradient(refused_gradient("the gradient of a gamma sample", "its shape"))


@on_tensor
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Gamma variates with the shapes `input` and scale 1. The gradient holds each one's quantile fixed."""
    require_float("_standard_gamma", input.dtype)
    return draw(_gamma, input._layout.packed(), generator, input)


@on_tensor
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Dirichlet variates along the last dimension, with the concentrations `input`. They are differentiable."""
    require_float("_sample_dirichlet", input.dtype)
    gammas, limits = _standard_gamma(input.double(), generator), dtypes.finfo(input.dtype)
    return (gammas / gammas.sum(-1, True)).clamp(limits.tiny, 1 - limits.eps / 2).to(input.dtype)


_FEW = 10  # below this mean, counting up from zero is quick; from it on, the rejection methods hold


def _counted_up(level: Value, first_chance: Value, ratio: Callable[[Value], Value]) -> Value:
    """The inverse of a distribution function on 0, 1, 2 and so on, where `ratio(k)` is P(k) / P(k - 1)."""
    count, chance = kl.Variable(0.0, float64, level.lanes), kl.Variable(first_chance, lanes=level.lanes)
    rest = kl.Variable(level - first_chance)
    with kl.forever():
        chance.value *= ratio(count.value + 1)
        going = (rest.value > 0) & (chance.value > 0)
        kl.leave_if(~kl.any_lane(going))
        count.value, rest.value = (
            kl.where(going, count.value + 1, count.value),
            kl.where(going, rest.value - chance.value, 0.0),
        )
    return count.value


def _under_hat(
    fraction: Callable[[], Value], a: Value, b: Value, centre: Value, sure: Value, log_height: Callable[[Value], Value]
) -> tuple[Value, Value]:
    """One attempt of Hörmann's transformed rejection (1993). `log_height` is -inf outside the support."""
    u, v = fraction() - 0.5, fraction()
    margin = 0.5 - abs(u)
    k = kl.floor((2 * a / margin + b) * u + centre)
    return k, ((margin >= 0.07) & (v <= sure)) | ((k >= 0) & (kl.log(v / (a / (margin * margin) + b)) <= log_height(k)))


@elementwise(as_like, positions=packed_strides)
def _poisson(start: Value, rate: Value, position: Value, *, dtype: DType) -> Value:
    mean, fraction = rate.to(float64), _own_stream(start, position)
    few = _counted_up(fraction(), kl.where(mean < _FEW, kl.exp(-mean), 1.0), lambda k: mean / k)
    b = 0.931 + 2.53 * kl.sqrt(mean)

    def log_height(k: Value) -> Value:
        return k * kl.log(mean) - mean - lgamma(k + 1) - kl.log(1.1239 + 1.1328 / (b - 3.4))

    def attempt() -> tuple[Value, Value]:
        return _under_hat(fraction, 0.02483 * b - 0.059, b, mean + 0.43, 0.9277 - 3.6224 / (b - 2), log_height)

    return kl.where(mean < _FEW, few, _first_accepted(mean >= _FEW, max(mean.lanes, position.lanes), attempt))


_poisson.gradients(rate=no_gradient)


@on_tensor
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts from Poisson distributions with the rates `input`."""
    require_float("poisson", input.dtype)
    ensure(input >= 0, "poisson: invalid Poisson rate, expected rate to be non-negative")
    return draw(_poisson, input._layout.packed(), generator, input)


@elementwise(as_like, positions=packed_strides)
def _binomial(start: Value, count: Value, chance: Value, position: Value, *, dtype: DType) -> Value:
    """Counts the rarer outcome."""
    n, fraction = kl.maximum(kl.floor(count.to(float64)), 0.0), _own_stream(start, position)
    p = kl.maximum(kl.minimum(chance.to(float64), 1 - chance.to(float64)), 0.0)
    odds, mean = p / (1 - p), n * p
    few = _counted_up(
        fraction(), kl.where(mean < _FEW, kl.exp(n * kl.log1p(-p)), 1.0), lambda k: odds * (n - k + 1) / k
    )
    deviation, mode = kl.sqrt(mean * (1 - p)), kl.floor(mean + p)
    b = 1.15 + 2.53 * deviation

    def log_height(k: Value) -> Value:
        ways = lgamma(mode + 1) + lgamma(n - mode + 1) - lgamma(k + 1) - lgamma(n - k + 1)
        return ways + (k - mode) * kl.log(odds) - kl.log((2.83 + 5.1 / b) * deviation)

    def attempt() -> tuple[Value, Value]:
        return _under_hat(fraction, 0.0248 * b - 0.0873 + 0.01 * p, b, mean + 0.5, 0.92 - 4.2 / b, log_height)

    rarer = kl.where(mean < _FEW, few, _first_accepted(mean >= _FEW, max(mean.lanes, position.lanes), attempt))
    return kl.where(chance > 0.5, n - rarer, rarer)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """How many of `count` trials succeed, where each does with probability `prob`."""
    require_float("binomial", require_tensor("binomial", "count", count).dtype)
    require_same_dtype("binomial", count=count, prob=require_tensor("binomial", "prob", prob))
    return draw(
        _binomial, count._layout.packed(broadcast("binomial", [count.shape, prob.shape])), generator, count, prob
    )
