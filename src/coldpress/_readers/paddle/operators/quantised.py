"""PaddleSlim's operators, which round floats as an integer type would. Gradients pass straight through the rounding."""

from __future__ import annotations

from ...._core.tensor import Tensor
from ...plain import rounded
from ...table import Frozen, only
from .values import add

_TO_EVEN = 0


def _step(x: Tensor, largest: Tensor, axis: int, bits: int) -> Tensor:
    """`largest` is the size that the greatest integer stands for, in all of `x` or along an axis."""
    shape = [-1] + [1] * (x.ndim - axis - 1) if largest.numel() > 1 else []
    return largest.reshape(shape).clamp(min=1e-30) / (2 ** (bits - 1) - 1)


def _integers(x: Tensor, step: Tensor, bits: int, round_type: int) -> Tensor:
    most = 2 ** (bits - 1) - 1
    exact = (x / step).clamp(-most - (round_type == _TO_EVEN), most)
    whole = exact.round() if round_type == _TO_EVEN else rounded(exact)
    return whole.detach() + (exact - exact.detach())


@add("quantize_linear", check=only(qmin=[-128], qmax=[127]))
def _quantize(
    x: Tensor, largest: Frozen, zero: Frozen, *observed: Frozen, quant_axis: int = 0, bit_length: int = 8,
    round_type: int = _TO_EVEN, only_observer: bool = False, moving_rate: float = 0, qmin: int = 0, qmax: int = 0,
) -> Tensor:  # fmt: skip
    return x if only_observer else _integers(x, _step(x, largest, quant_axis, bit_length), bit_length, round_type)


@add("dequantize_linear", check=only(qmin=[-128], qmax=[127]))
def _dequantize(
    x: Tensor, largest: Frozen, zero: Frozen, *observed: Frozen, quant_axis: int = 0, bit_length: int = 8,
    round_type: int = _TO_EVEN, only_observer: bool = False, moving_rate: float = 0, qmin: int = 0, qmax: int = 0,
) -> Tensor:  # fmt: skip
    return x if only_observer else x * _step(x, largest, quant_axis, bit_length)


@add("fake_quantize_dequantize_moving_average_abs_max")
def _round_to_range(
    x: Tensor, largest: Frozen, *observed: Frozen, bit_length: int = 8, round_type: int = 1, moving_rate: float = 0,
    quant_axis: int = 0,
) -> Tensor:  # fmt: skip
    step = _step(x, largest, quant_axis, bit_length)
    return _integers(x, step, bit_length, round_type) * step


@add("fake_quantize_dequantize_abs_max")
def _round_whole(x: Tensor, *, bit_length: int = 8, round_type: int = 1) -> Tensor:
    return _round_to_range(x, x.detach().abs().max(), bit_length=bit_length, round_type=round_type)


@add("fake_channel_wise_quantize_dequantize_abs_max")
def _round_channels(x: Tensor, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0) -> Tensor:
    largest = x.detach().abs().transpose(0, quant_axis).flatten(1).amax(1)
    return _round_to_range(x, largest, bit_length=bit_length, round_type=round_type, quant_axis=quant_axis)


add("moving_average_abs_max_scale")(lambda x, *observed, moving_rate=0: x)
