"""Writing PyTorch's two formats, which `_reading` describes."""

from __future__ import annotations

import collections
import io
import itertools
import pickle
import struct
import sys
import types
import zipfile
from typing import IO, Any

from .. import nn
from .._base.device import CPU, Device
from .._base.dtypes import DType, uint8
from .._base.sizes import Size
from .._core.storage import Storage
from .._core.tensor import Tensor, alias
from .._core.transfers import stretch_on
from .._formats.streams import bytes_of, chunks
from .._ops.conversion import _user_attributes
from ._objects import STORAGE_CLASSES
from ._reading import LEGACY_MAGIC, LEGACY_VERSION
from ._trust import public_home

_ZIP_VERSION = b"3\n"
_ALIGNMENT = 64  # of each record, so that PyTorch can map the file


class _Name:
    """A global that is written without being imported."""

    def __init__(self, module: str, name: str) -> None:
        self.opcode = pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def __call__(self) -> None:
        """Only what is callable can be the function of a reduction."""


class _Pickler(pickle._Pickler):
    """The one written in Python, since the one in C insists on importing every name that it writes."""

    write: Any
    memoize: Any

    def __init__(self, file: IO[bytes], protocol: int, legacy: bool) -> None:
        super().__init__(file, protocol)
        self.legacy = legacy
        self.storages: dict[Storage, tuple[str, DType, Device]] = {}  # the key, and the type of its elements
        self.names: dict[tuple[str, str], _Name] = {}

    def name(self, module: str, name: str) -> _Name:
        return self.names.setdefault((module, name), _Name(module, name))

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if type(obj) is DType:
            obj = self.name("torch", obj._name)
        elif type(obj) is pickle.PickleBuffer:  # Python before 3.13 confuses an empty one with b""
            obj = bytearray(obj.raw())
        elif obj is Tensor:
            obj = self.name("torch", "Tensor")
        elif isinstance(obj, (type, types.FunctionType)) and (home := public_home(obj)):
            obj = self.name(home, obj.__name__)
        if type(obj) is _Name and id(obj) not in self.memo:  # type: ignore[attr-defined]
            self.write(obj.opcode)
            self.memoize(obj)
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not Storage:
            return None
        key, dtype, device = self.storages[obj]
        place = str(device) if device.type == "cuda" else "cpu"  # PyTorch knows no other device of ours
        identity = ("storage", self.name("torch", STORAGE_CLASSES[dtype._name]), key, place, obj.size // dtype.itemsize)
        return (*identity, None) if self.legacy else identity

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor) and type(obj).__reduce_ex__ is Tensor.__reduce_ex__:
            return self._reduced(obj)
        if type(obj) is Size:
            return self.name("torch", "Size"), (tuple(obj),)
        if type(obj) is Device:
            return self.name("torch", "device"), (obj.type,) if obj.index is None else (obj.type, obj.index)
        if type(obj) is bytes and not obj and self.proto < 3:  # type: ignore[attr-defined]
            return self.name("_codecs", "encode"), ("", "latin1")  # PyTorch refuses pickle's own way
        return NotImplemented

    def save_reduce(self, function: Any, arguments: Any, *rest: Any, obj: Any = None, **options: Any) -> None:
        if function is nn.Module._compiled_twin:  # a compiled module is saved as the plain one
            function, arguments, *more = arguments[0].__reduce_ex__(2)
            rest, plain, obj = tuple(more), obj, None
            super().save_reduce(function, arguments, *rest)  # type: ignore[misc]
            self.memoize(plain)
        else:
            super().save_reduce(function, arguments, *rest, obj=obj, **options)  # type: ignore[misc]

    def _reduced(self, tensor: Tensor) -> tuple[Any, ...]:
        attributes, storage, dtype = _user_attributes(tensor), tensor._storage, tensor.dtype
        hooks: Any = collections.OrderedDict()
        if isinstance(tensor, nn.Parameter):
            parts = (alias(tensor), tensor.requires_grad, hooks)
            if attributes:
                return self.name("torch._utils", "_rebuild_parameter_with_state"), (*parts, attributes)
            return self.name("torch._utils", "_rebuild_parameter"), parts
        typed = dtype._name in STORAGE_CLASSES and storage.size % dtype.itemsize == 0
        _, stored, _ = self.storages.setdefault(
            storage, (str(len(self.storages)), dtype if typed else uint8, tensor.device)
        )
        offset = tensor.storage_offset() if tensor.numel() else 0
        arguments: tuple[Any, ...] = (
            storage,
            offset,
            tuple(tensor.shape),
            tensor.stride(),
            tensor.requires_grad,
            hooks,
        )
        if stored is dtype:
            rebuild = self.name("torch._utils", "_rebuild_tensor_v2")
        else:
            rebuild, arguments = self.name("torch._utils", "_rebuild_tensor_v3"), (*arguments, dtype)
        if (type(tensor) is Tensor or tensor._shard is not None) and not attributes:
            return rebuild, arguments
        return self.name("torch._tensor", "_rebuild_from_type_v2"), (rebuild, type(tensor), arguments, attributes)


def _pickled(obj: Any, protocol: int, legacy: bool) -> tuple[memoryview, dict[Storage, tuple[str, DType, Device]]]:
    if 0 <= protocol < 2:
        raise NotImplementedError(f"save: pickle_protocol must be at least 2, not {protocol}")
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, protocol, legacy)
    pickler.dump(obj)
    return buffer.getbuffer(), pickler.storages


def _contents(storage: Storage, device: Device) -> memoryview:
    return bytes_of(storage if device is CPU else stretch_on(CPU, storage, device, 0, storage.size))


def _write(file: IO[bytes], data: memoryview) -> None:
    for chunk in chunks(data):
        file.write(chunk)


def write_zip(obj: Any, file: IO[bytes], protocol: int) -> None:
    pickled, storages = _pickled(obj, protocol, legacy=False)
    records = itertools.chain(
        {"data.pkl": pickled, "byteorder": memoryview(sys.byteorder.encode())}.items(),
        ((f"data/{key}", _contents(storage, device)) for storage, (key, _, device) in storages.items()),
        [("version", memoryview(_ZIP_VERSION))],
    )
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in records:
            info, large = zipfile.ZipInfo(f"archive/{name}"), len(data) >= 1 << 30
            info.CRC, info.file_size, info.external_attr = 0, len(data), 0o644 << 16
            padding = -(archive.start_dir + len(info.FileHeader(large)) + 4) % _ALIGNMENT
            info.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=large) as record:
                _write(record, data)


def write_legacy(obj: Any, file: IO[bytes], protocol: int) -> None:
    pickled, storages = _pickled(obj, protocol, legacy=True)
    sizes = {"short": 2, "int": 4, "long": 4}
    machine = {"protocol_version": LEGACY_VERSION, "little_endian": True, "type_sizes": sizes}
    file.write(b"".join(pickle.dumps(part, protocol) for part in (LEGACY_MAGIC, LEGACY_VERSION, machine)))
    _write(file, pickled)
    pickle.dump([key for key, *_ in storages.values()], file, protocol)
    for storage, (_, dtype, device) in storages.items():
        file.write(struct.pack("<q", storage.size // dtype.itemsize))
        _write(file, _contents(storage, device))
