"""The containers of a checkpoint.

The zip format has one folder, with the pickle `data.pkl`, a file `data/KEY` for each storage, and `byteorder`. The
legacy format is five pickles (a magic number, a version, facts about the machine, the object, the storages' keys), and
then each storage: its number of elements, in eight bytes, and the elements, all little-endian.
"""

from __future__ import annotations

import copy
import io
import sys
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from .._base.device import CPU, Device, available
from .._base.dtypes import DType, bool_
from .._base.layout import packed
from .._core.tensor import Tensor, make_tensor, uninitialised
from .._core.transfers import copy_bytes
from .._formats.plain_values import expect
from .._formats.safetensors import is_safetensors, read_safetensors
from .._formats.streams import bytes_left, bytes_of, most_when_expanded, read_into
from .._formats.unpickler import LoadError, Unpickler
from .._runtime.gpu import devices
from .._runtime.memory import OutOfMemoryError
from ._objects import CheckpointUnpickler

LEGACY_MAGIC, LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_FREE_PICKLE_BYTES = 256 << 10  # PyTorch does not compress, but people zip checkpoints again
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file that it points to; run `git lfs pull`",
    b"<": "a web page, not a checkpoint; the download probably needed a login or another link",
    b"{": "JSON, not a checkpoint",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": "an HDF5 file, not a PyTorch checkpoint",
    b"\x93NUMPY": "a NumPy array; read it with numpy.load",
    b"GGUF": "a GGUF file, not a PyTorch checkpoint",
}


class _Refused(Exception):
    """Carries an error that is the caller's, not the file's, through the handler of damage."""


class _Storages:
    """Allocates each storage once. Together they may not exceed `allowance` bytes."""

    def __init__(self, map_location: Any, allowance: int, fill: Callable[[str, Tensor], None] | None = None) -> None:
        self.map_location, self.allowance, self.fill = map_location, allowance, fill
        self.by_key: dict[str, Tensor] = {}

    def __call__(self, dtype: DType, key: str, location: str, count: int) -> Tensor:
        layout = packed(dtype, (count,))
        if key not in self.by_key:
            self.allowance -= layout.span_bytes
            if self.allowance < 0:
                raise ValueError(f"a storage of {layout.span_bytes:,} bytes is more than the file can hold")
            flat = self.by_key[key] = uninitialised(layout.on(_destination(self.map_location, location)))
            if self.fill:
                self.fill(key, flat)
        storage = self.by_key[key]._storage
        if storage.size != layout.span_bytes:
            raise ValueError(f"storage {key[:40]!r} is given two sizes")
        return make_tensor(storage, layout.on(self.by_key[key].device))


def _destination(map_location: Any, location: str) -> Device:
    """Unless told otherwise, a storage goes back to its GPU if that is here, and to the CPU if not."""
    try:
        if callable(map_location):  # it is given an empty stand-in, since the data may come later in the file
            found = map_location(uninitialised(packed(bool_, (0,))), location)
            map_location = None if found is None else found.device
        elif isinstance(map_location, Mapping):
            map_location = map_location.get(location)
        if map_location is not None:
            return available(map_location)
    except Exception as error:
        raise _Refused from error
    kind, _, index = location.partition(":")
    is_here = kind == "cuda" and index.isdecimal() and int(index) < devices.count(kind)
    return available(location) if is_here else CPU


def _read_elements(file: Any, flat: Tensor, byte_order: str) -> None:
    if not flat.is_cpu:
        _read_elements(file, staged := uninitialised(flat._layout.on(CPU)), byte_order)
        copy_bytes((flat.device, flat._storage.address), (CPU, staged._storage.address), flat.nbytes)
        return
    memory = bytes_of(flat._storage)
    read_into(file, memory)
    if flat.dtype is bool_:  # kernels count on true being 1
        values = np.frombuffer(memory, np.uint8)
        np.minimum(values, 1, out=values)
    elif byte_order != sys.byteorder:
        np.frombuffer(memory, f"u{flat.itemsize // (2 if flat.is_complex() else 1)}").byteswap(inplace=True)


