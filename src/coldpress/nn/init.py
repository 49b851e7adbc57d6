"""Ways to fill a parameter. Each works in place, off the tape, and returns the tensor."""

from __future__ import annotations

import math
import re
import sys
import warnings

from .._base.dtypes import float64
from .._core.random import Generator
from .._core.tensor import Tensor
from .._ops.higher_functions import ndtri
from .._ops.linalg.reflections import qr

__all__ = [
    "calculate_gain", "constant", "constant_", "dirac", "dirac_", "eye", "eye_", "kaiming_normal", "kaiming_normal_",
    "kaiming_uniform", "kaiming_uniform_", "normal", "normal_", "ones_", "orthogonal", "orthogonal_", "sparse",
    "sparse_", "trunc_normal_", "uniform", "uniform_", "xavier_normal", "xavier_normal_", "xavier_uniform",
    "xavier_uniform_", "zeros_",
]  # fmt: skip
_FAR = 7  # standard deviations, which fewer than three normal draws in a million million exceed


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal, but only between `a` and `b`. It inverts the distribution function of uniform draws."""
    if not a <= b:
        raise RuntimeError(f"trunc_normal_: the range [{a}, {b}] is empty")
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn(f"trunc_normal_: mean {mean} is far from [{a}, {b}], so the values may be coarse", stacklevel=2)
    if min(mean - a, b - mean) > _FAR * std > 0:
        normal_(tensor, mean, std, generator).detach().clamp_(a, b)
        return tensor
    # Only the lower tail's probabilities keep their digits, so a range above the mean is drawn mirrored.
    scale = -std if a > mean else std
    low, high = sorted(math.erfc((mean - bound) / (scale * math.sqrt(2))) / 2 for bound in (a, b))
    draws = tensor.new_empty(tensor.shape, dtype=float64).uniform_(low, high, generator=generator)
    tensor.detach().copy_((ndtri(draws.clamp(min=sys.float_info.min)) * scale + mean).clamp(a, b))
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def _require_rank(op: str, tensor: Tensor, least: int, most: float) -> None:
    if not least <= tensor.ndim <= most:
        raise ValueError(f"{op}: expected {least} to {most} dimensions, not shape {tuple(tensor.shape)}")


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    _require_rank("eye_", tensor, 2, 2)
    zeros_(tensor).detach().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes on as many channels of each group as it can."""
    _require_rank("dirac_", tensor, 3, 5)
    if len(tensor) % groups:
        raise ValueError(f"dirac_: {len(tensor)} channels do not divide into {groups} groups")
    centres = zeros_(tensor).detach()[..., *(size // 2 for size in tensor.shape[2:])]
    centres.unflatten(0, (groups, len(tensor) // groups)).diagonal(0, 1, 2).fill_(1)
    return tensor


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`. Dimensions after the first count as one."""
    _require_rank("orthogonal_", tensor, 2, math.inf)
    if tensor.numel():
        sides = len(tensor), tensor.numel() // len(tensor)
        q, r = qr(tensor.new_empty(max(sides), min(sides), dtype=float64).normal_(generator=generator))
        q = q * r.diagonal().sign() * gain  # the signs make the distribution uniform
        tensor.detach().copy_((q if sides[0] >= sides[1] else q.t()).reshape(tensor.shape))
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal, with the fraction `sparsity` of each column zero."""
    _require_rank("sparse_", tensor, 2, 2)
    shuffled = tensor.new_empty(tensor.shape, dtype=float64).uniform_(generator=generator).argsort(0)
    normal_(tensor, 0, std, generator).detach().masked_fill_(shuffled < math.ceil(sparsity * len(tensor)), 0)
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through `nonlinearity`. `param` is a leaky ReLU's slope."""
    if re.fullmatch("linear|sigmoid|conv(_transpose)?[123]d", nonlinearity):
        return 1
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 3 / 4}
    if nonlinearity not in gains:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}")
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_rank("fan in and fan out", tensor, 2, math.inf)
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(1, sum(_calculate_fan_in_and_fan_out(tensor))))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(1, _calculate_correct_fan(tensor, mode)))


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with a standard deviation of `gain / sqrt(fan)`."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal, with a standard deviation of `gain / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


# The names from before in-place functions ended with an underscore.
uniform, normal, constant, eye, dirac, orthogonal, sparse = (
    uniform_,
    normal_,
    constant_,
    eye_,
    dirac_,
    orthogonal_,
    sparse_,
)
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
