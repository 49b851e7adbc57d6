"""A captured program as the source of a module, in the part of our API that PyTorch shares.

Nothing from a model's file reaches the source but through `identifier`, or `repr` of a number or a string.
"""

from __future__ import annotations

import builtins
import collections
import functools
import inspect
import keyword
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
_BY_POSITION = ("torch.arange", "torch.randint", "Tensor.split", "Tensor.max", "Tensor.min")
_CONVERSIONS = ("to", "float", "double", "long", "int", "bool")
_GLOBALS = ("self", "torch", "nn", "F", "Path", "load_file", "WEIGHTS", "Model", *_HELPERS, *dir(builtins))
_ATTRIBUTES = (*dir(Module()), "T_destination", "dump_patches", "ipu", "mtia", "xpu")  # of a module, here or in PyTorch
_MAX_LITERAL = 8  # elements of a constant that is written in the source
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


def _public() -> Iterator[tuple[str, Any]]:
    """Each function under its best name first."""
    members = [(f"Tensor.{name}", getattr(item, "fget", item)) for name, item in vars(Tensor).items()]
    for prefix, module in (
        ("F", functional),
        ("torch", coldpress),
        ("torch.linalg", coldpress.linalg),
        ("torch.fft", coldpress.fft),
        ("torch.special", coldpress.special),
    ):
        members += [(f"{prefix}.{name}", item) for name, item in vars(module).items()]

    def rank(member: tuple[str, Any]) -> tuple[bool, ...]:
        prefix, _, name = member[0].rpartition(".")
        is_operator = name.startswith("__") and not name.startswith("__i")
        is_own_name = name == getattr(member[1], "__name__", "")
        is_layer = (
            (prefix == "F"
            and name in ("batch_norm", "dropout", "prelu", "layer_norm", "group_norm", "pad", "linear"))
            or name.startswith(("conv", "max_pool", "avg_pool"))
        )
        return not is_operator, not is_own_name, not (is_layer and prefix == "F")

    for name, item in sorted(members, key=rank):
        last = name.rpartition(".")[2]
        is_operator = (
            last in _UNARY
            or last in ("__getitem__", "__setitem__")
            or last.strip("_").removeprefix("r") in _BINARY
            or last.strip("_") in _BINARY
        )
        is_op = inspect.isfunction(item) and "_ops" in inspect.unwrap(item).__code__.co_filename
        if is_op and (not last.startswith("_") or (is_operator and last.startswith("__"))):
            yield name, item


def vocabulary(scopes: dict[Any, Any]) -> Vocabulary:
    wholes = [Whole(name, getattr(layers, name)) for name in _HELPERS] + [Whole(*each) for each in _public()]
    return Vocabulary(wholes, scopes, [layers.non_max_suppression])


