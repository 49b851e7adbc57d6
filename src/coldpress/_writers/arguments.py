"""An exporter's example arguments: the tensors in them, their names, and which of their sizes are free."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._base import trees
from .._capture.probing import FreeSize
from .._capture.program import CaptureError, Program, Value, leaves
from .._core.tensor import Tensor


class _Hint(NamedTuple):
    kind: str


class Dim:
    """A free size, from `min` to `max`. Axes with one name have one size."""

    AUTO, DYNAMIC, STATIC = _Hint("AUTO"), _Hint("DYNAMIC"), _Hint("STATIC")

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str) or not all(bound is None or type(bound) is int for bound in (min, max)):
            raise TypeError(f"Dim: expected a name and whole numbers, not {name!r}, min={min!r} and max={max!r}")
        if (min or 0) < 0 or (max is not None and not (1 if min is None else min) < max < 1 << 31):
            raise ValueError(f"Dim: min={min} and max={max} must leave {name!r} room, from 0 to 2**31")
        self.__name__, self.min, self.max = name, min, max

    def __repr__(self) -> str:
        return f"Dim({self.__name__!r}, min={self.min}, max={self.max})"


def _parameter_names(model: Any, count: int) -> list[str]:
    names = getattr(model, "input_names", None)
    if names is None:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names[:count], *(f"input_{number}" for number in range(len(names), count))]


def _tensors(tree: Any, name: str, spec: Any = None) -> Iterator[tuple[Tensor, str, Any]]:
    """Each tensor in an argument, with a name for it and its part of the argument's dynamic shapes."""
    if isinstance(tree, Tensor):
        yield tree, name, spec
    elif isinstance(tree, (dict, tuple, list)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            part = spec and (spec.get(key) if isinstance(spec, dict) else spec[key])
            yield from _tensors(item, f"{name}_{key}", part)


def _free_sizes(inputs: Sequence[tuple[Tensor, str, Any]]) -> list[FreeSize]:
    found: dict[str, FreeSize] = {}
    hinted: dict[tuple[int, int], str] = {}
    for number, (tensor, input_name, spec) in enumerate(inputs):
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
            if (
                dim is None
                or isinstance(dim, int)
                or (not hasattr(dim, "__name__") and type(dim) is not str and "STATIC" in str(dim))
            ):
                continue
            if not -tensor.ndim <= axis < tensor.ndim:
                raise CaptureError(
                    f"export: the input {input_name!r} of shape {tuple(tensor.shape)} has no axis {axis}"
                )
            # A `Dim` of PyTorch's has a name. Its hints have none, and those on equal sizes of one axis go together.
            unnamed = hinted.setdefault((axis, tensor.shape[axis]), f"{input_name}_{axis}")
            name = dim if isinstance(dim, str) else getattr(dim, "__name__", unnamed)
            bounds = [getattr(dim, word, None) for word in ("min", "max")]
            limits: dict[str, Any] = {
                key: bound for key, bound in zip(("least", "most"), bounds) if isinstance(bound, int)
            }
            each = found.setdefault(name, FreeSize(name, [], **limits))
            found[name] = each._replace(places=[*each.places, (number, axis % tensor.ndim)], **limits)
    return list(found.values())


def _by_axis(name: str, axes: Any) -> Mapping[int, str]:
    return axes if isinstance(axes, Mapping) else {axis: f"{name}_{axis}" for axis in axes}


class Arguments:
    def __init__(
        self,
        model: Any,
        args: Any,
        kwargs: Mapping[str, Any] | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        dynamic_shapes: Any = None,
        dynamic_axes: Mapping[str, Any] | None = None,
    ) -> None:
        positional = tuple(args) if isinstance(args, tuple) else (args,)
        given = dict(zip(_parameter_names(model, len(positional)), positional)) | dict(kwargs or {})
        if isinstance(dynamic_shapes, Mapping) and len(given) == 1 and all(type(key) is int for key in dynamic_shapes):
            dynamic_shapes = [dynamic_shapes]
        if isinstance(dynamic_shapes, Sequence) and any(dynamic_shapes[len(given) :]):
            raise CaptureError(
                f"export: dynamic_shapes has {len(dynamic_shapes)} entries, but the arguments are {list(given)}"
            )
        specs = dynamic_shapes if isinstance(dynamic_shapes, Mapping) else dict(zip(given, dynamic_shapes or ()))
        inputs = [each for name, tree in given.items() for each in _tensors(tree, name, specs.get(name))]
        names = [*(input_names or ())[: len(inputs)], *(name for _, name, _ in inputs[len(input_names or ()) :])]
        by_name = {name: _by_axis(name, axes) for name, axes in (dynamic_axes or {}).items()}
        by_name |= {name: spec for name, spec in specs.items() if name not in given}
        if unknown := by_name.keys() - {*names, *(output_names or ())}:
            raise CaptureError(f"export: a dynamic shape is given for {min(unknown)!r}, but the inputs are {names}")
        self.free = _free_sizes([(x, name, spec or by_name.get(name)) for (x, _, spec), name in zip(inputs, names)])
        self.given, self.names, self.tensors = given, names, [tensor for tensor, _, _ in inputs]
        self._model, self._count, self._output_names = model, len(positional), output_names or ()

    def call(self, *tensors: Tensor) -> Any:
        """The model's result, with `tensors` in the places of the example's."""
        supply = iter(tensors)
        given = list(trees.mapped(lambda item: next(supply) if isinstance(item, Tensor) else item, self.given).items())
        return self._model(*(value for _, value in given[: self._count]), **dict(given[self._count :]))

    def output_names(self, program: Program) -> list[str]:
        count = len(list(leaves(program.outputs, Value)))
        if not count or len(self._output_names) > count:
            raise CaptureError(f"export: the model returns {count} tensors, which is too few")
        keys = program.outputs if isinstance(program.outputs, dict) else ()
        own = getattr(self._model, "output_names", None) or keys
        numbered = ["output"] if count == 1 else [f"output_{n}" for n in range(count)]
        return [
            *self._output_names,
            *(list(map(str, own)) if len(own) == count else numbered)[len(self._output_names) :],
        ]
