"""What a pickle may ask for by name: containers, paths, dates and NumPy's arrays.

Each is made by a function of ours that checks its arguments. NumPy's own unpickling trusts the file with pointers.
"""

from __future__ import annotations

import argparse
import collections
import datetime
import math
import pathlib
import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np

CONTAINERS = (list, tuple, set, frozenset, dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
TAKE_ATTRIBUTES = (collections.OrderedDict, argparse.Namespace, types.SimpleNamespace)
# These may also stand in the data themselves, as the factory of a `defaultdict` does.
BARE_TYPES = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (bool, int, float, str, list, tuple, set, dict, collections.OrderedDict)
}


class Unfinished:
    """Stands for a value that can be made only when its state has been read."""

    def __init__(self, finish: Callable[[Any], Any]) -> None:
        self.finish = finish
        self.memo_keys: list[int] = []


def expect(value: Any, *kinds: type) -> Any:
    """The exact type, so that using the value can run nobody's methods."""
    if type(value) not in kinds:
        raise TypeError(f"expected {' or '.join(kind.__name__ for kind in kinds)}, not {type(value).__name__}")
    return value


def counts(values: Any) -> tuple[int, ...]:
    if not isinstance(values, (tuple, list)) or len(values) > 64:
        raise TypeError("expected a tuple of at most 64 sizes")
    if not all(0 <= expect(value, int) < 1 << 63 for value in values):
        raise ValueError("a size, stride or offset is negative or too large")
    return tuple(values)


def _from(kinds: tuple[type, ...], make: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: make(*(expect(argument, *kinds) for argument in arguments))


def _encoded(text: Any = b"", encoding: Any = "latin1") -> bytes:
    if expect(encoding, str) not in ("latin1", "latin-1"):
        raise ValueError("bytes must be stored as Latin-1")
    return text.encode("latin1") if type(text) is str else expect(text, bytes)


def _default_dict(factory: Any = None) -> Any:
    if factory is not None and not any(factory is kind for kind in BARE_TYPES.values()):
        raise TypeError("the factory of a defaultdict must be a built-in type")
    return collections.defaultdict(factory)


def _numpy_dtype(code: Any, *_: Any) -> Unfinished:
    if not re.fullmatch(r"[biufcSUO]\d{1,7}", expect(code, str)):
        raise TypeError(f"NumPy's dtype {code[:20]!r} is not supported")
    dtype = np.dtype("O" if code[0] == "O" else code)
    return Unfinished(lambda state: np.dtype(dtype.newbyteorder(expect(expect(state, tuple)[1], str)).str))


def _array(data: Any, dtype: Any, shape: Any, order: Any = "C", axes: Any = None) -> Any:
    if axes is not None:
        return _array(data, dtype, shape).transpose(counts(axes))
    if not isinstance(dtype, np.dtype):
        raise TypeError("an array has no dtype")
    if dtype.hasobject:
        return np.fromiter(expect(data, list), object).reshape(counts(shape))
    if len(expect(data, bytes, bytearray)) != math.prod(counts(shape)) * dtype.itemsize or not dtype.itemsize:
        raise ValueError(f"an array of {dtype} and shape {shape} has {len(data)} bytes")
    return np.frombuffer(data, dtype).reshape(shape, order=expect(order, str)).astype(dtype.str[1:])


def makers(key: Callable[[Any], Any], encoding: str) -> dict[str, Callable[..., Any]]:
    """By name. `key` vets what is about to be hashed, and `encoding` is how Python 2's strings were decoded."""

    def members(items: Any = ()) -> Any:
        return map(key, expect(items, list, tuple))

    def pairs(items: Any = ()) -> Any:
        items = items.items() if type(items) is dict else expect(items, list, tuple)
        return {key(name): value for name, value in (expect(pair, list, tuple) for pair in items)}

    def raw(data: Any) -> Any:
        return data.encode(encoding, "surrogateescape") if type(data) is str else data

    def filled(state: Any) -> Any:
        shape, dtype, fortran, data = expect(state, tuple)[-4:]
        return _array(raw(data), dtype, shape, "F" if expect(fortran, bool, int) else "C")

    moment, numbers = (bytes, int, datetime.timezone, type(None)), (int, float, type(None))
    return {
        "_codecs.encode": _encoded,
        "argparse.Namespace": lambda: argparse.Namespace(),
        "builtins.bytearray": lambda *arguments: bytearray(_encoded(*arguments)),
        "builtins.bytes": _encoded,
        "builtins.complex": _from(numbers, complex),
        "builtins.frozenset": lambda *items: frozenset(members(*items)),
        "builtins.range": _from(numbers, range),
        "builtins.set": lambda *items: set(members(*items)),
        "builtins.slice": _from(numbers, slice),
        "collections.Counter": lambda *items: collections.Counter(pairs(*items)),
        "collections.OrderedDict": lambda *items: collections.OrderedDict(pairs(*items)),
        "collections.defaultdict": _default_dict,
        "collections.deque": _from((list, tuple, int, type(None)), collections.deque),
        "datetime.date": _from(moment, datetime.date),
        "datetime.datetime": _from(moment, datetime.datetime),
        "datetime.timedelta": _from(numbers, datetime.timedelta),
        "datetime.timezone": _from((datetime.timedelta, str), datetime.timezone),
        "numpy._core.multiarray._reconstruct": lambda *_: Unfinished(filled),
        "numpy._core.multiarray.scalar": lambda dtype, data: _array(raw(data), dtype, ())[()],
        "numpy._core.numeric._frombuffer": _array,
        "numpy.dtype": _numpy_dtype,
        "numpy.ndarray": lambda: np.empty(0),
        "pathlib.PosixPath": _from((str,), pathlib.Path),
        "pathlib.PurePosixPath": _from((str,), pathlib.PurePosixPath),
        "pathlib.PureWindowsPath": _from((str,), pathlib.PureWindowsPath),
        "pathlib.WindowsPath": _from((str,), pathlib.PureWindowsPath),
        "types.SimpleNamespace": lambda: types.SimpleNamespace(),
    }
