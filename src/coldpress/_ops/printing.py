"""Tensors as text, in PyTorch's format."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import defaults
from .._core.interop import peek
from .._core.tensor import Tensor
from .expose import method_only

__all__ = ["set_printoptions"]
_PREFIX = "tensor("


@dataclasses.dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_options = _Options()
_PROFILES = {"default": _Options(), "short": _Options(2, edgeitems=2), "full": _Options(threshold=float("inf"))}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. Past `threshold` elements, only `edgeitems` at each end of a dimension are shown."""
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {', '.join(_PROFILES)}, not {profile!r}")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = dataclasses.replace(_PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


def _element_format(shown: np.ndarray[Any, Any], is_float: bool) -> tuple[Callable[[Any], str], int]:
    """One notation for all the elements, and the width that they are aligned to."""
    if not is_float:
        return str, max((len(str(value)) for value in shown.ravel().tolist()), default=1)
    values = shown.astype(np.float64).ravel()
    values = values[np.isfinite(values) & (values != 0)]
    whole, sizes = bool((values == np.ceil(values)).all()), np.abs(values)
    scientific = _options.sci_mode
    if scientific is None:
        scientific = bool(len(sizes)) and bool(sizes.max() > min(1000 * sizes.min(), 1e8) or sizes.min() < 1e-4)

    def text(value: float) -> str:
        if scientific:
            return f"{value:.{_options.precision}e}"
        return f"{value:.0f}{'.' * bool(np.isfinite(value))}" if whole else f"{value:.{_options.precision}f}"

    return text, max((len(text(value)) for value in values), default=1)


def _complex_format(shown: np.ndarray[Any, Any]) -> tuple[Callable[[Any], str], int]:
    (real, real_width), (imag, imag_width) = _element_format(shown.real, True), _element_format(shown.imag, True)

    def text(value: complex) -> str:
        second = imag(value.imag)
        return f"{real(value.real).rjust(real_width)}{'+' * (second[0] != '-')}{second}j"

    return text, real_width + imag_width + 1


def _contents(tensor: Tensor) -> str:
    array, edge = peek(tensor), _options.edgeitems
    cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
    for dim, size in enumerate(array.shape):
        if cut[dim]:
            array = array[(slice(None),) * dim + ([*range(edge), *range(size - edge, size)],)]
    text, width = _complex_format(array) if tensor.is_complex() else _element_format(array, tensor.is_floating_point())

    def nested(part: Any, dim: int) -> str:
        indent = " " * (len(_PREFIX) + dim + 1)
        innermost = dim == array.ndim - 1
        items = [text(value).rjust(width) if innermost else nested(value, dim + 1) for value in part]
        if cut[dim]:
            items.insert(edge, " ..." if innermost else "...")
        if innermost:
            count = max(1, (_options.linewidth - len(indent) + 1) // (width + 2))
            items = [", ".join(items[start : start + count]) for start in range(0, len(items), count)]
        return "[" + ("," + "\n" * max(1, array.ndim - dim - 1) + indent).join(items) + "]"

    return nested(array.tolist(), 0) if array.ndim else text(array.item())


@method_only
def __repr__(input: Tensor) -> str:
    if hasattr(input._storage.unsettled, "whole_batch"):
        return f"BatchedTensor(bdim=0, value=\n{input._storage.unsettled.whole_batch(input)!r})"  # type: ignore[union-attr]
    notes = [] if input.device is defaults.device else [f"device='{input.device}'"]
    implied = [dtypes.get_default_dtype()]
    if input.numel():
        implied += [dtypes.int64, dtypes.bool_, dtypes.of_number(complex)]
    elif input.ndim != 1:
        notes.append(f"size={tuple(input.shape)}")
    if input.dtype not in implied:
        notes.append(f"dtype={input.dtype}")
    if input.requires_grad:
        notes.append("requires_grad=True" if input.grad_fn is None else f"grad_fn={input.grad_fn}")
    text = _PREFIX + (_contents(input) if input.numel() else "[]")
    column = len(text) - text.rfind("\n") + 1
    for note in notes:
        wraps = column + len(note) + 2 > _options.linewidth
        text += ",\n" + " " * len(_PREFIX) + note if wraps else ", " + note
        column = len(note) + (len(_PREFIX) if wraps else column + 2)
    return text + ")"


@method_only
def __format__(input: Tensor, format_spec: str) -> str:
    return format(input.item(), format_spec) if not input.ndim else object.__format__(input, format_spec)
