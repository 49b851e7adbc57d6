"""Dropout of whole channels, and the kind that keeps the mean and variance."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from .._core.tensor import Tensor
from .activations import SELU_ALPHA, SELU_SCALE
from .expose import on_tensor, require_float
from .sampling import dropout


def _is_active(op: str, input: Tensor, p: float, training: bool) -> bool:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: the probability must be between 0 and 1, not {p}")
    if training and p:
        require_float(op, input.dtype)
    return bool(training and p)


def _channel_shape(op: str, input: Tensor, leading: int = 2) -> Sequence[int]:
    if input.ndim < leading:
        raise RuntimeError(f"{op}: an input of shape {tuple(input.shape)} has no channels")
    return (*input.shape[:leading], *[1] * (input.ndim - leading))


def drop_channels(op: str, input: Tensor, p: float, training: bool, inplace: bool, leading: int = 2) -> Tensor:
    """One draw for each entry of the `leading` dimensions."""
    if not _is_active(op, input, p, training):
        return input
    factors = dropout(input.new_ones(_channel_shape(op, input, leading)), p)
    return input.mul_(factors) if inplace else input * factors


@on_tensor
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Like `dropout`, but whole channels of (N, C, L) or (C, L) go together."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, not shape {tuple(input.shape)}")
    return drop_channels("dropout1d", input, p, training, inplace, input.ndim - 1)


@on_tensor
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Like `dropout`, but whole channels of (N, C, H, W) go together."""
    if input.ndim != 4:
        warnings.warn(f"dropout2d: an input of shape {tuple(input.shape)} is taken as (N, C, ...)", stacklevel=3)
    return drop_channels("dropout2d", input, p, training, inplace)


@on_tensor
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Like `dropout`, but whole channels of (N, C, D, H, W) or (C, D, H, W) go together."""
    return drop_channels("dropout3d", input, p, training, inplace, 2 if input.ndim == 5 else 1)


def _saturate(input: Tensor, p: float, inplace: bool, shape: Sequence[int]) -> Tensor:
    """Dropped elements take SELU's lowest value, and an affine map restores the mean and variance."""
    depth = SELU_ALPHA * SELU_SCALE
    gain = ((1 + depth**2 * p) * (1 - p)) ** -0.5 if p < 1 else 0.0
    kept = dropout(input.new_ones(shape), p).sign()
    factors, shifts = kept * gain, (kept - 1 + p) * (depth * gain)
    return input.mul_(factors).add_(shifts) if inplace else input * factors + shifts


@on_tensor
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout that keeps a mean of 0 and a variance of 1, for use with `selu`."""
    return _saturate(input, p, inplace, input.shape) if _is_active("alpha_dropout", input, p, training) else input


@on_tensor
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Like `alpha_dropout`, but whole channels of (N, C, *) go together."""
    op = "feature_alpha_dropout"
    return _saturate(input, p, inplace, _channel_shape(op, input)) if _is_active(op, input, p, training) else input
