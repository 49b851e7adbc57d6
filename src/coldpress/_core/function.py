"""`autograd.Function`: an op whose forward and backward are the user's Python."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from . import tape
from .state import enable_grad, no_grad, thread
from .tensor import Tensor, alias


class FunctionCtx:
    """What `forward` leaves for `backward`. It takes any attribute; tensors go through `save_for_backward`."""

    needs_input_grad: tuple[bool, ...] = ()
    _to_save: tuple[Any, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _for_forward: tuple[Any, ...] = ()
    _materializes = True
    _unpacked: tuple[Any, ...] | None = None  # set while `backward` runs

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for place, item in enumerate(tensors):
            if not (item is None or isinstance(item, Tensor)):
                raise TypeError(
                    f"save_for_backward can only save tensors, but argument {place} is a {type(item).__name__}"
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`, where they are `saved_tensors`."""
        self._for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self._to_save if self._unpacked is None else self._unpacked

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that `forward` overwrote. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether the gradient of an unused output arrives as zeros, or as None."""
        self._materializes = value


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_among(item: Any, items: Sequence[Any]) -> bool:
    return any(item is other for other in items)


class FunctionNode(tape.Node):
    calls_user = True

    def __init__(self, function: type[Function], ctx: FunctionCtx, inputs: Sequence[Any]) -> None:
        edges = [tape.edge_of(item) if tape.is_tracked(item) else None for item in inputs]
        super().__init__(function.__name__, edges, ())
        self.function, self.ctx = function, ctx
        self.inputs: list[Any] = [item._layout if isinstance(item, Tensor) else None for item in inputs]
        self.saved_outputs: dict[int, int] = {}  # by place among the saved, the place among the outputs

    def name(self) -> str:
        return f"{self.label}Backward"

    def release(self) -> None:
        super().release()
        self.ctx._for_forward = ()

    def _with_saved(self, saved: Sequence[Any], action: Callable[..., Any], values: Sequence[Any]) -> tuple[Any, ...]:
        before, self.ctx._unpacked = self.ctx._unpacked, tuple(saved)
        try:
            found = action(self.ctx, *values)
        finally:
            self.ctx._unpacked = before
        return tuple(found) if isinstance(found, list) else _as_tuple(found)

    def _filled(self, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        some = next((value for value in values if value is not None), None)
        if some is None or not self.ctx._materializes:
            return list(values)
        return [
            some.new_zeros(layout.shape, dtype=layout.dtype) if value is None and layout is not None else value
            for value, layout in zip(values, layouts)
        ]

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        if thread.transposing:
            return self._transposable(grads)
        return self._run(grads)

    def _run(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        saved = list(self.unpacked())
        for place, index in self.saved_outputs.items():
            saved[place] = tape.attach(alias(saved[place]), self, index)
        rule = self.function.vjp if self.function.backward is Function.backward else self.function.backward
        results = self._with_saved(saved, rule, self._filled(grads, self.outputs))
        expected = len(self.inputs)
        if len(results) < expected or any(extra is not None for extra in results[expected:]):
            raise RuntimeError(
                f"function {self.name()} returned an incorrect number of gradients "
                f"(expected {expected}, got {len(results)})"
            )
        for place, (result, layout, edge) in enumerate(zip(results, self.inputs, self.edges)):
            if result is not None and layout is None:
                raise RuntimeError(
                    f"function {self.name()} returned a gradient for input {place}, which is not a tensor"
                )
            if result is not None and not isinstance(result, Tensor):
                raise TypeError(f"function {self.name()} returned a {type(result).__name__} as gradient {place}")
            if result is not None and edge is not None and not _broadcasts(layout.shape, result.shape):
                raise RuntimeError(
                    f"Function {self.name()} returned an invalid gradient at index {place}: "
                    f"got {list(result.shape)} but expected shape compatible with {list(layout.shape)}"
                )
        return results[:expected]

    def _transposable(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        """`backward`, for a forward-mode derivative, which will differentiate it with respect to `grads`."""
        if self.function.jvp is Function.jvp:
            results = self._run(grads)
            if any(edge is not None and x is not None and not x.requires_grad for x, edge in zip(results, self.edges)):
                raise NotImplementedError(f"{self.label} needs a jvp method, since its backward is not differentiable")
            return results
        node = self

        class Transposed(Function):
            @staticmethod
            def forward(ctx: FunctionCtx, *given: Any) -> Any:
                ctx.set_materialize_grads(False)
                return tuple(
                    x if x is None else x.sum_to_size(like.shape) for x, like in zip(node._run(given), node.inputs)
                )

            @staticmethod
            def backward(ctx: FunctionCtx, *tangents: Any) -> Any:
                found = node._with_saved(node.ctx._for_forward, node.function.jvp, node._filled(tangents, node.inputs))
                return tuple(x if needed else None for x, needed in zip(found, ctx.needs_input_grad))

        return Transposed.apply(*grads)


def _broadcasts(small: Sequence[int], large: Sequence[int]) -> bool:
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(reversed(small), reversed(large)))


class Function:
    """Subclass it with the static methods `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call `apply`.

    `forward` may instead leave out `ctx`, and a static `setup_context(ctx, inputs, output)` fill it.
    """

    generate_vmap_rule = False  # accepted; a rule is generated whenever the class has no `vmap`

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("You must implement the forward function for custom autograd.Function.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("You must implement the backward function for custom autograd.Function.")

    vjp = backward

    @staticmethod
    def jvp(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("You must implement the jvp function for custom autograd.Function.")

    @staticmethod
    def vmap(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("You must implement the vmap function for custom autograd.Function.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"call {type(self).__name__}.apply(...); an autograd.Function is never instantiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if kwargs or cls.setup_context is not Function.setup_context:
            args = _by_position(cls, args, kwargs)
        intercept = getattr(thread.mode, "apply_function", None)
        return run_function(cls, args)[0] if intercept is None else intercept(cls, args)


def _by_position(function: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    skipped = int(function.setup_context is Function.setup_context)  # `ctx`
    bound = inspect.signature(function.forward).bind(*[None] * skipped, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{function.__name__}.apply: forward cannot have keyword-only arguments")
    return bound.args[skipped:]


def run_function(
    function: type[Function], args: tuple[Any, ...], renew: Callable[[Tensor], Tensor] = alias
) -> tuple[Any, FunctionNode | None]:
    """The result and its node. Each output is `renew`ed, so that no tensor that others hold gets a new history."""
    ctx = FunctionCtx()
    ctx.needs_input_grad = tuple(map(tape.is_tracked, args))
    node = FunctionNode(function, ctx, args) if thread.grad_enabled and any(ctx.needs_input_grad) else None
    with no_grad():
        if function.setup_context is Function.setup_context:
            result = function.forward(ctx, *args)
        else:
            result = function.forward(*args)
            function.setup_context(ctx, args, result)
        raw = _as_tuple(result)
        if not all(_is_among(item, args) and _is_among(item, raw) for item in ctx._dirty):
            raise RuntimeError(f"{function.__name__}: a tensor marked as dirty must be an input, and must be returned")
        outputs = [renew(x) if isinstance(x, Tensor) and not _is_among(x, ctx._dirty) else x for x in raw]
    if node is not None:
        _connect(node, raw, outputs)
    ctx._to_save = ctx._dirty = ctx._non_differentiable = ()
    if not isinstance(result, tuple):
        return outputs[0], node
    return type(result)(*outputs) if hasattr(result, "_fields") else tuple(outputs), node


def _connect(node: FunctionNode, raw: Sequence[Any], outputs: Sequence[Any]) -> None:
    ctx = node.ctx
    node.sequence = tape.next_sequence()  # `forward` may have made nodes of its own
    node.outputs = tuple(x._layout if isinstance(x, Tensor) else None for x in outputs)  # type: ignore[misc]
    places = {}
    for index, (before, output) in enumerate(zip(raw, outputs)):
        if isinstance(output, Tensor) and output.dtype._inexact and not _is_among(before, ctx._non_differentiable):
            places[id(before)] = index
            if output is before:
                tape.refuse_write_to_leaf(output)
                (output._counter or output._storage).version += 1
                tape.rebase(output, node, index, was_read=True)
            else:
                tape.attach(output, node, index)
    node.saved_outputs = {place: places[id(x)] for place, x in enumerate(ctx._to_save) if id(x) in places}
    node.keep([alias(outputs[places[id(x)]]) if id(x) in places else x for x in ctx._to_save])


class _Unrepeatable(Function):
    @staticmethod
    def forward(ctx: FunctionCtx, results: tuple[Any, ...], *grads: Any) -> Any:
        return results

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Run `backward` off the tape. Differentiating its results raises."""

    @functools.wraps(backward)
    def untaped(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            results = backward(ctx, *grads)
        if not thread.grad_enabled:
            return results
        with enable_grad():
            return _Unrepeatable.apply(_as_tuple(results), *grads, *ctx.saved_tensors)

    return untaped