def _record(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    info = copy.copy(archive.getinfo(name))
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed by a method other than deflate")
    if not info.CRC:  # PyTorch can be told to leave checksums out
        del info.CRC
    return archive.open(info)


def _small_record(archive: zipfile.ZipFile, name: str, file_size: int) -> bytes:
    info = archive.getinfo(name)
    if info.file_size > most_when_expanded(min(info.compress_size, file_size), _FREE_PICKLE_BYTES):
        raise ValueError(f"{name} would expand to {info.file_size:,} bytes")
    with _record(archive, name) as record:
        return record.read(info.file_size)


def _read_zip(file: IO[bytes], map_location: Any, weights_only: bool | None, encoding: str) -> Any:
    size = bytes_left(file)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise EOFError("the zip directory, which comes last, is missing or damaged") from None
    with archive:
        names = archive.namelist()
        pickles = [name for name in names if f"/{name}".endswith("/data.pkl")]
        if not pickles:
            raise LoadError(f"it is a zip file, but not a checkpoint: it has no data.pkl, only {names[:5]}")
        folder = min(pickles, key=len).removesuffix("data.pkl")
        if f"{folder}constants.pkl" in names:
            raise LoadError("it is a TorchScript archive, which holds code. In PyTorch, save the model's state_dict()")
        byte_order = "little"
        if f"{folder}byteorder" in names:
            byte_order = _small_record(archive, f"{folder}byteorder", size).decode().strip()
        if byte_order not in ("little", "big"):
            raise ValueError("its byte order is neither little nor big")

        def fill(key: str, flat: Tensor) -> None:
            name = f"{folder}data/{key}"
            if (held := archive.getinfo(name).file_size) != flat.nbytes:
                raise ValueError(f"{name} holds {held:,} bytes, but should hold {flat.nbytes:,}")
            with _record(archive, name) as record:
                _read_elements(record, flat, byte_order)

        compressed = any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist())
        storages = _Storages(map_location, most_when_expanded(size) if compressed else size, fill)
        unpickler = CheckpointUnpickler(storages, weights_only, encoding)
        result = unpickler.load(io.BytesIO(_small_record(archive, f"{folder}data.pkl", size)))
    unpickler.finish()
    return result


def _read_legacy(file: IO[bytes], map_location: Any, weights_only: bool | None, encoding: str) -> Any:
    storages = _Storages(map_location, bytes_left(file))
    unpickler, plain = CheckpointUnpickler(storages, weights_only, encoding), Unpickler()
    magic = unpickler.load(file)
    if type(magic) is not int or magic != LEGACY_MAGIC:
        raise LoadError("it is a plain pickle, not a checkpoint that `save` wrote")
    if (version := expect(plain.load(file), int)) != LEGACY_VERSION:
        raise LoadError(f"its format has version {version}, and only {LEGACY_VERSION} is known")
    plain.load(file)
    result = unpickler.load(file)
    for key in expect(plain.load(file), list):
        flat = storages.by_key.pop(expect(key, str))
        if (count := int.from_bytes(file.read(8), "little")) != len(flat):
            raise ValueError(f"storage {key[:40]!r} has {count:,} elements, but should have {len(flat):,}")
        _read_elements(file, flat, "little")
    if storages.by_key:
        raise ValueError(f"it has no data for {len(storages.by_key)} of its storages")
    unpickler.finish()
    return result


def _what_it_is(start: bytes) -> str:
    if start[257:262] == b"ustar":
        return "a tar archive. Unpack it; or, if PyTorch 0.1 wrote it, save it again with a later PyTorch"
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    known = (what for magic, what in _OTHER_FILES.items() if text.startswith(magic))
    return next(known, f"not a checkpoint: it starts with {start[:16]!r}")


def read(file: IO[bytes], name: str, map_location: Any, weights_only: bool | None, encoding: str) -> Any:
    if isinstance(map_location, (str, Device)):
        available(map_location)
    elif not (map_location is None or isinstance(map_location, Mapping) or callable(map_location)):
        raise TypeError(f"load: map_location must be a device, a dict or a function, not {map_location!r}")
    position, start = file.tell(), file.read(512)
    file.seek(position)
    if not start:
        raise EOFError(
            f"cannot load {name}: " + ("it has been read to its end; seek(0)" if position else "it is empty")
        )
    try:
        if is_safetensors(start):
            return {name: x.to(_destination(map_location, "cpu")) for name, x in read_safetensors(file).items()}
        if start.startswith(b"PK"):
            return _read_zip(file, map_location, weights_only, encoding)
        if start.startswith((b"\x80", f"L{LEGACY_MAGIC}".encode())):
            return _read_legacy(file, map_location, weights_only, encoding)
        raise LoadError(f"it is {_what_it_is(start)}")
    except _Refused as carrier:
        raise carrier.__cause__ or carrier from None
    except OutOfMemoryError:
        raise
    except LoadError as error:
        raise LoadError(f"cannot load {name}: {error}") from None
    except EOFError as error:
        raise LoadError(f"cannot load {name}: it is truncated ({error}). Download or copy it again") from None
    except Exception as error:
        raise LoadError(f"cannot load {name}: it is damaged ({type(error).__name__}: {error!s:.300})") from error
