"""Layers whose weights and inputs are 8-bit integers."""

from __future__ import annotations

from typing import Any

from .._base.dtypes import int8
from .._core.tensor import Tensor
from .._ops.convolution import Geometry
from .._ops.creation import zeros
from .._ops.images import batched
from .._ops.quantized import quantized_layer
from ..nn import Conv1d, Conv2d, Conv3d, Linear, Module
from ..nn.modules.module import tensors_of

MOST_SUM = 128  # of `shared_sums`, so that products with bytes fit the 16 bits in which x86 adds them
_MOST_TERMS = 1 << 16  # so that their sum fits 32 bits


def can_quantize(layer: Any) -> bool:
    """Subclasses may compute something else. Inputs go four to a word."""
    if type(layer) not in (Linear, Conv1d, Conv2d, Conv3d) or layer._forward_hooks or layer._forward_pre_hooks:
        return False
    plain = type(layer) is Linear or (layer.groups == 1 and layer.padding_mode == "zeros" and layer.padding != "same")
    return plain and layer.weight.shape[1] % 4 == 0 and 0 < layer.weight.numel() <= _MOST_TERMS * len(layer.weight)


def shared_sums(weight: Tensor) -> Tensor:
    """For each output, the most in size that weights of one sign add up to, among those whose products share 16 bits.

    They are those of two neighbouring inputs; and of the two that come four later, if inputs come in eights.
    """
    shared = weight.float().unflatten(1, (-1, 1 if weight.shape[1] % 8 else 2, 2, 2))
    above, below = (part.relu().sum((2, 4)).flatten(1).amax(1) for part in (shared, -shared))
    return above.maximum(below)


class QuantizedLayer(Module):
    """A linear layer or a convolution: `((x * levels_per_unit + zero).round() - zero) @ weight * scale + bias`."""

    _version = 1

    def __init__(self, layer: Any) -> None:
        super().__init__()
        shape, self._shown = layer.weight.shape, f"{type(layer).__name__}, {layer.extra_repr()}"
        self._geometry = Geometry((), (), (), 1)
        if type(layer) is not Linear:
            padding = (0,) * len(layer.stride) if layer.padding == "valid" else layer.padding
            self._geometry = Geometry(tuple(layer.stride), tuple(padding), tuple(layer.dilation), 1)
        self.register_buffer("weight", zeros(shape, dtype=int8))
        for name, size in (("levels_per_unit", ()), ("zero", ()), ("scale", shape[:1]), ("bias", shape[:1])):
            self.register_buffer(name, zeros(size).float())

    def forward(self, input: Tensor) -> Tensor:
        rank, tensors = (
            len(self._geometry.stride),
            tensors_of(self, "weight", "levels_per_unit", "zero", "scale", "bias"),
        )
        if len(input.shape) == rank + 2:
            return quantized_layer(self._geometry, input, *tensors)
        if rank:
            return self.forward(batched("a quantized convolution", input, rank)).squeeze(0)
        return self.forward(input.reshape(input.shape[:-1].numel(), input.shape[-1])).view(
            *input.shape[:-1], len(tensors[0])
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, metadata: Any, *rest: Any) -> None:
        weight, errors = state_dict.get(f"{prefix}weight"), rest[-1]
        if (metadata.get("version") or 1) > self._version:
            errors.append(f"{prefix}weight was quantized by a newer Coldpress")
        elif isinstance(weight, Tensor) and weight.dtype is not int8:
            errors.append(f"{prefix}weight is {weight.dtype}; load float weights before quantizing, not after")
        elif isinstance(weight, Tensor) and weight.shape == self.weight.shape and shared_sums(weight).max() > MOST_SUM:
            errors.append(
                f"{prefix}weight has neighbours that add up to more than {MOST_SUM}; `quantize` did not make it"
            )
        else:
            super()._load_from_state_dict(state_dict, prefix, metadata, *rest)

    def extra_repr(self) -> str:
        return self._shown
