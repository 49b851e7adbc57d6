"""The table, and the activations that layers name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...._core.tensor import Tensor
from ....nn import functional as F
from ...graph import Node
from ...table import Operators
from ...tensorflow.operators import OPERATORS as TENSORFLOW

OPERATORS = Operators(TENSORFLOW.ignored)
OPERATORS.entries |= {f"tf.{name}": entry for name, entry in TENSORFLOW.entries.items()}

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{
        name: getattr(F, name)
        for name in ["relu", "relu6", "elu", "selu", "celu", "gelu", "glu", "silu", "mish", "softplus", "softsign"]
    },
    "linear": lambda x: x,
    "sigmoid": F.sigmoid,
    "tanh": F.tanh,
    "swish": F.silu,
    "exponential": lambda x: x.exp(),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "gelu_tanh": lambda x: F.gelu(x, "tanh"),
    "hard_sigmoid": F.hardsigmoid,
    "hard_silu": F.hardswish,
    "hard_swish": F.hardswish,
    "hard_tanh": F.hardtanh,
    "hard_shrink": F.hardshrink,
    "soft_shrink": F.softshrink,
    "tanh_shrink": F.tanhshrink,
    "log_sigmoid": F.logsigmoid,
    "squareplus": lambda x: (x + (x * x + 4).sqrt()) / 2,
    "sparse_plus": lambda x: x.where(x >= 1, (x + 1).relu().square() / 4),
    "sparse_sigmoid": lambda x: ((x + 1) / 2).clamp(0, 1),
}


def activation_name(activation: Any) -> str:
    """A function that was given as itself is described, not just named."""
    if isinstance(activation, dict):
        is_function = activation.get("class_name") == "function"
        return str(activation.get("config" if is_function else "class_name")).removesuffix("_v2")
    return str(activation or "linear").removesuffix("_v2")


def _as_layer(activation: Any) -> Callable[[Tensor], Tensor] | None:
    name = activation_name(activation)
    if name not in ("ReLU", "LeakyReLU", "ELU", "Softmax") or not isinstance(activation, dict):
        return None
    entry = OPERATORS.entries[name]
    settings = {key: value for key, value in activation["config"].items() if key in entry.keywords}
    return lambda x: entry.function(x, **settings)


def activate(x: Tensor, activation: Any, version: int) -> Tensor:
    name = activation_name(activation)
    if name == "hard_sigmoid" and version < 3:
        return (0.2 * x + 0.5).clamp(0, 1)
    return (_as_layer(activation) or _ACTIVATIONS[name])(x)


def unknown_activation(node: Node) -> str | None:
    for key in ("activation", "recurrent_activation"):
        activation = node.attributes.get(key)
        if activation_name(activation) not in _ACTIVATIONS and not _as_layer(activation):
            return f"{key}={activation_name(activation)}"
    return None


def listed(axes: Any) -> list[int]:
    return [axes] if isinstance(axes, int) else list(axes)
