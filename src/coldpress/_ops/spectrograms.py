"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from .._core.tensor import Tensor
from .complex_numbers import view_as_real
from .creation import arange
from .expose import method
from .fourier import transform
from .padding import pad

__all__ = ["istft", "stft"]


def _framing(
    op: str, like: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The hop, and the window centred in `n_fft` samples."""
    hop, length = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    if hop <= 0 or not 0 < length <= n_fft:
        raise RuntimeError(
            f"{op}: expected hop_length > 0 and 0 < win_length <= n_fft, not {hop}, {length} and {n_fft}"
        )
    if window is None:
        window = like.new_ones(length, dtype=like.dtype.to_real())
    if window.shape != (length,):
        raise RuntimeError(f"{op}: the window must have shape ({length},), like win_length, not {tuple(window.shape)}")
    left = (n_fft - length) // 2
    return hop, pad(window, (left, n_fft - length - left))


@method
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectrum of each frame of a signal of (batch?, time), as (batch?, frequencies, frames)."""
    if input.ndim not in (1, 2) or not input.dtype._inexact:
        raise RuntimeError(f"stft: expected a 1D or 2D tensor of floating point or complex values, not {input._layout}")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window should only be set when center=False")
    hop, weights = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or weights.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft requires the return_complex parameter be given for real inputs")
    if onesided and is_complex:
        raise RuntimeError("stft: Cannot have onesided output if window or input is complex")
    x = pad(input.unsqueeze(-2), (n_fft // 2, n_fft // 2), pad_mode).squeeze(-2) if center else input
    if align_to_window:
        x = pad(x, ((n_fft - (win_length or n_fft)) // 2,) * 2)
    if n_fft > x.shape[-1]:
        raise RuntimeError(f"stft: n_fft is {n_fft}, but the signal has only {x.shape[-1]} samples")
    kind = "of real" if (not is_complex if onesided is None else onesided) else "complex"
    frames = x.unfold(-1, n_fft, hop) * weights
    result = transform("stft", frames, None, -1, "ortho" if normalized else None, kind, False).mT
    return view_as_real(result) if return_complex is False else result


@method
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `input`. Every sample must lie under some of the window."""
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(f"istft: expected a complex tensor of (batch?, frequencies, frames), not {input._layout}")
    hop, weights = _framing("istft", input, n_fft, hop_length, win_length, window)
    bins, count = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: {bins} frequencies do not go with n_fft={n_fft} and onesided={onesided}")
    if (onesided and return_complex) or (weights.is_complex() and not return_complex):
        raise RuntimeError(
            "istft: a complex result needs onesided=False, and a complex window needs return_complex=True"
        )
    kind = "complex" if return_complex else "to real"
    frames = transform("istft", input.mT, n_fft, -1, "ortho" if normalized else None, kind, True) * weights
    places = (arange(count, device=input.device).unsqueeze(1) * hop + arange(n_fft, device=input.device)).flatten()
    total = n_fft + hop * (count - 1)
    start = n_fft // 2 if center else 0
    kept = slice(start, total - start if length is None else start + length)

    def overlapped(parts: Tensor) -> Tensor:
        return parts.new_zeros(*parts.shape[:-2], total).index_add_(-1, places, parts.flatten(-2))[..., kept]

    envelope = overlapped((weights * weights).expand(count, n_fft))
    if bool((envelope.abs() < 1e-11).any()):
        raise RuntimeError("istft: the overlapping windows add up to zero somewhere, so the signal cannot be recovered")
    signal = overlapped(frames) / envelope
    return signal if length is None else pad(signal, (0, length - signal.shape[-1]))
