"""What a record is, and the samples that families share.

A record's `call` takes the framework module and the tensors, so the same line runs in Coldpress and in PyTorch.
"""

import dataclasses
import operator
from collections.abc import Callable

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "uint8")
COMPLEX = ("complex64", "complex128")
NUMBERS = (*FLOATS, *INTEGERS)
EVERYTHING = (*NUMBERS, "bool")
EXACT = ("float32", "float64", *INTEGERS)


@dataclasses.dataclass(frozen=True)
class Data:
    """An input: numbers of the dtype under test, unless it has a dtype of its own."""

    shape: tuple
    low: float = -3
    high: float = 3
    dtype: str | None = None
    learns: bool = True

    def draw(self, rng, dtype):
        dtype = self.dtype or dtype
        if dtype == "bool":
            return np.asarray(rng.random(self.shape) < 0.5)
        if dtype in FLOATS:
            return np.asarray(rng.uniform(self.low, self.high, self.shape))
        low = np.ceil(max(self.low, 0) if dtype == "uint8" else self.low)
        return np.asarray(rng.integers(low, max(self.high, low + 1), self.shape))


def positive(*shape, **options):
    return Data(shape, 0.5, 4, **options)


def indices(limit, *shape, low=0):
    return Data(shape, low, limit, "int64")


def mask(*shape):
    return Data(shape, dtype="bool")


@dataclasses.dataclass(frozen=True)
class Record:
    name: str
    call: Callable
    samples: list
    dtypes: tuple = FLOATS
    extremes: bool = False  # also try NaN, infinities and zeros
    smooth: bool = True  # False where finite differences do not apply
    composed: bool = False  # it has no kernel of its own, so most of its checks wait for `make test-full`


RECORDS = {}


def record(name, call, samples, dtypes=FLOATS, **options):
    assert name not in RECORDS
    samples = [[item if isinstance(item, Data) else Data(item) for item in sample] for sample in samples]
    RECORDS[name] = Record(name, call, samples, dtypes, **options)


def composed(name, call, samples, dtypes=FLOATS, **options):
    record(name, call, samples, dtypes, composed=True, **options)


def function(name, *args, **kwargs):
    """Calls `T.name(*tensors, *args, **kwargs)`, where "F." stands for `nn.functional`."""
    find = operator.attrgetter(name.replace("F.", "nn.functional."))

    def call(T, *tensors, **more):
        return find(T)(*tensors, *args, **kwargs, **more)

    call.name, call.args, call.kwargs = name, args, kwargs  # from which `out=` and the in-place form are tried
    return call


def method(name, *args, **kwargs):
    return lambda T, x, *rest: getattr(x, name)(*rest, *args, **kwargs)


def in_place(name, *args, **kwargs):
    return lambda T, x, *rest: getattr(x.clone(), name)(*rest, *args, **kwargs)


SHAPES = [(), (0, 3), (1,), (37,), (3, 2, 19)]
ONE = [[shape] for shape in SHAPES]
POSITIVE = [[positive(*shape)] for shape in SHAPES]
ALIKE = [[shape, shape] for shape in SHAPES]
PAIRS = [*ALIKE, [(5, 1, 11), (3, 11)], [(), (2, 9)], [(4, 9), (4, 1)]]
DIVIDED = [[a, positive(*b)] for a, b in PAIRS]
CUBES = [[(3, 5, 19)], [(1, 1, 1)], [(9, 2, 1)]]
EMPTY_CUBES = [[(2, 0, 3)], [(0, 3, 2)]]
