"""A primitive: one record with an op's type rule, kernels and gradient. Everything else is composed from these.

The type rule's signature names the rest. Its positional parameters are the inputs, and each arrives as a `Layout`,
the type of a Python number, or None. Its keyword-only parameters are hashable constants.

A gradient asks for what it needs by parameter name, and only that is saved: `grad`, any input, output or constant,
and `layouts` (the inputs'). With several differentiable outputs it asks for `grads`, where an unused one's is None.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.device import CPU, Device, MixedDevices
from .._base.layout import Layout, channels_last_order
from .._runtime.program import Builder

Params = tuple[tuple[str, Any], ...]
NUMBER_TYPES = frozenset((bool, int, float))
REGISTRY: dict[str, Primitive] = {}


class Recipe(NamedTuple):
    """How to differentiate, given which inputs need a gradient."""

    saved_inputs: tuple[int, ...]
    inputs: tuple[tuple[str, int | None], ...]  # their names; the variadic one also has its length
    outputs: tuple[tuple[str, int], ...]
    calls: tuple[Any, ...]  # a function and its parameters' names for each input that needs one, or one for all


def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def common_device(op: str, operands: Sequence[Any]) -> Device:
    """Of the layouts among them."""
    first, *rest = sorted({x.device for x in operands if isinstance(x, Layout)} or {CPU}, key=lambda x: x is CPU)
    if rest:
        raise MixedDevices(op, first, rest[0])
    return first


class Primitive:
    elementwise = False
    positions: Any = None
    takes_epilogue = False  # its back ends' kernels take the keyword `epilogue`
    takes_sums = False  # and the epilogue may have sums
    packs = False  # they gain from knowing which operands are steady
    reduce_formula: Callable[..., None] | None = None  # a reduction's kernel, for an input that is a formula
    takes_complex = holomorphic = False
    host: Callable[..., Any] | None = None
    has_effects = False  # its `host` takes tensors and must run exactly once; see `_ops/effects.py`

    def __init__(
        self,
        rule: Callable[..., Any],
        *,
        outputs: tuple[str, ...] = ("out",),
        differentiable_outputs: int = 1,
        channels_last: bool = False,
        keeps_order: bool = False,
        updates: bool = False,
        checked: bool = False,
        name: str | None = None,
        signature_of: Callable[..., Any] | None = None,
    ) -> None:
        """The `differentiable_outputs` come first.

        `channels_last`: outputs lie channels-last in memory. `keeps_order`: they follow an input's hidden order.
        `updates`: the output is the first input with some elements changed, so the two may share memory.
        `checked`: it can fail on its data, so it is never dropped, fused or reordered.
        """
        named = signature_of or rule
        self.name, self.rule = name or named.__name__.lstrip("_"), rule
        self.input_names, self.output_names = _parameter_names(named), outputs
        self.differentiable_outputs = differentiable_outputs
        code = named.__code__
        variadic = code.co_flags & inspect.CO_VARARGS
        self.rest_name = code.co_varnames[code.co_argcount + code.co_kwonlyargcount] if variadic else None
        self.channels_last, self.keeps_order, self.updates, self.checked = channels_last, keeps_order, updates, checked
        self.kernels: dict[str | None, Callable[..., Any]] = {}
        self.joint_gradient: Callable[..., Any] | None = None
        self.input_gradients: dict[str, Callable[..., Any]] = {}
        self.recipes: dict[tuple[bool, ...], Recipe] = {}
        self.built_in = named.__module__.startswith("coldpress.")
        if self.built_in:
            REGISTRY[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def kernel(self, lower: Callable[..., None]) -> Callable[..., None]:
        """Register the portable kernel: `lower(builder, *outputs, *inputs, **constants)` adds its steps."""
        self.kernels[None] = lower
        return lower

    def tuned(self, back_end: str) -> Callable[[Callable[..., Any]], Any]:
        """Register a back end's kernel. It may return NotImplemented, to leave a case to the portable one."""
        return lambda lower: self.kernels.setdefault(back_end, lower)

    def on_host(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Register a NumPy function in place of a kernel: arrays and constants in, an array or a tuple out."""
        self.host = function
        return function

    def allow_complex(self, *, holomorphic: bool) -> None:
        """Its kernel is right for complex inputs too. A `holomorphic` op's gradient is written as for real numbers,
        and the tape conjugates; any other's must be right as it stands."""
        self.takes_complex, self.holomorphic = True, holomorphic

    def gradients(self, **functions: Callable[..., Any]) -> None:
        """Register a gradient for each named input. The engine undoes broadcasting and promotion."""
        self.input_gradients = functions

    def gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Register one function that returns every input's gradient."""
        self.joint_gradient = function
        return function

    @property
    def differentiable(self) -> bool:
        return bool(self.joint_gradient or self.input_gradients)

    def infer(self, inputs: Sequence[Any], params: Params, targets: Sequence[Layout] = ()) -> tuple[Layout, ...]:
        """The outputs' layouts. `targets` are the tensors that they will be written into, if any."""
        for name, item in zip(self.input_names, inputs):
            if not (item is None or isinstance(item, Layout) or item in NUMBER_TYPES):
                raise TypeError(f"{self.name}: {name} must be a tensor or a number, not {item.__name__}")
        if not (self.takes_complex or self.host) and any(isinstance(x, Layout) and x.dtype.is_complex for x in inputs):
            raise NotImplementedError(f"{self.name} is not supported for complex tensors")
        found = self.rule(*inputs, **dict(params))
        results = found if isinstance(found, tuple) else (found,)
        if results and not self.has_effects:
            common_device(self.name, (*inputs, *targets, *results))
        for result, target in zip(results, targets):
            if result.shape != target.shape:
                raise RuntimeError(
                    f"{self.name}: a result of shape {tuple(result.shape)} cannot be written "
                    f"into a tensor of shape {tuple(target.shape)}"
                )
            if not dtypes.can_cast(result.dtype, target.dtype):
                raise RuntimeError(f"{self.name}: result type {result.dtype} can't be cast to {target.dtype}")
            if any(stride == 0 and size > 1 for size, stride in zip(target.shape, target.strides)) and target.numel:
                raise RuntimeError(
                    f"{self.name}: more than one element of the written-to tensor ({target}) refers to a single "
                    "memory location; clone() it first"
                )
        return results

    def physical(self, results: Sequence[Layout], hidden_inputs: Sequence[Layout]) -> tuple[Layout, ...]:
        """How new outputs really lie in memory, given the physical layouts of the inputs whose order is hidden."""
        shape = results[0].shape
        order = next((x.order for x in hidden_inputs if self.keeps_order and x.shape == shape), None)
        if self.channels_last:
            order = channels_last_order(len(shape))
        return tuple(
            result.packed(order=order) if order and result.shape == shape and not result.follows(order) else result
            for result in results
        )

    def lower(self, b: Builder, outputs: Sequence[Any], inputs: Sequence[Any], params: Params) -> None:
        for key in (*b.back_ends, None):
            if key in self.kernels and self.kernels[key](b, *outputs, *inputs, **dict(params)) is not NotImplemented:
                return
        raise NotImplementedError(
            f"{self.name} has no kernel for {outputs[0].dtype} on {b.gpu.device if b.gpu else CPU}"
        )

    def recipe(self, needs: tuple[bool, ...]) -> Recipe:
        if self.joint_gradient is not None:
            functions: list[Any] = [self.joint_gradient]
        else:
            names = (*self.input_names, *[self.rest_name] * len(needs))
            functions = [self.input_gradients.get(name or "") if need else None for name, need in zip(names, needs)]
        calls = tuple(function and (function, _parameter_names(function)) for function in functions)
        wanted = {name for call in calls if call for name in call[1]}
        saved = [index for index, name in enumerate(self.input_names) if name in wanted]
        named: list[Any] = [(self.input_names[index], None) for index in saved]
        if self.rest_name in wanted:
            saved += range(len(self.input_names), len(needs))
            named.append((self.rest_name, len(needs) - len(self.input_names)))
        recipe = self.recipes[needs] = Recipe(
            tuple(saved),
            tuple(named),
            tuple((name, index) for index, name in enumerate(self.output_names) if name in wanted),
            calls,
        )
        return recipe


def primitive(**options: Any) -> Callable[[Callable[..., Any]], Primitive]:
    """Make a primitive from its type rule."""
    return lambda rule: Primitive(rule, **options)
