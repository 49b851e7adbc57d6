"""Products with a function's derivatives. Arguments and results are tensors, or tuples of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base import trees
from .._core.state import changed
from .._core.tensor import Tensor
from .._transforms.derivatives import Linearization, pull_back

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def _linearized(op: str, func: Callable[..., Any], inputs: Any, create_graph: bool, strict: bool) -> Linearization:
    call = Linearization(op, func, inputs if isinstance(inputs, tuple) else (inputs,))
    call.is_nested = create_graph
    for row, output in enumerate(call.outputs if strict else ()):
        for column, found in enumerate(pull_back([output], call.inputs, [output.detach()], False)):
            if found is None:
                raise RuntimeError(f"{op}: output {row} is independent of input {column}, which strict=True forbids")
    return call


def _vectors(op: str, v: Any, like: list[Tensor]) -> Any:
    if v is None and [x.numel() for x in like] != [1]:
        raise RuntimeError(f"{op}: the vector v can only be None for a single tensor with a single element")
    return like[0].new_ones(like[0].shape) if v is None else v


def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The result, and `v` times the Jacobian."""
    with changed(grad_enabled=create_graph):
        call = _linearized("vjp", func, inputs, create_graph, strict)
        return call.released(call.result), trees.rebuilt(inputs, call.backward(_vectors("vjp", v, call.outputs)))


def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The result, and the Jacobian times `v`."""
    with changed(grad_enabled=create_graph):
        call = _linearized("jvp", func, inputs, create_graph, strict)
        return call.released(call.result), trees.rebuilt(call.result, call.forward(_vectors("jvp", v, call.inputs)))


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output and each input, a tensor of shape (*output.shape, *input.shape)."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"jacobian: strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    with changed(grad_enabled=create_graph):
        call = _linearized("jacobian", func, inputs, create_graph, strict)
        rows = call.jacobian(strategy == "forward-mode") if vectorize else call.jacobian_by_rows()
        return trees.rebuilt(call.result, [trees.rebuilt(inputs, row) for row in rows])


def _gradient_of(op: str, func: Callable[..., Any], inputs: Any, values: list[Tensor]) -> Callable[..., Any]:
    def gradient(*arguments: Tensor) -> Any:
        call = _linearized(op, func, arguments, True, False)
        if not isinstance(call.result, Tensor) or call.result.numel() != 1:
            raise RuntimeError(f"{op}: the function must return a single tensor with a single element")
        values.append(call.result)
        return trees.rebuilt(inputs, call.backward(call.result.new_ones(call.result.shape)))

    return gradient


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar function."""
    gradient = _gradient_of("hessian", func, inputs, [])
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """A scalar function's value, and `v` times its Hessian."""
    values: list[Tensor] = []
    _, product = vjp(_gradient_of("vhp", func, inputs, values), inputs, v, create_graph, strict)
    return values[0] if create_graph else values[0].detach(), product


def hvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """A scalar function's value, and its Hessian times `v`."""
    values: list[Tensor] = []
    _, product = jvp(_gradient_of("hvp", func, inputs, values), inputs, v, create_graph, strict)
    return values[0] if create_graph else values[0].detach(), product
