"""The module that runs a description."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import defaults
from .._core.interop import copy_of_array
from .._core.tensor import Tensor
from .._formats.errors import InputError
from ..nn.modules.module import Module
from ..nn.parameter import Parameter
from . import registry
from .graph import Array, Graph, Input, subgraphs
from .limits import MAX_FILLED_BYTES, within
from .linking import Linker, Routine, Run, Weight
from .table import as_tensor

_MAX_PATH = 16  # parts of a weight's name that become modules


class Layer(Module):
    """Holds the weights whose names begin alike."""

    def extra_repr(self) -> str:
        tensors = {**self._parameters, **self._buffers}
        return ", ".join(f"{name}={tuple(tensor.shape)}" for name, tensor in tensors.items() if tensor is not None)


class UnsupportedModel(InputError, NotImplementedError):
    """`missing` counts the nodes that cannot run, by what they lack."""

    def __init__(self, missing: collections.Counter[str]) -> None:
        listed = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in sorted(missing.items()))
        super().__init__(f"it needs operators that are not supported: {listed}")
        self.missing = missing

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.missing,), {"args": self.args}


class LoadedModel(Module):
    """A model from another framework's file. It takes `input_names` in order or by name, and gives `output_names`."""

    def __init__(self, graph: Graph, format_name: str) -> None:
        """It takes `graph` over. `format_name` is the sub-package whose operators the graph uses."""
        super().__init__()
        self._graph, self._format = graph, format_name
        self.output_names = tuple(graph.outputs)
        self._routine, weights = self._link()
        _check_growth(weights)
        self.input_names = tuple(each.name for each in graph.inputs)
        self._constants = [weight.array if weight.role == "constant" else None for weight in weights]
        self._places: list[tuple[int, Module, str]] = []
        self._constant_names: dict[int, str] = {}
        self._precision = next((w.index for w in weights if w.role == "parameter"), None)
        self._stored_dtype = None if self._precision is None else weights[self._precision].array.dtype
        counts: collections.Counter[tuple[int, str]] = collections.Counter()
        for weight in weights:
            self._keep(weight, counts)
        _forget_weights(graph, {id(array) for array in self._constants}, set())
        for weight in weights:
            weight.array = _EMPTY
        self.eval()

    def _link(self) -> tuple[Routine, list[Weight]]:
        linker = Linker(registry.operators(self._format))
        routine = linker.link(self._graph)
        if linker.missing:
            raise UnsupportedModel(linker.missing)
        return routine, linker.weights

    def _keep(self, weight: Weight, counts: collections.Counter[tuple[int, str]]) -> None:
        is_numeric = weight.array.dtype.name in dtypes.BY_NAME
        if weight.role == "constant":
            if is_numeric and weight.uses & {"Tensor", "Frozen"}:
                name = self._constant_names[weight.index] = f"_constant{weight.index}"
                self.register_buffer(name, copy_of_array(weight.array), persistent=False)
            return
        if not is_numeric:
            raise InputError(f"the weight {weight.name!r} has the unsupported type {weight.array.dtype}")
        holder, name = self._place_for(weight.name, counts)
        tensor = copy_of_array(weight.array)
        if weight.role == "parameter" and (tensor.is_floating_point() or tensor.is_complex()):
            holder.register_parameter(name, Parameter(tensor))
        else:
            holder.register_buffer(name, tensor)
        self._places.append((weight.index, holder, name))

    def _place_for(self, weight_name: str, counts: collections.Counter[tuple[int, str]]) -> tuple[Module, str]:
        parts = re.split(r"[./]+", weight_name.removesuffix(":0").strip("./"), maxsplit=_MAX_PATH)
        *path, last = [re.sub(r"\W+", "_", part, flags=re.ASCII).strip("_") or "weight" for part in parts]
        holder: Module = self
        for part in path:
            while part not in holder._modules and hasattr(holder, part):
                part += "_"
            if part not in holder._modules:
                holder.add_module(part, Layer())
            holder = getattr(holder, part)
        name = last
        while hasattr(holder, name):
            counts[id(holder), last] += 1
            name = f"{last}_{counts[id(holder), last]}"
        return holder, name

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_routine"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._routine, _ = self._link()

    def extra_repr(self) -> str:
        return (
            f"{registry.formats()[self._format].title}: {', '.join(self.input_names)} -> {', '.join(self.output_names)}"
        )

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        results = self._run(self._in_order(inputs, named))
        return results[0] if len(results) == 1 else tuple(results)

    def _in_order(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """An input that no output needs may be left out."""
        rest = self.input_names[len(inputs) :]
        needed = {name for name, slot in zip(rest, self._routine.inputs[len(inputs) :]) if slot in self._routine.needed}
        if len(inputs) > len(self.input_names) or not needed <= named.keys() <= set(rest):
            given = f"{len(inputs)}{f' and {list(named)}' if named else ''}"
            raise TypeError(f"the model takes the inputs {list(self.input_names)}, but it was given {given}")
        return (*inputs, *(named.get(name) for name in rest))

    def _run(self, inputs: tuple[Any, ...], watch: Callable[..., None] | None = None) -> list[Any]:
        weights: list[Any] = self._constants.copy()
        for index, holder, name in self._places:
            found = holder._parameters.get(name)
            weights[index] = getattr(holder, name) if found is None else found
        tensors = {id(weights[index]): self._buffers[name] for index, name in self._constant_names.items()}
        precision = None if self._precision is None else weights[self._precision].dtype
        first = next((x for x in (*weights, *inputs) if isinstance(x, Tensor)), None)
        with defaults.device if first is None else first.device:  # where operators make their constants
            arguments = [self._argument(value, slot, precision) for value, slot in zip(inputs, self._graph.inputs)]
            results = self._routine.run(Run(weights, tensors, self.training, watch), (), *arguments)
            return [_result(value) for value in results]

    def _argument(self, value: Any, slot: Input, precision: dtypes.DType | None) -> Any:
        if (
            value is None
            or isinstance(value, list)
            or slot.dtype is None
            or np.dtype(slot.dtype).name not in dtypes.BY_NAME
        ):
            return _result(value)
        value, wanted = as_tensor(value), dtypes.from_numpy(np.dtype(slot.dtype))
        if not isinstance(value, Tensor):
            raise TypeError(f"the input {slot.name!r} must be a tensor, not {type(value).__name__}")
        if precision is not None and slot.dtype == self._stored_dtype:
            wanted = precision  # which `double()` or `half()` may have changed
        if not dtypes.can_cast(value.dtype, wanted) and value.is_floating_point():
            raise TypeError(f"the input {slot.name!r} must be of {wanted}, not {value.dtype}")
        return value if value.dtype is wanted else value.to(wanted)


_EMPTY: Array = np.empty(0, np.float32)


def _repeats(array: Array) -> bool:
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.strides))


def _check_growth(weights: list[Weight]) -> None:
    """One array may serve many weights, or repeat one number, and each weight gets memory of its own."""
    stored = {id(weight.array): weight.array.nbytes for weight in weights if not _repeats(weight.array)}
    excess = sum(weight.array.nbytes for weight in weights) - 2 * sum(stored.values())
    within(max(excess, 0), MAX_FILLED_BYTES, "the size in bytes of what it declares but does not store")


def _result(value: Any) -> Any:
    if isinstance(value, list):
        return [_result(item) for item in value]
    is_foreign = isinstance(value, (np.ndarray, np.generic)) and value.dtype.name not in dtypes.BY_NAME
    return value if is_foreign else as_tensor(value)


def _forget_weights(graph: Graph, kept: set[int], seen: set[Graph]) -> None:
    """Let go of the arrays that have become tensors."""
    if graph not in seen:
        seen.add(graph)
        graph.weights = {name: array if id(array) in kept else _EMPTY for name, array in graph.weights.items()}
        for inner in (each for node in graph.nodes for value in node.attributes.values() for each in subgraphs(value)):
            _forget_weights(inner, kept, seen)
