"""An unpickler that imports nothing and calls only what it has been given.

It is a machine of our own, since `pickle` lets a file set attributes and items on anything that it can name, and hash
a tuple so deep that the interpreter crashes.
"""

from __future__ import annotations

import collections
import enum
import pickle
import pickletools
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from . import plain_values
from .plain_values import BARE_TYPES, CONTAINERS, TAKE_ATTRIBUTES, Unfinished, expect
from .streams import bytes_left

_MAX_DEPTH, _MAX_KEY_SIZE = 1000, 1000
_WORK_PER_BYTE, _FREE_WORK = 32, 1 << 20
_SIZED = frozenset((str, bytes, bytearray, *CONTAINERS))
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = frozenset((
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "UNICODE", "BINUNICODE",
    "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
))  # fmt: skip
_RENAMED = {
    "__builtin__": "builtins", "copy_reg": "copyreg", "pathlib._local": "pathlib",
    "numpy.core.multiarray": "numpy._core.multiarray", "numpy.core.numeric": "numpy._core.numeric",
    "builtins.xrange": "builtins.range", "builtins.long": "builtins.int", "builtins.unicode": "builtins.str",
}  # fmt: skip


class LoadError(pickle.UnpicklingError, RuntimeError):
    """A file cannot be loaded. Programs written for PyTorch catch one base or the other."""


class Maker:
    """What a name becomes if the file may call it. Left in the data, it is inert."""

    def __init__(self, name: str, make: Callable[..., Any]) -> None:
        self.name, self.make = name, make

    def __repr__(self) -> str:
        return f"<{self.name}>"


class _Nested(NamedTuple):
    depth: int
    value: Any  # kept alive, so that its id stays its own