class _Names:
    def __init__(self, reserved: Sequence[str]) -> None:
        self.counts = collections.Counter(reserved)

    def identifier(self, text: str) -> str:
        """A new name like `text`."""
        stem = re.sub(r"[\W_]+", "_", text, flags=re.ASCII).strip("_")[-48:].lstrip("_") or "x"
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

    def _value(self, value: Value) -> str:
        self.used.append(value)
        is_anonymous = not value.name or value.name.startswith("_")
        if value.tensor is not None and (value.elements or (is_anonymous and 0 < value.layout.numel <= _MAX_LITERAL)):
            array = peek(value.tensor).reshape(-1)
            numbers = value.elements or [float(str(n)) if value.dtype is dtypes.float32 else n.item() for n in array]
            kind = (
                ""
                if value.dtype in (dtypes.float32, dtypes.int64, dtypes.bool_) and not value.elements
                else f", dtype={self.text(value.dtype)}"
            )
            literal = f"torch.tensor({self.text(numbers if value.ndim else numbers[0])}{kind})"
            return literal if value.ndim < 2 else f"{literal}.reshape{tuple(value.shape)}"
        if value not in self.names:
            self.names[value] = self._stored(value)
        return self.names[value]

    def _formula(self, term: Any, is_inner: bool = False) -> str:
        if isinstance(term, Size):
            return f"{self._value(term.value)}.shape[{term.axis}]"
        if not isinstance(term, tuple):
            return self.text(term)
        left, right = (self._formula(each, term[0].isalpha() is False) for each in term[1:])
        return (
            f"{term[0]}({left}, {right})"
            if term[0].isalpha()
            else f"({left} {term[0]} {right})"
            if is_inner
            else f"{left} {term[0]} {right}"
        )

    def text(self, item: Any, is_operand: bool = False) -> str:
        if isinstance(item, Value):
            return self._value(item)
        if isinstance(item, Varying):
            return self._formula(self.formulas.explain(item, self.call), is_operand)
        if isinstance(item, (tuple, list)):
            inner = ", ".join(map(self.text, item))
            return f"[{inner}]" if isinstance(item, list) else f"({inner}{',' * (len(item) == 1)})"
        if isinstance(item, (dtypes.DType, MemoryFormat)):
            return f"torch.{str(item).rpartition('.')[2]}"
        if type(item) is float and not math.isfinite(item):
            return f'float("{item}")'
        if item is None or item is ... or type(item) in (bool, int, float, complex, str) or isinstance(item, Device):
            text = "..." if item is ... else repr(str(item) if isinstance(item, Device) else item)
            return f"({text})" if is_operand and text.startswith("-") else text
        raise CaptureError(f"an argument of type {type(item).__name__} cannot be written as Python")

    def _key(self, key: Any) -> str:
        if isinstance(key, slice):
            parts = ["" if part is None else self.text(part) for part in (key.start, key.stop, key.step)]
            return ":".join(parts if key.step not in (None, 1) else parts[:2])
        return (
            ", ".join(map(self._key, key)) + "," * (len(key) == 1 and isinstance(key[0], list))
            if isinstance(key, tuple) and key
            else self.text(key)
        )

    def _arguments(self, call: Call) -> list[str]:
        """Tensors and what is required go by position, and settings by name unless they have their defaults."""
        parameters = [(each, call.arguments[each.name]) for each in _parameters(call.op)]
        has_rest = any(each.kind is each.VAR_POSITIONAL and item for each, item in parameters)
        changed = [
            each.default is each.empty or type(item) is not type(each.default) or item != each.default
            for each, item in parameters
        ]
        texts, by_position = [], True
        for number, (each, item) in enumerate(parameters):
            if each.kind is each.VAR_POSITIONAL:
                texts += map(self.text, item)
            elif each.kind is each.VAR_KEYWORD:
                texts += [f"{name}={self.text(value)}" for name, value in item.items()]
            elif each.name == "training" and call in self.follows_mode:
                texts, by_position = [*texts, "training=self.training"], False
            elif (
                by_position
                and each.kind is not each.KEYWORD_ONLY
                and (
                    each.default is each.empty
                    or has_rest
                    or isinstance(item, Value)
                    or (
                        call.name in _BY_POSITION
                        and any(
                            c and p.kind is not p.KEYWORD_ONLY
                            for c, (p, _) in zip(changed[number:], parameters[number:])
                        )
                    )
                )
            ):
                texts.append(self.text(item))
            else:
                by_position = False
                texts += [f"{each.name}={self.text(item)}"] if changed[number] else []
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
        if name.startswith("__"):
            word, (left, right) = name.strip("_"), (self.text(item, True) for item in given)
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


def _wrapped(line: str) -> str:
    """A long call continues on further lines, which its parentheses allow."""
    head, bracket, rest = line.partition("(")
    if len(line) + 8 <= _WIDTH or not line.endswith(")") or "'" in line:
        return textwrap.indent(line, " " * 8)
    lines = textwrap.wrap(rest[:-1], _WIDTH - 12, break_long_words=False, break_on_hyphens=False)
    is_one_call = all(depth > 0 for depth in _depths(bracket + rest[:-1]))
    return textwrap.indent(
        f"{head}(\n{textwrap.indent(chr(10).join(lines), '    ')}\n)" if is_one_call else line, " " * 8
    )


def _depths(text: str) -> Iterator[int]:
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        yield depth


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
        state="\n".join(map(_wrapped, dict.fromkeys(line for value in stored for line in writer.declarations[value]))),
        parameters=", ".join(["self", *(writer.names[value] for value in program.inputs)]),
        body="\n".join(map(_wrapped, reversed(body))),
    )
    # NumPy, through which both frameworks read the file, has no bfloat16.
    return source, {name: each.float() if each.dtype is dtypes.bfloat16 else each for name, each in state.items()}
