"""Fourier transforms. A complex tensor is a real one whose last dimension has size 2."""

from __future__ import annotations

import numpy as np

import coldpress as cp

from ...._core.tensor import Tensor
from ...limits import MAX_FILLED_BYTES, within
from ...table import Array, Frozen, Ints, as_tensor
from ..tensors import tensor_type
from ._table import operator


def _complex(x: Tensor) -> Tensor:
    x = x if x.itemsize >= 4 else x.float()
    return cp.complex(x[..., 0], x[..., 1]) if x.shape[-1] == 2 else x[..., 0]


@operator("DFT")
def _transform(
    x: Tensor,
    length: Ints | None = None,
    given: Ints | None = None,
    *,
    opset: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    dim = range(x.ndim)[given[0] if given else -2 if opset >= 20 else axis]
    function = ((cp.fft.fft, cp.fft.rfft), (cp.fft.ifft, cp.fft.irfft))[bool(inverse)][bool(onesided)]
    result = function(_complex(x), length[0] if length else None, dim)
    return (cp.view_as_real(result) if result.is_complex() else result[..., None]).to(x.dtype)


@operator("STFT")
def _short_time_transform(
    x: Tensor, step: Ints, window: Frozen | None = None, length: Ints | None = None, *, onesided: int = 1
) -> Tensor:
    size = length[0] if length else x.shape[1] if window is None else len(window)
    frames = _complex(x if x.ndim == 3 else x[..., None]).unfold(1, size, step[0])
    frames = frames if window is None else frames * window
    return cp.view_as_real((cp.fft.rfft if onesided else cp.fft.fft)(frames)).to(x.dtype)


@operator("MelWeightMatrix")
def _mel_weights(bands: Ints, length: Ints, rate: Ints, low: Array, high: Array, *, output_datatype: int = 1) -> Tensor:
    """Triangles between edges that are evenly spaced on the mel scale, and rounded down to bins."""
    count, bins = bands[0], length[0] // 2 + 1
    within(8 * (count + 2) * bins, MAX_FILLED_BYTES // 8, "the size in bytes of the matrix")
    first, last = (2595 * np.log10(1 + edge.item() / 700) for edge in (low, high))
    hertz = 700 * (10 ** ((first + np.arange(count + 2) * (last - first) / (count + 2)) / 2595) - 1)
    edges, place = (length[0] + 1) * hertz // rate[0], np.arange(bins)[:, None]
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (place - left) / np.maximum(peak - left, 1), (right - place) / np.maximum(right - peak, 1)
    weights = np.where(place == peak, 1, np.where(place < peak, rising, falling).clip(0))
    return as_tensor(weights).to(tensor_type(output_datatype))
