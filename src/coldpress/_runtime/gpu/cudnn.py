"""cuDNN's graph interface: an operation is described, and cuDNN's heuristics choose an engine for it.

NVIDIA's own Python front end is not used, since it imports PyTorch where that is installed.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..._base.dtypes import DType, bfloat16, float16, float32, float64
from .cudnn_constants import ATTRIBUTES, CONSTANTS, DESCRIPTORS, KINDS
from .nvidia import Library, LibraryError, created

if TYPE_CHECKING:
    from .cuda import CudaGpu

PROTOTYPES = {
    "cudnnCreate": "p",
    "cudnnSetStream": "pp",
    "cudnnBackendCreateDescriptor": "ip",
    "cudnnBackendDestroyDescriptor": "p",
    "cudnnBackendSetAttribute": "piilp",
    "cudnnBackendGetAttribute": "piilpp",
    "cudnnBackendFinalize": "p",
    "cudnnBackendExecute": "ppp",
}
TYPES = {float32: "DATA_FLOAT", float64: "DATA_DOUBLE", float16: "DATA_HALF", bfloat16: "DATA_BFLOAT16"}
ALIGNMENT = 16  # bytes, of every tensor's address
WORKSPACE_ALIGNMENT = 256
_MOST_ENGINES, _MOST_NOTES = 32, 32
_MOST_WORKSPACE_BYTES = 1 << 30
_ELEMENTS: dict[str, Any] = {
    "BOOLEAN": ctypes.c_bool, "INT64": ctypes.c_int64, "FLOAT": ctypes.c_float, "DOUBLE": ctypes.c_double,
    "CHAR": ctypes.c_char, "HANDLE": ctypes.c_void_p, "VOID_PTR": ctypes.c_void_p,
    "BACKEND_DESCRIPTOR": ctypes.c_void_p,
}  # fmt: skip


@functools.cache
def library() -> Library:
    shortage = CONSTANTS["STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"]
    return Library("cudnn", PROTOTYPES, "cudnnGetErrorString", shortage)


def version() -> int:
    return library().version("cudnnGetVersion")


class Descriptor:
    """Attributes are named as in the header, in lower case and without the `prefix` that they share."""

    def __init__(self, kind: str, prefix: str | None = None, /, **attributes: Any) -> None:
        self.prefix, self.attributes = prefix or kind, attributes  # which keeps the descriptors that it names
        self.pointer = created(library().cudnnBackendCreateDescriptor, DESCRIPTORS[kind])
        weakref.finalize(self, library().cudnnBackendDestroyDescriptor, self.pointer).atexit = False
        for name, value in attributes.items():
            number, kind = self._attribute(name)
            kind, value = ("DOUBLE", value.value) if isinstance(value, ctypes.c_double) else (kind, value)
            items = [_element(item) for item in (value if isinstance(value, (list, tuple, bytes)) else [value])]
            array = (_ELEMENTS.get(kind, ctypes.c_int) * len(items))(*items)
            library().cudnnBackendSetAttribute(self.pointer, number, KINDS[kind], len(items), array)
        if attributes:
            library().cudnnBackendFinalize(self.pointer)

    def _attribute(self, name: str) -> tuple[int, str]:
        return ATTRIBUTES[f"{self.prefix}_{name.upper()}"]

    def get(self, name: str, most: int = 1, into: Sequence[Descriptor] = ()) -> list[Any]:
        """Descriptors are read `into` blank ones."""
        (number, kind), count = self._attribute(name), ctypes.c_int64()
        array = (_ELEMENTS.get(kind, ctypes.c_int) * (len(into) or most))(*map(_element, into))
        library().cudnnBackendGetAttribute(self.pointer, number, KINDS[kind], len(array), ctypes.byref(count), array)
        return list(into or array)[: count.value]


def _element(item: Any) -> Any:
    return item.pointer if isinstance(item, Descriptor) else CONSTANTS[item] if isinstance(item, str) else item


def tensor(number: int, dtype: DType, shape: Sequence[int], strides: Sequence[int], **flags: bool) -> Descriptor:
    return Descriptor(
        "TENSOR",
        unique_id=number,
        data_type=TYPES[dtype],
        byte_alignment=dtype.itemsize if flags.get("is_by_value") else ALIGNMENT,
        dimensions=tuple(shape),
        strides=tuple(strides),
        **flags,
    )


class Cudnn:
    """A device's handle."""

    def __init__(self, gpu: CudaGpu) -> None:
        self.gpu, self.handle, self.stream = gpu, created(library().cudnnCreate), None
        self.for_graphs: dict[str, Any] = {"handle": self.handle}  # which device they are for
        self.for_heuristics: dict[str, Any] = {}
        self.for_plans: dict[str, Any] = {"handle": self.handle}

    def graph(self, operation: Descriptor) -> Descriptor:
        return Descriptor("OPERATIONGRAPH", ops=[operation], **self.for_graphs)

    def plan(self, operation: Descriptor, refused: Sequence[str]) -> Descriptor | None:
        """By the first engine that takes the operation and has none of the `refused` numerical notes."""
        for configuration in self._configurations(operation):
            try:
                (engine,) = configuration.get("engine", into=[Descriptor("ENGINE")])
                notes = engine.get("numerical_note", _MOST_NOTES)
                if not any(CONSTANTS[f"NUMERICAL_NOTE_{note}"] in notes for note in refused):
                    plan = Descriptor("EXECUTION_PLAN", engine_config=configuration, **self.for_plans)
                    if plan.get("workspace_size")[0] <= _MOST_WORKSPACE_BYTES:
                        return plan
            except LibraryError:  # the heuristics offer engines that turn out not to fit
                continue
        return None

    def _configurations(self, operation: Descriptor) -> Iterator[Descriptor]:
        for mode in ("HEUR_MODE_A", "HEUR_MODE_FALLBACK"):
            try:
                graph = self.graph(operation)
                heuristics = Descriptor("ENGINEHEUR", operation_graph=graph, mode=mode, **self.for_heuristics)
                found = heuristics.get("results", into=[Descriptor("ENGINECFG") for _ in range(_MOST_ENGINES)])
            except LibraryError:
                continue
            yield from found

    def execute(self, plan: Descriptor, workspace: int, addresses: Sequence[int]) -> None:
        """The tensors are numbered from 1."""
        if self.stream is not self.gpu.stream:
            self.stream = self.gpu.stream
            library().cudnnSetStream(self.handle, int(self.stream))
        numbers, start = list(range(1, len(addresses) + 1)), -(-workspace // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT
        pack = Descriptor("VARIANT_PACK", unique_ids=numbers, data_pointers=list(addresses), workspace=start)
        library().cudnnBackendExecute(self.handle, plan.pointer, pack.pointer)
