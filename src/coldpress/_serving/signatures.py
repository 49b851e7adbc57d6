"""What a version takes and gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .faults import Refusal, quoted

Array = np.ndarray[Any, Any]
BYTES = "bytes"  # the dtype of strings, which are held as `bytes` in arrays of objects
FREE = -1
DEFAULT, TENSORS, FILE = "serving_default", "tensors", "_file"  # the last is for `:answer` alone


@dataclasses.dataclass(frozen=True)
class Spec:
    name: str
    dtype: str
    shape: tuple[int, ...]
    holds: str = ""  # of strings: "picture", "text", "row" or "json"


@dataclasses.dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    unbatched: str = ""  # why requests may not share a batch, if they may not
    columns: tuple[str, ...] = ()  # of a table's run

    @property
    def takes(self) -> str:
        """What a run's raw input holds."""
        return self.inputs[0].holds if self.inputs else ""

    def input(self, name: object) -> Spec:
        for spec in self.inputs:
            if spec.name == name:
                return spec
        raise Refusal(f"the model has no input {quoted(name)}; it takes {names_of(self.inputs)}")

    def output_number(self, name: object) -> int:
        for number, spec in enumerate(self.outputs):
            if spec.name == name:
                return number
        raise Refusal(f"the model has no output {quoted(name)}; it gives {names_of(self.outputs)}")

    def in_order(self, given: Mapping[str, Array]) -> list[Array]:
        arrays = []
        for spec in self.inputs:
            if (array := given.get(spec.name)) is None:
                raise Refusal(f"the input {spec.name!r} is missing; the model takes {names_of(self.inputs)}")
            check_shape(spec, array.shape)
            arrays.append(array)
        if not self.unbatched:
            if len(arrays) > 1 and len({len(array) for array in arrays}) > 1:
                raise Refusal(f"the inputs must have as many rows as each other, not {[*map(len, arrays)]}")
            if not len(arrays[0]):
                raise Refusal("the request has no rows")
        return arrays


def names_of(specs: Sequence[Spec]) -> str:
    return ", ".join(repr(spec.name) for spec in specs) or "nothing"


def check_shape(spec: Spec, shape: Sequence[int]) -> None:
    if len(shape) == len(spec.shape):
        for size, wanted in zip(shape, spec.shape):
            if size != wanted and wanted != FREE:
                break
        else:
            return
    raise Refusal(f"the input {spec.name!r} must have the shape {list(spec.shape)}, not {list(shape)}")


def signature_for(signatures: Mapping[str, Signature], names: Collection[object]) -> Signature:
    """A run takes raw inputs, unless the request names its network's own."""
    tensors = signatures.get(TENSORS)
    if tensors is not None and set(names) == {spec.name for spec in tensors.inputs} != set(signatures[DEFAULT].columns):
        return tensors
    return signatures[DEFAULT]


def strings(items: Sequence[bytes], shape: Sequence[int] | None = None) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array if shape is None else array.reshape(shape)
