"""Building an ONNX graph. Any operator is a method: `g.Add(x, y)`, `g.Softmax(x, axis=1)`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._base import dtypes
from ..._base.dtypes import DType, bool_, float64, int64
from ..._capture.formulas import Formulas, Size
from ..._capture.program import Call, Value, Varying
from ..._formats.extras import required
from ..._readers.graph import Array
from ..._readers.names import Names
from ..._readers.onnx.tensors import CODES

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "%": "Mod", "min": "Min", "max": "Max"}


class Lacking(Exception):
    """ONNX, or this version of it, has no way to say something."""


def code_of(dtype: DType) -> int:
    return CODES[dtypes.to_numpy(dtype).name]


class Builder:
    """An operand is a name in the graph, a captured `Value`, an integer or a list of them (int64), or None."""

    def __init__(self, opset: int, formulas: Formulas, read: Callable[[Value], str]) -> None:
        self.opset, self.formulas, self.read = opset, formulas, read
        self.onnx = required("onnx")
        self.nodes: list[Any] = []
        self.arrays: dict[str, Array] = {}
        self.call: Call | None = None
        self.fresh = Names().fresh
        self._made: dict[Any, Any] = {}  # arrays, which every subgraph sees
        self._computed: dict[Any, list[str]] = {}

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self.node, operator)

    def node(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        defs = self.onnx.defs
        attributes = {name: _fixed(value) for name, value in attributes.items() if value is not None}
        if (
            not defs.has(operator, self.opset)
            or attributes.keys() - defs.get_schema(operator, self.opset).attributes.keys()
        ):
            raise Lacking(f"{operator}, as it is needed here, in opset {self.opset}")
        inputs = [self.name(each) for each in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        key = operator, tuple(inputs), repr(attributes), outputs
        if key not in self._computed or operator.startswith("Random"):
            stem = f"{self.call.scope}/{operator}" if self.call and self.call.scope else operator
            names = [self.fresh(stem) for _ in range(outputs)]
            self.nodes.append(self.onnx.helper.make_node(operator, inputs, names, names[0], **attributes))
            self._computed[key] = names
        return self._computed[key][0] if outputs == 1 else self._computed[key]

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[None]:
        """Within it, `nodes` is a new list, whose results are forgotten afterwards."""
        nodes, computed = self.nodes, self._computed
        self.nodes, self._computed = [], dict(computed)
        yield
        self.nodes, self._computed = nodes, computed

    def name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Value):
            return self.read(operand)
        return self.vector(operand) if isinstance(operand, (list, tuple)) else self.cast(operand, int64)

    def store(self, name: str, array: Array) -> str:
        name = self.fresh(name)
        self.arrays[name] = array
        return name

    def constant(self, data: Any, dtype: DType) -> str:
        with np.errstate(all="ignore"):
            array = np.asarray(data).astype(dtypes.to_numpy(dtype))
        key = dtype, array.shape, array.tobytes()
        if key not in self._made:
            self._made[key] = self.store("constant", array)
        return self._made[key]

    def convert(self, operand: Any, source: DType, goal: DType) -> str:
        return self.name(operand) if source is goal else self.Cast(operand, to=code_of(goal))

    def cast(self, item: Any, dtype: DType) -> str:
        """A `Value` or a number, which may vary, in `dtype`."""
        if isinstance(item, Value):
            return self.convert(item, item.dtype, dtype)
        if isinstance(item, Varying):
            return self.convert(*self._formula(self.formulas.explain(item, self.call)), dtype)
        return "" if item is None else self.constant(item, dtype)

    def _formula(self, term: Any) -> tuple[str, DType]:
        if isinstance(term, Size):
            return self.Gather(self.Shape(term.value), term.axis), int64
        if not isinstance(term, tuple):
            kind = float64 if type(term) is float else int64
            return self.constant(term, kind), kind
        operands = self._formula(term[1]), self._formula(term[2])
        kind = float64 if term[0] == "/" or any(dtype is float64 for _, dtype in operands) else int64
        left, right = (self.convert(name, dtype, kind) for name, dtype in operands)
        if term[0] == "//":
            return self.Div(self.Sub(left, self.Mod(left, right)), right), kind
        return self.node(_ARITHMETIC[term[0]], left, right), kind

    def vector(self, items: Sequence[Any], dtype: DType = int64) -> str:
        """Of numbers, and of scalar `Value`s."""
        if not any(isinstance(item, (Varying, Value)) for item in items):
            return self.constant(list(items), dtype)
        parts = [
            self.Reshape(self.cast(item, dtype), [1])
            if isinstance(item, (Varying, Value))
            else self.vector([item], dtype)
            for item in items
        ]
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=0)

    def reshape(self, x: Any, shape: Sequence[Any]) -> str:
        """To a shape that is known in full. One size that varies is left for the runtime to work out."""
        free = [axis for axis, size in enumerate(shape) if isinstance(size, Varying)]
        if len(free) == 1 and 0 not in shape:
            return self.Reshape(x, [-1 if axis in free else size for axis, size in enumerate(shape)])
        may_be_empty = any(0 in (size.values if isinstance(size, Varying) else [size]) for size in shape)
        if free and not may_be_empty:
            hardest = max(free, key=lambda axis: not self._is_known(shape[axis]))
            shape = [-1 if axis == hardest and not self._is_known(size) else size for axis, size in enumerate(shape)]
        return self.Reshape(x, list(shape), allowzero=1 if may_be_empty else None)

    def _is_known(self, size: Varying) -> bool:
        return size in self.formulas.first and self.formulas.first[size].value.index < getattr(self.call, "start", 0)

    def transpose(self, x: Any, order: Sequence[int]) -> str:
        """A weight is stored transposed, as runtimes expect."""
        name, order = self.name(x), list(order)
        name, before = self._made.get(("transposed", name), (name, range(len(order))))
        order = [before[axis] for axis in order]
        if order == sorted(order):
            return name
        if name not in self.arrays:
            return self.Transpose(name, perm=order)
        if (key := (name, tuple(order))) not in self._made:
            self._made[key] = self.store(f"{name}.T", self.arrays[name].transpose(order))
            self._made["transposed", self._made[key]] = name, order
        return self._made[key]

    def reduce(self, kind: str, x: Any, axes: Sequence[int], keep: bool = True) -> str:
        if not axes:
            return self.name(x)
        if kind == "Sum" or self.opset >= 18:
            return self.node(f"Reduce{kind}", x, list(axes), keepdims=int(keep))
        return self.node(f"Reduce{kind}", x, axes=list(axes), keepdims=int(keep))

    def size(self, x: Any, axis: int) -> str:
        return self.Gather(self.Shape(x), axis)

    def positions(self, x: Any) -> str:
        """Each element's place in the flattened tensor."""
        return self.Reshape(self.Range(0, self.Size(x), 1), self.Shape(x))

    def where(self, condition: Any, x: Any, y: Any, dtype: DType) -> str:
        if dtype is bool_:  # runtimes seldom have this kernel
            return self.Or(self.And(condition, x), self.And(self.Not(condition), y))
        return self.Where(condition, x, y)


def _fixed(value: Any) -> Any:
    """An attribute cannot follow a free size."""
    if isinstance(value, (list, tuple)):
        return [_fixed(item) for item in value]
    return int(value) if isinstance(value, (Varying, bool)) else value