class _Reader:
    """A file that does not allocate whatever length a damaged pickle declares."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size, self.position = file, bytes_left(file), 0

    def read(self, count: int) -> bytes:
        self.position += count
        if self.position > self.size:
            raise EOFError("the pickle ends early")
        return self.file.read(count)

    def readline(self) -> bytes:
        line = self.file.readline(1 << 20)
        self.position += len(line)
        return line


class Unpickler:
    """Reads plain data. A subclass adds to it through `find`, `persistent`, `create`, `set_state` and `is_trusted`."""

    def __init__(self, encoding: str = "utf-8") -> None:
        self.encoding = encoding
        self.makers = plain_values.makers(self._key, encoding)

    def find(self, module: str, name: str) -> Any:
        """What a name that has no maker stands for."""
        raise LoadError(f"it refers to {module}.{name}, which is not plain data")

    def persistent(self, identity: Any) -> Any:
        raise ValueError("it refers to data outside itself")

    def create(self, factory: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
        """Call what `find` gave; or, if `keywords` is not None, its `__new__`."""
        raise TypeError(f"it calls a {type(factory).__name__}")

    def set_state(self, target: Any, state: Any) -> None:
        if type(target) not in TAKE_ATTRIBUTES:
            raise TypeError(f"it sets the state of a {type(target).__name__}")
        set_attributes(target, state, type(target))

    def is_trusted(self, value: Any) -> bool:
        """Whether the file may use the value's own methods."""
        return False

    def load(self, file: IO[bytes]) -> Any:
        """The next pickle in `file`. Damage raises whichever built-in error it leads to."""
        self._reader = _Reader(file)
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._nested: dict[int, _Nested] = {}
        self._work = 0
        for opcode, argument, _ in pickletools.genops(self._reader):  # type: ignore[arg-type]
            self._step(opcode.name, argument)
        return self._stack.pop()

    def _step(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        if opcode in _LITERALS:
            stack.append(argument)
            return
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "PUT" | "MEMOIZE":
                key = len(self._memo) if argument is None else argument
                self._memo[key] = stack[-1]
                if type(stack[-1]) is Unfinished:
                    stack[-1].memo_keys.append(key)
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MARK":
                if len(self._below_marks) > _MAX_DEPTH:
                    raise ValueError("its data is nested too deeply")
                self._below_marks.append(stack)
                self._stack = []
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                stack.append(_CONSTANTS[opcode])
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                items = self._pop(int(opcode[-1]))
                stack.append(self._holding(tuple(items), items))
            case "TUPLE" | "LIST" | "FROZENSET":
                items = self._pop_marked()
                made: Any = items if opcode == "LIST" else tuple(items)
                made = frozenset(map(self._key, items)) if opcode == "FROZENSET" else made
                self._stack.append(self._holding(made, items))
            case "EMPTY_LIST" | "EMPTY_DICT" | "EMPTY_SET":
                stack.append({"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}[opcode]())
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                keywords = expect(stack.pop(), dict) if opcode == "NEWOBJ_EX" else None if opcode == "REDUCE" else {}
                factory, arguments = self._pop(2)
                stack.append(self._holding(self._call(factory, expect(arguments, tuple), keywords), arguments))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_marked()
                self._container(items, list, collections.deque).extend(items)
            case "ADDITEMS":
                items = self._pop_marked()
                self._container(items, set).update(map(self._key, items))
            case "SETITEM" | "SETITEMS" | "DICT":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_marked()
                if opcode == "DICT":
                    self._stack.append({})
                target = self._container(items, *(kind for kind in CONTAINERS if issubclass(kind, dict)))
                for key, value in zip(items[::2], items[1::2], strict=True):
                    target[self._key(key)] = value
            case "BUILD":
                self._build(stack.pop())
            case "GLOBAL" | "STACK_GLOBAL":
                module, name = argument.split(" ", 1) if opcode == "GLOBAL" else self._pop(2)
                stack.append(self._named(expect(module, str), expect(name, str)))
            case "BINPERSID":
                stack.append(self.persistent(stack.pop()))
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":
                stack.append(argument.encode("latin1").decode(self.encoding, "surrogateescape"))
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._pop_marked()
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"it uses pickle's {opcode} instruction, which is not supported")

    def _pop(self, count: int) -> list[Any]:
        if len(self._stack) < count:
            raise ValueError("an instruction lacks its operands")
        items, self._stack[-count:] = self._stack[-count:], []
        return items

    def _pop_marked(self) -> list[Any]:
        items, self._stack = self._stack, self._below_marks.pop()
        return items

    def _holding(self, container: Any, items: Any) -> Any:
        nested = self._nested
        depths = [nested[identity].depth + 1 for identity in map(id, items) if identity in nested]
        depth = max([*depths, nested[id(container)].depth if id(container) in nested else 1])
        if depth > _MAX_DEPTH:
            raise ValueError("its data is nested too deeply")
        nested[id(container)] = _Nested(depth, container)
        return container

    def _container(self, items: list[Any], *kinds: type) -> Any:
        target = self._stack[-1]
        return self._holding(target if self.is_trusted(target) else expect(target, *kinds), items)

    def _charge(self, values: Any) -> None:
        """The memo lets a few bytes use a large value again and again, so work is limited by the file's length."""
        self._work += len(values) + sum(len(value) for value in values if type(value) in _SIZED)
        if self._work > _FREE_WORK + _WORK_PER_BYTE * self._reader.position:
            raise ValueError("it expands to far more data than it holds")

    def _key(self, key: Any) -> Any:
        """`key`, once it is known that hashing it is quick and runs no code of the file's choosing."""
        parts = [key]
        for part in parts:
            if isinstance(part, (tuple, frozenset)):
                parts += part
                if len(parts) > _MAX_KEY_SIZE:
                    raise ValueError("a key in it is too large")
            elif type(part) is not str and hasattr(type(part).__hash__, "__code__"):
                harmless = type(part).__module__.partition(".")[0] in ("coldpress", "pathlib")
                if not (harmless or isinstance(part, enum.Enum) or self.is_trusted(part)):
                    raise TypeError(f"it uses a {type(part).__name__} as a key")
        self._work += len(parts)
        self._charge(())
        return key

    def _named(self, module: str, name: str) -> Any:
        full = f"{_RENAMED.get(module, module)}.{name}"
        full = _RENAMED.get(full, full)
        if full in BARE_TYPES:
            return BARE_TYPES[full]
        return Maker(full, self.makers[full]) if full in self.makers else self.find(_RENAMED.get(module, module), name)

    def _call(self, factory: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
        self._charge(arguments)
        if type(factory) is Maker:
            return factory.make(*arguments)
        for name, kind in BARE_TYPES.items():
            if factory is kind and name in self.makers:
                return self.makers[name](*arguments)
        return self.create(factory, arguments, keywords)

    def _build(self, state: Any) -> None:
        self._charge(state if type(state) is tuple else (state,))
        target = self._stack[-1]
        if type(target) is Unfinished:
            self._stack[-1] = finished = target.finish(state)
            self._memo.update(dict.fromkeys(target.memo_keys, finished))
        else:
            self.set_state(self._holding(target, (state,)), state)


def set_attributes(target: Any, state: Any, reserved: type = object) -> None:
    """Put `state` in the target's `__dict__`. It may not hide an attribute of the class `reserved`."""
    for name, value in expect(state, dict, collections.OrderedDict).items():
        if hasattr(reserved, expect(name, str)) or (name.startswith("__") and name.endswith("__")):
            raise ValueError(f"it sets the reserved attribute {name[:80]!r} of a {type(target).__name__}")
        vars(target)[name] = value
