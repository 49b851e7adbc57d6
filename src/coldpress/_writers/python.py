"""A captured program as the source of a module, in the part of our API that PyTorch shares.

Nothing from a model's file reaches the source but through `identifier`, or `repr` of a number or a string.
"""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import keyword
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import coldpress

from .._base import dtypes
from .._base.device import Device
from .._base.layout import MemoryFormat
from .._capture.formulas import Formulas, Size
from .._capture.program import Call, CaptureError, Program, Value, Varying, leaves
from .._capture.tracing import Vocabulary, Whole
from .._core.interop import peek
from .._core.tensor import Tensor
from .._readers import layers
from ..nn import functional
from ..nn.modules.module import Module
from ..nn.parameter import Parameter
from . import python_helpers

_HELPERS = {"recurrent": python_helpers.RECURRENT, "non_max_suppression": python_helpers.NON_MAX_SUPPRESSION}
_BINARY = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
    "gt": ">", "ge": ">=",
}  # fmt: skip
_UNARY = {"__neg__": "-{}", "__invert__": "~{}", "__abs__": "abs({})", "__pos__": "+{}"}
_BY_POSITION = (
    "torch.arange",
    "torch.randint",
    *(f"Tensor.{name}" for name in ("split", "max", "min", "scatter", "scatter_")),
)
_CONVERSIONS = ("to", "float", "double", "long", "int", "bool")
_GLOBALS = (
    "self", "torch", "nn", "F", "Path", "load_file", "WEIGHTS", "Model", "abs", "float", "max", "min", "slice",
    *_HELPERS,
)  # fmt: skip
_ATTRIBUTES = (*dir(Module()), "T_destination", "dump_patches", "ipu", "mtia", "xpu")  # of a module, here or in PyTorch
_MAX_LITERAL = 8  # elements of a constant that is written in the source
_ENDLESS = (1 << 31) - 1  # the end of a slice, where a file means none
_WIDTH = 120

_TEMPLATE = '''"""A model converted by Coldpress. With the other import below, it runs under PyTorch instead."""

from pathlib import Path

import coldpress as torch  # or: import torch
from safetensors.numpy import load_file

nn, F = torch.nn, torch.nn.functional
WEIGHTS = Path(__file__).with_suffix(".safetensors")
{helpers}

class Model(nn.Module):
    """It starts in evaluation mode, with the stored weights."""

    def __init__(self, weights=WEIGHTS):
        super().__init__()
{state}
        self.load_state_dict({{name: torch.tensor(array) for name, array in load_file(weights).items()}})
        self.eval()

    def forward({parameters}):
{body}
'''


def _is_operator(name: str) -> bool:
    word = name.strip("_")
    return name.startswith("__") and (
        name in _UNARY or word in _BINARY or word.removeprefix("r") in _BINARY or word.endswith("etitem")
    )


def _public() -> Iterator[tuple[str, Any]]:
    """Every op, and first under the name that people would write."""
    modules = {
        "F": functional, "torch": coldpress, "torch.linalg": coldpress.linalg, "torch.fft": coldpress.fft,
        "torch.special": coldpress.special,
    }  # fmt: skip
    members = [("Tensor", name, getattr(item, "fget", item)) for name, item in vars(Tensor).items()]
    members += [(prefix, name, item) for prefix, module in modules.items() for name, item in vars(module).items()]
    ops = [
        (prefix, name, item)
        for prefix, name, item in members
        if inspect.isfunction(item)
        and inspect.unwrap(item).__globals__["__name__"].startswith("coldpress._ops")
        and (_is_operator(name) or not name.startswith("_"))
    ]
    for prefix, name, item in sorted(ops, key=lambda op: (not _is_operator(op[1]), op[1] != op[2].__name__)):
        yield f"{prefix}.{name}", item


def vocabulary(scopes: dict[Any, Any]) -> Vocabulary:
    wholes = [Whole(name, getattr(layers, name)) for name in _HELPERS] + [Whole(*each) for each in _public()]
    return Vocabulary(wholes, scopes, [layers.non_max_suppression])


