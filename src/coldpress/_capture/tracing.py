"""Noting the calls of one run.

A writer names the functions that it wants whole. Any other function is looked into, down to the primitives and views
of which all ops are made. Calls are seen through Python's profiling hook, which belongs to this thread and needs
nothing patched, so it makes no difference how a model imported its ops.
"""

from __future__ import annotations

import collections
import inspect
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from .._base.frames import users_line
from .._base.layout import Layout
from .._core import dispatch, eager, interop
from .._core.state import changed
from .._core.tensor import Tensor
from .._ops.control import mark
from .._ops.indexing import SELECT, nonzero, take
from .._ops.joining import cat
from ..nn.parameter import Parameter
from .program import Call, CaptureError, Like, Program, Value, leaves, mapped

Arguments = dict[str, Any]
RANDOM = ("uniform", "normal", "randint", "bernoulli", "permutation", "gamma", "poisson", "binomial")


class Whole(NamedTuple):
    """A function to be noted as one call. `adapt` may rewrite its arguments, or return None to have it looked into."""

    name: str
    function: Callable[..., Any]
    adapt: Callable[[Arguments], Arguments | None] | None = None


def _code(function: Callable[..., Any]) -> CodeType:
    return inspect.unwrap(function).__code__


class Vocabulary:
    """`scopes` maps functions to what names their work, from their arguments. `data_sized` functions return rows of
    indices, as many as the data decide. `abilities` are those of the mode, which ops ask after."""

    def __init__(
        self,
        wholes: Sequence[Whole],
        scopes: Mapping[Callable[..., Any], Callable[[Arguments], str]],
        data_sized: Sequence[Callable[..., Any]] = (),
        abilities: Sequence[str] = (),
    ) -> None:
        self.abilities = abilities
        self.wholes: dict[CodeType, list[Whole]] = collections.defaultdict(list)
        for whole in wholes:
            self.wholes[_code(whole.function)].append(whole._replace(function=inspect.unwrap(whole.function)))
        self.scopes = {_code(function): namer for function, namer in scopes.items()}
        self.data_sized = {_code(function) for function in (nonzero, *data_sized)}
        self.watched = {*self.wholes, *self.scopes, *self.data_sized, *_ENTRIES, *_ESCAPES}

    def find(self, frame: FrameType) -> Whole | None:
        """Functions made by one factory share their code, and differ in what they close over."""
        found = frame.f_locals
        for whole in self.wholes.get(frame.f_code, ()):
            cells = zip(frame.f_code.co_freevars, whole.function.__closure__ or ())
            if all(found[name] is cell.cell_contents for name, cell in cells):
                return whole
        return None


_ENTRIES = {_code(each) for each in (dispatch.apply, dispatch.apply_pair, dispatch.apply_into, dispatch.view)}
_ESCAPES = {_code(each) for each in (interop.peek, interop.only_element, interop.export)}
_WRITE = _code(dispatch.apply_into)


def _arguments(frame: FrameType) -> Arguments:
    code = frame.f_code
    variadic = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    found = frame.f_locals
    return {name: found[name] for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + variadic]}


def _entry(given: Arguments) -> tuple[str, Any, Arguments]:
    """A primitive or a view, as a name, the op and its arguments."""
    if "op" in given:
        return f"view.{given['op'].name}", given["op"], {"inputs": (given["x"], *given["arguments"])}
    inputs = tuple(given["inputs"]) if "inputs" in given else (given["x"], given["y"])
    return (
        f"primitive.{given['primitive'].name}",
        given["primitive"],
        {"inputs": inputs, **dict(given.get("params", ()))},
    )


class _Plainly:
    """A mode that runs ops eagerly. Unless it `runs_kernels`, it is given compositions in place of fused primitives."""

    execute, is_capturing = staticmethod(eager.execute), True

    def __init__(self, abilities: Sequence[str]) -> None:
        vars(self).update(dict.fromkeys(abilities, True))

    def adopt(self, storage: Any) -> None:
        pass


