"""Users' ops. Each is a primitive like ours, so it is taped, recorded, fused and batched as ours are."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.dtypes import DType
from .._base.layout import Layout
from .._base.sizes import Size, integers
from .._core.dispatch import apply
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._kernel.kernel import Kernel, View
from .._runtime.program import Builder
from . import elementwise
from .expose import operand
from .keywords import call_with_keywords

_PROMOTIONS = {"float": elementwise.to_float, "common": elementwise.promoted, "bool": elementwise.to_bool}


class Spec(NamedTuple):
    """What is known of a tensor before a kernel runs."""

    shape: Sequence[int]
    dtype: DType


class Op:
    """Call it with tensors and numbers by position, and with constants by keyword."""

    def __init__(self, primitive: Primitive, body: Callable[..., Any]) -> None:
        self._primitive = primitive
        parameters = list(inspect.signature(body).parameters.values())
        inputs = parameters[: len(primitive.input_names)]
        self._signature = inspect.Signature([*inputs, *(p for p in parameters if p.kind is p.KEYWORD_ONLY)])
        functools.update_wrapper(self, body, updated=())
        self.__signature__ = self._signature
        self.gradients()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        primitive = self._primitive
        if "out" in kwargs and "out" not in self._signature.parameters:
            return call_with_keywords(self, args, kwargs)
        if kwargs or len(args) != len(self._signature.parameters):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        inputs = [None if item is None else operand(primitive.name, item) for item in args]
        params = tuple((name, _constant(primitive.name, name, value)) for name, value in kwargs.items())
        result = apply(primitive, inputs, params)
        return tuple(result) if isinstance(result, list) else result

    def gradients(self, **functions: Callable[..., Tensor]) -> Op:
        """Give the gradient of each named input, in ordinary ops.

        A function asks for what it needs by its parameters' names, and only that is saved: `grad` (`grads` if there
        are several outputs), and any input, output or constant. A pointwise op's output is named `out`.
        """
        primitive = self._primitive
        known = {"grad", "grads", *primitive.output_names, *self._signature.parameters}
        for name, function in functions.items():
            if name not in primitive.input_names:
                raise TypeError(
                    f"{primitive.name} has no input named {name!r}; it has {', '.join(primitive.input_names)}"
                )
            if not inspect.isfunction(function):
                raise TypeError(f"{primitive.name}: the gradient of {name} must be a def or a lambda")
            if unknown := inspect.signature(function).parameters.keys() - known:
                raise TypeError(
                    f"{primitive.name}: a gradient cannot ask for {sorted(unknown)}, only for {sorted(known)}"
                )
        primitive.gradients(
            **{name: functions.get(name) or _lacking(primitive.name, name) for name in primitive.input_names}
        )
        primitive.recipes.clear()
        return self

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]


def _constant(op: str, name: str, value: Any) -> Any:
    value = tuple(value) if isinstance(value, list) else value
    if isinstance(value, Tensor) or not isinstance(value, Hashable):
        raise TypeError(
            f"{op}: {name} is a constant, so it cannot be a {type(value).__name__}; pass tensors by position"
        )
    return value


def _lacking(op: str, name: str) -> Callable[[], Tensor]:
    def refuse() -> Tensor:
        raise NotImplementedError(f"{op} has no gradient for {name}; give one with {op}.gradients({name}=...)")

    return refuse


def pointwise(body: Callable[..., Any] | None = None, *, result: str = "float") -> Any:
    """Make an op from what it computes for one element. The inputs broadcast, and are promoted to one type.

    `result` is "float" (integers become floats first), "common" (the promoted type) or "bool".
    """
    if result not in _PROMOTIONS:
        raise ValueError(f"pointwise: result must be one of {', '.join(_PROMOTIONS)}, not {result!r}")
    if body is None:
        return functools.partial(pointwise, result=result)
    return Op(elementwise.Elementwise(body, _PROMOTIONS[result]), body)


def op(
    *, outputs: Callable[..., Any], tasks: Callable[..., Sequence[int]] | None = None
) -> Callable[[Callable[..., None]], Op]:
    """Make an op from a kernel, whose parameters are the inputs, then the outputs, then any keyword-only constants.

    `outputs` takes the inputs, as `Spec`s, and the constants. It returns a `Spec`, or a tuple of them, and raises if
    they do not fit. `tasks` takes the same, and returns the grid that `parallel()` walks; by default it is one task.
    """
    input_count = outputs.__code__.co_argcount

    def make(body: Callable[..., None]) -> Op:
        name, names = body.__name__, body.__code__.co_varnames[: body.__code__.co_argcount]
        if len(names) <= input_count:
            raise TypeError(f"{name} must take the {input_count} inputs that `outputs` takes, and then its outputs")

        def specs(operands: Sequence[Any]) -> list[Any]:
            return [Spec(Size(x.shape), x.dtype) if isinstance(x, (Layout, View)) else None for x in operands]

        def rule(*inputs: Any, **constants: Any) -> tuple[Layout, ...]:
            found = outputs(*specs(inputs), **constants)
            found = (found,) if isinstance(found, Spec) else found
            first = next((x for x in inputs if isinstance(x, Layout)), None)
            if first is None:
                raise TypeError(f"{name}: at least one input must be a tensor")
            if not isinstance(found, tuple) or [type(x) for x in found] != [Spec] * (len(names) - input_count):
                raise TypeError(
                    f"{name}: `outputs` must return a Spec for each of {names[input_count:]}, not {found!r}"
                )
            return tuple(first.packed(integers(name, "a shape", x.shape), dtypes.canonical(x.dtype)) for x in found)

        def lower(b: Builder, *operands: Any, **constants: Any) -> None:
            results, inputs = operands[: len(names) - input_count], operands[len(names) - input_count :]
            grid = () if tasks is None else integers(name, "tasks", tasks(*specs(inputs), **constants))
            views = [x.with_fixed_stride() if isinstance(x, View) and x.shape else x for x in (*inputs, *results)]
            work = sum(math.prod(x.shape) for x in operands if isinstance(x, View))
            b.launch(kernel, *views, grid=grid, work=work, complaint=complaint, **constants)

        def complaint(culprit: int, limit: int) -> Exception:
            return RuntimeError(f"{name}: a check failed, with values {culprit} and {limit}")

        # Marked as checked, since its kernel may call `check`.
        kernel, primitive = Kernel(body), Primitive(rule, signature_of=body, outputs=names[input_count:], checked=True)
        primitive.input_names, primitive.differentiable_outputs = names[:input_count], len(names) - input_count
        primitive.kernel(lower)
        return Op(primitive, body)

    return make