def _number(number: float) -> str:
    """Files keep settings in float32, which would print as 9.999999747378752e-06."""
    if not math.isfinite(number):
        return f'float("{number}")'
    short = float(f"{number:.6g}")
    return repr(short if abs(number) < 1e30 and float(np.float32(short)) == number else number)


def _is_default(item: Any, default: Any) -> bool:
    if isinstance(item, (list, tuple)) and item and type(default) is int:  # a window's setting, given for each axis
        return all(_is_default(each, default) for each in item) and default in (0, 1)
    return type(item) is type(default) and item == default


class _Names:
    def __init__(self, reserved: Sequence[str]) -> None:
        self.counts = collections.Counter(reserved)

    def identifier(self, text: str) -> str:
        """A new name like `text`."""
        stem = re.sub(r"[\W_]+", "_", text, flags=re.ASCII)[-48:].strip("_") or "x"
        name = stem = f"x{stem}" if stem[0].isdigit() else stem
        while self.counts[name] or keyword.iskeyword(name):
            self.counts[stem] += 1
            name = f"{stem}_{self.counts[stem]}"
        self.counts[name] += 1
        return name


class _Statement(NamedTuple):
    text: str
    made: list[Value]
    used: list[Value]
    written: list[Value]


class _Writer:
    def __init__(self, program: Program, input_names: Sequence[str], follows_mode: Sequence[Call]) -> None:
        self.formulas, self.follows_mode = Formulas(program), set(follows_mode)
        self.written = {value.root for call in program.calls for value in call.written}
        self.locals = _Names(_GLOBALS)
        self.names = {value: self.locals.identifier(name) for value, name in zip(program.inputs, input_names)}
        self.holders: dict[tuple[str, ...], tuple[str, _Names]] = {(): ("self", _Names(_ATTRIBUTES))}
        self.declarations: dict[Value, list[str]] = {}
        self.call: Call | None = None
        self.used: list[Value] = []

    def _stored(self, value: Value) -> str:
        """A weight or a large constant becomes an attribute."""
        *path, last = (value.name.lstrip("_") or "constant").split(".")
        for depth in range(1, len(path) + 1):
            if tuple(path[:depth]) not in self.holders:
                parent, names = self.holders[tuple(path[: depth - 1])]
                self.holders[tuple(path[:depth])] = f"{parent}.{names.identifier(path[depth - 1])}", _Names(_ATTRIBUTES)
        holder, names = self.holders[tuple(path)]
        name = names.identifier(last)
        kind = "" if value.dtype is dtypes.float32 else f", dtype={self.text(value.dtype)}"
        empty = f"torch.empty({', '.join(map(str, value.shape)) or '()'}{kind})"
        lines = [f"{self.holders[tuple(path[:depth])][0]} = nn.Module()" for depth in range(1, len(path) + 1)]
        if isinstance(value.tensor, Parameter):
            lines.append(f"{holder}.{name} = nn.Parameter({empty})")
        else:
            lines.append(f'{holder}.register_buffer("{name}", {empty})')
        self.declarations[value] = lines
        return f"{holder}.{name}"

    def _literal(self, value: Value, tensor: Tensor) -> str:
        numbers = value.elements or peek(tensor).reshape(-1).tolist()
        is_implied = value.dtype in (dtypes.float32, dtypes.int64, dtypes.bool_) and not value.elements
        kind = "" if is_implied else f", dtype={self.text(value.dtype)}"
        literal = f"torch.tensor({self.text(numbers if value.ndim else numbers[0])}{kind})"
        return literal if value.ndim < 2 else f"{literal}.reshape{tuple(value.shape)}"

    def _value(self, value: Value) -> str:
        self.used.append(value)
        is_small = (not value.name or value.name.startswith("_")) and 0 < value.layout.numel <= _MAX_LITERAL
        if value.tensor is not None and (value.elements or (is_small and value not in self.written)):
            return self._literal(value, value.tensor)
        if value not in self.names:
            self.names[value] = self._stored(value)
        return self.names[value]

    def _formula(self, term: Any, is_inner: bool = False) -> str:
        if isinstance(term, Size):
            return f"{self._value(term.value)}.shape[{term.axis}]"
        if not isinstance(term, tuple):
            return self.text(term, is_inner)
        if term[0] in ("min", "max"):
            return f"{term[0]}({self._formula(term[1])}, {self._formula(term[2])})"
        text = f"{self._formula(term[1], True)} {term[0]} {self._formula(term[2], True)}"
        return f"({text})" if is_inner else text

    def text(self, item: Any, is_operand: bool = False) -> str:
        if isinstance(item, Value):
            return self._value(item)
        if isinstance(item, Varying):
            return self._formula(self.formulas.explain(item, self.call), is_operand)
        if isinstance(item, (tuple, list)):
            inner = ", ".join(map(self.text, item))
            return f"[{inner}]" if isinstance(item, list) else f"({inner}{',' * (len(item) == 1)})"
        if isinstance(item, slice):
            return f"slice{self.text((item.start, item.stop, item.step))}"
        if isinstance(item, (dtypes.DType, MemoryFormat)):
            return f"torch.{str(item).rpartition('.')[2]}"
        if item is None or item is ... or type(item) in (bool, int, float, complex, str, Device):
            plain = str(item) if type(item) is Device else item
            text = "..." if item is ... else _number(item) if type(item) is float else repr(plain)
            return f"({text})" if is_operand and text.startswith("-") else text
        raise CaptureError(f"an argument of type {type(item).__name__} cannot be written as Python")

    def _key(self, key: Any) -> str:
        if isinstance(key, tuple) and key:
            return ", ".join(map(self._key, key))
        if not isinstance(key, slice):
            return self.text(key)
        is_open = type(key.stop) is int and key.stop >= _ENDLESS
        parts = (key.start or None if type(key.start) is int else key.start), None if is_open else key.stop, key.step
        return ":".join("" if part is None else self.text(part) for part in parts[: 2 + (key.step not in (None, 1))])

    def _arguments(self, call: Call) -> list[str]:
        """Tensors and what is required go by position, and settings by name unless they have their defaults."""
        given = [(each, call.arguments[each.name]) for each in _parameters(call.op)]
        placed = 0
        for count, (each, item) in enumerate(given, 1):
            if each.kind is each.VAR_POSITIONAL:
                placed = count if item else placed
            elif each.kind is not each.KEYWORD_ONLY and each.kind is not each.VAR_KEYWORD:
                is_next = placed == count - 1 and (each.default is each.empty or isinstance(item, Value))
                placed = (
                    count if is_next or (call.name in _BY_POSITION and not _is_default(item, each.default)) else placed
                )
        texts: list[str] = []
        for number, (each, item) in enumerate(given):
            if each.kind is each.VAR_POSITIONAL:
                texts += map(self.text, item)
            elif each.kind is each.VAR_KEYWORD:
                texts += [f"{name}={self.text(value)}" for name, value in item.items()]
            elif number < placed:
                texts.append(self.text(item))
            elif each.name == "training" and call in self.follows_mode:
                texts.append("training=self.training")
            elif not _is_default(item := round(item, 6) if each.name == "momentum" else item, each.default):
                texts.append(f"{each.name}={self.text(item)}")
        return texts

    def _expression(self, call: Call) -> str:
        prefix, _, name = call.name.rpartition(".")
        given = list(call.arguments.values())
        if prefix in ("primitive", "view"):
            raise CaptureError(f"the model uses {name} in {call.scope!r} in a way that cannot be written as Python")
        if prefix != "Tensor":
            return f"{call.name}({', '.join(self._arguments(call))})"
        if name in _UNARY:
            return _UNARY[name].format(self.text(given[0]))
        if name in ("__getitem__", "__setitem__"):
            picked = f"{self.text(given[0])}[{self._key(given[1])}]"
            return picked if name == "__getitem__" else f"{picked} = {self.text(given[2])}"
        if name.startswith("__") or (name in ("add", "sub", "mul") and given[2:] in ([], [1])):
            word, (left, right) = name.strip("_"), (self.text(item, True) for item in given[:2])
            return f"{left} {_BINARY[word]} {right}" if word in _BINARY else f"{right} {_BINARY[word[1:]]} {left}"
        if isinstance(vars(Tensor)[name], property):
            return f"{self.text(given[0])}.{name}"
        first, *rest = self._arguments(call)
        if not isinstance(given[0], Value):
            return f"torch.{name}({', '.join([first, *rest])})"
        return f"{first}.{name}({', '.join(rest)})"

    def statement(self, call: Call) -> _Statement:
        self.call, self.used = call, []
        made = [value for value in leaves(call.results, Value) if value.call is call]
        first = next(iter(call.arguments.values()), None)
        if (
            call.name.removeprefix("Tensor.") in _CONVERSIONS
            and made
            and made[0].base is first
            and first.tensor is None
        ):
            self.names[made[0]] = self.names[first]  # it changed nothing
            return _Statement("", made, [first], [])
        expression = self._expression(call)
        for value in made:
            self.names[value] = self.locals.identifier(call.scope or call.name.rpartition(".")[2])
        text = f"{self._target(call.results)} = {expression}" if made else expression
        return _Statement(text, made, self.used, call.written)

    def _target(self, results: Any) -> str:
        if isinstance(results, (tuple, list)):
            parts = (
                f"({self._target(each)})" if isinstance(each, (tuple, list)) else self._target(each) for each in results
            )
            return ", ".join(parts) + "," * (len(results) == 1)
        return self.names[results] if isinstance(results, Value) else "_"