class _Open(NamedTuple):
    """A call that has begun."""

    frame: FrameType
    call: Call
    tensors: list[Tensor]
    bases: dict[int, Value]  # by the identity of a storage, the first argument that views it


class _Tracer:
    def __init__(self, vocabulary: Vocabulary, weights: Mapping[int, str], extra_rows: int) -> None:
        self.vocabulary, self.weights, self.extra_rows = vocabulary, weights, extra_rows
        self.program = Program()
        self.known: dict[int, tuple[Any, Value]] = {}  # by a tensor's identity
        self.stored: weakref.WeakKeyDictionary[Any, list[tuple[Any, Value]]] = weakref.WeakKeyDictionary()
        self.from_data: set[Value] = set()  # the roots whose elements depend on the inputs', or on chance
        self.open: _Open | None = None
        self.scopes: list[tuple[FrameType, str]] = []
        self.has_escaped = self.is_random = self.has_data_sizes = False
        self.callers_line = users_line()
        self.error: CaptureError | None = None

    def add(self, tensor: Tensor, kind: Any, /, **fields: Any) -> Value:
        value = Value(len(self.program.values), kind, tensor._layout, tuple(tensor.shape), **fields)
        self.program.values.append(value)
        self.known[id(tensor)] = weakref.ref(tensor), value
        self.stored.setdefault(tensor._storage, []).append(((tensor._layout, tensor._offset), value))
        return value

    def value_of(self, tensor: Tensor) -> Value:
        reference, value = self.known.get(id(tensor), (None, None))
        if reference is not None and reference() is tensor and value.layout is tensor._layout:  # type: ignore[union-attr]
            return value  # type: ignore[return-value]
        is_learned = tensor.requires_grad or isinstance(tensor, Parameter)
        if id(tensor) in self.weights:
            return self.add(tensor, "weight", name=self.weights[id(tensor)], tensor=tensor, is_learned=is_learned)
        sharing = self.stored.get(tensor._storage, [])
        for place, value in reversed(sharing):
            if place == (tensor._layout, tensor._offset):  # such as `detach` makes
                return value
        if any(value.root.kind in ("input", "result") for _, value in sharing):
            self.refuse("looks at a tensor's memory in another layout or type")
        return self.add(tensor, "constant", tensor=tensor.detach().clone(), is_learned=is_learned)

    def line(self) -> str | None:
        """Where the model's own code is, if it has any."""
        return line if (line := users_line()) != self.callers_line else None

    def refuse(self, what: str, advice: str = "") -> None:
        where = f" in {self.scopes[-1][1]!r}" if self.scopes and self.scopes[-1][1] else ""
        line = self.line()
        self.error = CaptureError(f"the model {what}{where}{f' ({line})' if line else ''}{advice}")
        raise self.error

    def argument(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            item = interop.copy_of_array(item)
        if isinstance(item, Tensor):
            return self.value_of(item)
        if isinstance(item, Layout):
            return Like(tuple(item.shape), item.dtype, item.order)
        return item.item() if isinstance(item, np.generic) else item

    def __call__(self, frame: FrameType, event: str, result: Any) -> None:
        if frame.f_code in self.vocabulary.watched:
            if event == "call":
                self.enter(frame)
            elif event == "return":
                self.leave(frame, result)

    def enter(self, frame: FrameType) -> None:
        code, given = frame.f_code, _arguments(frame)
        if code in _ESCAPES:
            sharing = self.stored.get(given["tensor"]._storage)
            if self.open is not None:
                self.has_escaped = True
            elif sharing and sharing[-1][1].root in self.from_data:
                self.refuse_escape()
            return
        if self.open is None:
            if code in self.vocabulary.scopes:
                self.scopes.append((frame, self.vocabulary.scopes[code](given)))
            elif code in _ENTRIES:
                self.begin(frame, *_entry(given))
            elif (whole := self.vocabulary.find(frame)) and (taken := whole.adapt(given) if whole.adapt else given):
                self.begin(frame, whole.name, whole.function, taken)
        if self.open is not None and code in _ENTRIES:
            self.is_random |= "primitive" in given and given["primitive"].name in RANDOM
            for target in given["targets"] if code is _WRITE else ():
                # A write within a whole function is one to the argument that has that memory.
                value = self.value_of(target) if frame is self.open.frame else self.open.bases.get(id(target._storage))
                if value is not None and value not in self.open.call.written:
                    self.open.call.written.append(value)

    def refuse_escape(self) -> None:
        self.refuse(
            "brings data to Python, as `if tensor` or `item()` does, so one run cannot stand for all",
            "; `coldpress.cond`, `while_loop` and `scan` say such things in a way that can be exported",
        )

    def begin(self, frame: FrameType, name: str, op: Any, given: Arguments) -> None:
        arguments, scope = mapped(self.argument, given), self.scopes[-1][1] if self.scopes else ""
        call = Call(name, op, arguments, len(self.program.values), scope, self.line())
        tensors = list(leaves((given, frame.f_locals["targets"] if frame.f_code is _WRITE else ()), Tensor))
        bases = {id(tensor._storage): self.value_of(tensor) for tensor in reversed(tensors)}
        self.open, self.has_escaped, self.is_random = _Open(frame, call, tensors, bases), False, False

    def leave(self, frame: FrameType, result: Any) -> None:
        if frame.f_code in self.vocabulary.data_sized:
            self.has_data_sizes = True
            for rows in leaves(result, Tensor) if self.extra_rows else ():
                # The count of rows is then a size that varies like any other. Zeros are valid indices.
                longer = cat((rows, rows.new_zeros(self.extra_rows, *rows.shape[1:])))
                rows._storage, rows._layout, rows._offset = longer._storage, longer._layout, longer._offset
        if self.scopes and self.scopes[-1][0] is frame:
            self.scopes.pop()
        if self.open is not None and self.open.frame is frame:
            finished, self.open = self.open, None
            self.end(finished, result)

    def end(self, finished: _Open, result: Any) -> None:
        _, call, tensors, bases = finished
        is_control = call.op is mark  # a carried value may differ at the next turn
        follows_data = (
            self.is_random or is_control or any(value.root in self.from_data for value in leaves(call.arguments, Value))
        )
        if not (call.written or is_control) and next(leaves(result, Tensor), None) is None:
            if self.has_escaped and follows_data:
                self.refuse_escape()
            return

        def made(item: Any) -> Any:
            if not isinstance(item, Tensor):
                return item
            if call.written and any(item is each for each in tensors):
                return self.value_of(item)
            return self.add(item, "result", call=call, base=bases.get(id(item._storage)))

        call.results = mapped(made, result)
        for value in call.written:
            maker = value.root.call
            if maker is not None and maker.op is take and maker.arguments["lookup"].op == SELECT:
                self.refuse("writes through `x[i]`, where `i` is a tensor", "; assign instead, as in `x[i] = x[i] + 1`")
        if follows_data:
            self.from_data.update(value.root for value in call.written)
            self.from_data.update(value for value in leaves(call.results, Value) if value.base is None)
        self.program.calls.append(call)


def trace(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    vocabulary: Vocabulary,
    weights: Mapping[int, str],
    extra_rows: int = 0,
) -> tuple[Program, bool]:
    """One run of `function(*inputs)`, and whether a size in it depends on data. `weights` names tensors by id."""
    tracer, before = _Tracer(vocabulary, weights, extra_rows), sys.getprofile()
    tracer.program.inputs = [tracer.add(tensor, "input") for tensor in inputs]
    tracer.from_data.update(tracer.program.inputs)
    sys.setprofile(tracer)
    try:
        with changed(mode=_Plainly(vocabulary.abilities), grad_enabled=False):
            results = function(*inputs)
    except Exception:
        if tracer.error is None:
            raise
    finally:
        sys.setprofile(before)
    if tracer.error is not None:
        raise tracer.error
    tracer.program.outputs = mapped(tracer.argument, results)
    return tracer.program, tracer.has_data_sizes
