"""Caffe's binary files: weights, mean pictures and the records of a data set."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from ..._formats.extras import required
from ..arrays import checked_shape, from_bytes, from_numbers
from ..files import Source
from ..graph import Array
from ..limits import within
from ..protobuf import Schema
from . import HDF5_MARK, is_mean

# A layer's settings are left to the prototxt, since the forks give the same numbers to different ones.
SCHEMA = Schema("""
    Shape: 1 dim int64*
    Blob: 7 shape Shape, 5 data float*, 8 double_data double*, 1 num int32, 2 channels int32, 3 height int32,
        4 width int32, 10 raw_type int32, 12 raw_data bytes
    PackedBlob: 7 shape Shape, 5 data bytes
    Layer: 1 name bytes, 7 blobs Blob*
    OldestLayer: 1 name bytes, 50 blobs Blob*
    OldLayer: 4 name bytes, 6 blobs Blob*, 1 layer OldestLayer
    Network: 100 layer Layer*, 2 layers OldLayer*
    SavedLayer: 1 name string, 2 type string, 3 bottom string*, 4 top string*, 7 blobs PackedBlob*
    SavedNetwork: 1 name string, 100 layer SavedLayer*
    State: 1 iter int32, 2 learned_net string, 3 history Blob*, 4 current_step int32
    SavedState: 1 iter int32, 2 learned_net string, 3 history PackedBlob*, 4 current_step int32
    Datum: 1 channels int32, 2 height int32, 3 width int32, 4 data bytes, 5 label int32, 6 float_data float*,
        7 encoded bool
""")
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


def array_of(name: str, blob: Any) -> Array:
    is_old = any(blob.HasField(field) for field in ("num", "channels", "height", "width"))
    shape = (blob.num, blob.channels, blob.height, blob.width) if is_old else blob.shape.dim
    if blob.raw_data and blob.raw_type in _RAW_TYPES:  # NVIDIA's fork, and OpenCV's files of half the size
        return from_bytes(name, blob.raw_data, _RAW_TYPES[blob.raw_type], shape).astype(np.float32)
    return from_numbers(name, blob.double_data or blob.data, np.float32, shape)


def packed(array: Array) -> dict[str, Any]:
    """The fields of a PackedBlob, which Caffe reads as a Blob."""
    return {"shape": {"dim": array.shape}, "data": array.astype("<f4").tobytes()}


def hdf5_array(group: Any, name: str, file_size: int) -> Array:
    """A data set that is stored in the file itself. Deflate packs at most about a thousand bytes into one."""
    h5py = required("h5py")
    stored = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(stored, h5py.Dataset) or stored.external or stored.is_virtual:
        raise InputError(f"it holds no array named {name!r}")
    checked_shape(name, stored.shape)
    within(
        stored.size * stored.dtype.itemsize, file_size * (1032 if stored.compression else 1), f"the size of {name!r}"
    )
    return np.asarray(stored[()])


def _hdf5_weights(source: Source) -> dict[str, list[Array]]:
    h5py, found = required("h5py"), {}

    def note(name: str, group: Any) -> None:
        if isinstance(group, h5py.Group) and (numbers := sorted(filter(str.isdecimal, group), key=int)):
            found[name] = [hdf5_array(group, number, len(source.data)).astype(np.float32) for number in numbers]

    with h5py.File(io.BytesIO(source.data)) as file:
        if not isinstance(file.get("data", getlink=True), h5py.HardLink):
            raise InputError(f"{source} is an HDF5 file, but not one of Caffe's weights")
        file["data"].visititems(note)
    return found


def read_weights(source: Source) -> dict[str, list[Array]]:
    """Each layer's blobs."""
    if source.head.startswith(HDF5_MARK):
        return _hdf5_weights(source)
    if is_mean(source):
        raise InputError(f"{source} is a mean picture, not weights; `load_model` takes it as `mean=`")
    try:
        network = SCHEMA.binary("Network", source.data)
    except InputError as error:
        raise InputError(f"{source} cannot be read: {error}") from None
    layers = [*network.layer, *(old.layer if old.HasField("layer") else old for old in network.layers)]
    names = [layer.name.decode(errors="replace") for layer in layers]
    return {name: [array_of(name, blob) for blob in layer.blobs] for name, layer in zip(names, layers) if layer.blobs}


def read_mean(source: Source) -> Array:
    """A `.binaryproto` or a `.npy` file, as (channels, height, width)."""
    try:
        if source.head.startswith(b"\x93NUMPY"):
            mean = np.array(np.load(source.path, mmap_mode="r"), np.float32)
        else:
            mean = array_of("the mean", SCHEMA.binary("Blob", source.data))
        return mean.reshape(mean.shape[-3:] if mean.ndim > 2 else (-1, *(mean.shape if mean.ndim == 2 else (1, 1))))
    except ValueError as error:
        raise InputError(f"{source} is not a whole mean picture: {error}") from None