@functools.cache
def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _indented(line: str) -> str:
    """A long line that is one call continues within its parentheses."""
    head, _, rest = line.partition("(")
    depths = itertools.accumulate((character == "(") - (character == ")") for character in rest[:-1])
    if len(line) + 8 > _WIDTH and rest.endswith(")") and "'" not in line and min(depths, default=0) >= 0:
        lines = textwrap.wrap(rest[:-1], _WIDTH - 12, break_long_words=False, break_on_hyphens=False)
        line = "\n".join([f"{head}(", *(f"    {each}" for each in lines), ")"])
    return textwrap.indent(line, " " * 8)


def mode_followers(program: Program, in_training: Program) -> list[Call]:
    """The calls whose `training` argument is true in training alone."""
    first, second = ([call for call in each.calls if "training" in call.arguments] for each in (program, in_training))
    flips = {(call.scope, call.name) for call in second if call.arguments["training"]}
    return [call for call in first if not call.arguments["training"] and (call.scope, call.name) in flips]


def write_source(
    program: Program, input_names: Sequence[str], follows_mode: Sequence[Call]
) -> tuple[str, dict[str, Tensor]]:
    """The source, and the state dict that it loads."""
    writer = _Writer(program, input_names, follows_mode)
    statements = [writer.statement(call) for call in program.calls]
    writer.call, writer.used = None, []
    outputs = program.outputs
    body = [f"return {', '.join(map(writer.text, outputs)) if isinstance(outputs, tuple) else writer.text(outputs)}"]
    needed = set(writer.used)
    roots = {value.root for value in needed}
    for each in reversed(statements):
        if not needed.isdisjoint(each.made) or any(value.root in roots for value in each.written):
            body += [each.text] if each.text else []
            needed.update(each.used)
            roots.update(value.root for value in each.used)
    stored = [value for value in writer.declarations if value in needed]
    state = {writer.names[value].removeprefix("self."): value.tensor for value in stored if value.tensor is not None}
    used_helpers = {call.name for call in program.calls}
    source = _TEMPLATE.format(
        helpers="".join(f"\n{text}" for name, text in _HELPERS.items() if name in used_helpers),
        state="\n".join(map(_indented, dict.fromkeys(line for value in stored for line in writer.declarations[value]))),
        parameters=", ".join(["self", *(writer.names[value] for value in program.inputs)]),
        body="\n".join(map(_indented, reversed(body))),
    )
    # NumPy, through which both frameworks read the file, has no bfloat16.
    return source, {name: each.float() if each.dtype is dtypes.bfloat16 else each for name, each in state.items()}
