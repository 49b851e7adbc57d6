"""`grad`, with the options that need `vmap`, and the old name for a tensor."""

from __future__ import annotations

from typing import Any

from .._core import engine
from .._core.tensor import Tensor
from .._ops.gradients import or_zeros
from .._transforms.vmap import vmap


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes.

    An unused input's is an error, or None with `allow_unused`, or zeros with `materialize_grads`. With
    `is_grads_batched`, each of `grad_outputs` is a batch of seeds, and each result a batch of gradients.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: allow_unused must be True or None when materialize_grads=True")
    wanted = [inputs] if isinstance(inputs, Tensor) else list(inputs.values() if isinstance(inputs, dict) else inputs)
    used: list[bool] = []

    def run(seeds: Any) -> list[Tensor]:
        found = engine.grad(outputs, wanted, seeds, retain_graph, create_graph, True, allow_unused or materialize_grads)
        found = tuple(or_zeros(found, wanted)) if materialize_grads else found
        used.extend(x is not None for x in found)
        return [x for x in found if x is not None]

    results = iter(vmap(run, randomness="same")(grad_outputs) if is_grads_batched else run(grad_outputs))
    grads = tuple(next(results) if present else None for present in used)
    return dict(zip(inputs, grads)) if isinstance(inputs, dict) else grads


class _AnyTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """`Variable(x)` is `x.detach()`, for programs from before tensors had gradients of their own."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)
