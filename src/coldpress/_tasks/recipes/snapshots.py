"""Snapshots in Caffe's own formats, so that either program can go on from the other's."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._base.files import write_atomically
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.extras import required
from ..._ops.creation import tensor
from ..._readers.caffe import HDF5_MARK
from ..._readers.caffe.blobs import SCHEMA, array_of, hdf5_array, packed, read_weights
from ..._readers.files import Source
from ..._readers.graph import Array
from ..._readers.loading import blaming
from .nets import Blob, Net


class State(NamedTuple):
    step: int
    weights: Path
    history: list[Array]


def _in_order(blobs: list[Blob]) -> list[Tensor]:
    return [part for parts in zip(*(blob.history for blob in blobs)) for part in parts]


def _values(x: Tensor) -> Array:
    return np.array(x.detach().clone().numpy())


def _as_hdf5(entries: dict[str, Any]) -> bytes:
    memory = io.BytesIO()
    with required("h5py").File(memory, "w") as file:
        for name, value in entries.items():
            file[name] = value
    return memory.getvalue()


def save(prefix: Path, net: Net, blobs: list[Blob], step: int, steps_passed: int, as_hdf5: bool) -> Path:
    """Returns the path of the weights. They are written first, so that no state names a file that is missing."""
    weights, state = (Path(f"{prefix}_iter_{step}.{kind}{'.h5' * as_hdf5}") for kind in ("caffemodel", "solverstate"))
    layers = [(each.node, [_values(net.store.blobs[name].value) for name in each.weights]) for each in net.layers]
    history = [_values(part) for part in _in_order(blobs)]
    if as_hdf5:
        entries = {f"data/{node.name}/{at}": array for node, arrays in layers for at, array in enumerate(arrays)}
        write_atomically(weights, _as_hdf5(entries))
        entries = {f"history/{at}": array for at, array in enumerate(history)}
        entries |= {"iter": np.array([step], np.int32), "current_step": np.array([steps_passed], np.int32)}
        write_atomically(state, _as_hdf5(entries | {"learned_net": np.array(bytes(weights) + b"\0")}))
        return weights
    saved = [
        {
            "name": node.name,
            "type": node.operator,
            "bottom": node.inputs,
            "top": node.outputs,
            "blobs": map(packed, arrays),
        }
        for node, arrays in layers
    ]
    write_atomically(weights, SCHEMA.new("SavedNetwork", name=net.name, layer=saved).SerializeToString())
    about = {"iter": step, "learned_net": str(weights), "current_step": steps_passed, "history": map(packed, history)}
    write_atomically(state, SCHEMA.new("SavedState", **about).SerializeToString())
    return weights


def stored_weights(path: Path) -> dict[str, list[Array]]:
    with blaming(path):
        found = read_weights(Source(path))
        if not found:
            raise InputError("it holds no Caffe weights")
        return found


def read_state(path: Path) -> State:
    source = Source(path)
    with blaming(path):
        if source.head.startswith(HDF5_MARK):
            with required("h5py").File(io.BytesIO(source.data)) as file:
                step, name = (hdf5_array(file, key, len(source.data)).item() for key in ("iter", "learned_net"))
                history = [hdf5_array(file["history"], str(at), len(source.data)) for at in range(len(file["history"]))]
            name = name.decode()
        else:
            state = SCHEMA.binary("State", source.data) if [f.wire for f in source.fields[:1]] == [0] else None
            if state is None or not state.learned_net:
                raise InputError("it is not a .solverstate file; weights alone go in --weights")
            step, name, history = state.iter, state.learned_net, [array_of("history", each) for each in state.history]
        if step < 0:
            raise InputError(f"its iteration is {step}")
        beside = path.parent / Path(name.replace("\\", "/")).name
        return State(step, beside if beside.is_file() else Path(name), history)


@no_grad()
def restore_history(path: Path, state: State, blobs: list[Blob]) -> None:
    parts = _in_order(blobs)
    if [part.numel() for part in parts] != [array.size for array in state.history]:
        raise InputError(f"{path} is truncated, or was saved for another network or another type of solver")
    for part, array in zip(parts, state.history):
        part.copy_(tensor(array).reshape(part.shape))
