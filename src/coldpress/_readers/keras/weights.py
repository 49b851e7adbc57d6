"""Which weights each layer has, and finding them in an HDF5 file of either arrangement.

An .h5 file has a group for each outermost layer, which lists its weights: those that are trained, and then the rest.
A .weights.h5 file, as in a .keras archive, has a group for each layer at any depth, named after its class and its turn.
"""

from __future__ import annotations

import collections
import io
import itertools
import math
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._base.sizes import round_up
from ..._formats.errors import InputError
from ..._formats.extras import required
from ..._formats.streams import most_when_expanded
from ..graph import Array
from ..limits import MAX_NESTING, within
from . import is_cut
from .description import CELLS, Layer

STATISTICS = ("moving_mean", "moving_variance", "mean", "variance", "count")
_PROJECTIONS = ("query", "key", "gate", "value", "output")


def slots(layer: Layer) -> list[str]:
    """The names of a layer's own weights, in the order that files hold them. One that it is without is ""."""
    kind, setting = layer.kind, layer.config.get
    bias = "bias" if setting("use_bias", True) else ""
    affine = ["gamma" if setting("scale", True) else "", "beta" if setting("center", True) else ""]
    if kind.removesuffix("Cell") in CELLS:
        return ["kernel", "recurrent_kernel", bias]
    if re.fullmatch(r"Dense|(Depthwise)?Conv\dD(Transpose)?|LocallyConnected\dD", kind):
        return ["kernel", bias]
    if re.fullmatch(r"SeparableConv\dD", kind):
        return ["depthwise_kernel", "pointwise_kernel", bias]
    if kind in ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention"):
        present = [part if part != "gate" or setting("use_gate") else "" for part in _PROJECTIONS]
        return [part and name and f"{part}/{name}" for part in present for name in ("kernel", bias)]
    return {
        "EinsumDense": ["kernel", "bias" if setting("bias_axes") else ""],
        "Embedding": ["embeddings"],
        "PReLU": ["alpha"],
        "BatchNormalization": [*affine, *STATISTICS[:2]],
        "LayerNormalization": ["gamma", ""] if setting("rms_scaling") else affine,
        "GroupNormalization": affine,
        "RMSNormalization": ["scale"],
        "LayerScale": ["gamma"],
        "Normalization": list(STATISTICS[2:]) if setting("mean") is None else [],
        "Attention": ["scale" * bool(setting("use_scale")), "score_weight" * (setting("score_mode") == "concat")],
        "AdditiveAttention": ["scale" if setting("use_scale", True) else ""],
    }.get(kind, [])


def _misfit(layer: Layer, name: str, array: Array) -> str | None:
    config, kind = layer.config, layer.kind.removesuffix("Cell")
    width = config.get("units") or config.get("filters") or config.get("output_dim")
    gates = 4 if "LSTM" in kind else 3 if "GRU" in kind else 1
    if name not in ("kernel", "pointwise_kernel", "embeddings") or not width or not array.ndim:
        return None
    window = config.get("kernel_size") if name == "kernel" and "Conv" in kind else None
    if array.shape[-2 if kind.endswith("Transpose") else -1] == width * gates and window in (None, [*array.shape[:-2]]):
        return None
    return f"{layer.name}/{name} has the shape {array.shape}, which does not suit {width} outputs" + (
        f" and a window of {window}" if window else ""
    )


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _snake(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", name)).lower()


def _natural(name: str) -> tuple[int, int, str]:
    return next((place for place, part in enumerate(_PROJECTIONS) if part in name), -1), len(name), name


def _check_heaps(data: bytes) -> None:
    """HDF5 keeps strings in heaps, and the library never ends its walk of one that has an entry with no length."""
    end = 0
    while (start := data.find(b"GCOL\1\0\0\0", end)) >= 0:
        place, end = start + 16, start + max(int.from_bytes(data[start + 8 : start + 16], "little"), 16)
        while place + 16 <= min(end, len(data)):
            number, size = struct.unpack_from("<H6xQ", data, place)
            step = 16 + round_up(size, 8) if number else size  # entry 0 is the free space, and counts its own header
            if not 16 <= step <= end - place:
                raise InputError("the HDF5 file is damaged: one of its strings has an impossible length")
            place += step


class Store:
    """An open file. After `fill`, `problems` says where its weights do not fit."""

    def __init__(self, data: bytes) -> None:
        if is_cut(data):
            raise InputError(f"the HDF5 file is truncated: it ends after {len(data):,} bytes")
        _check_heaps(data)
        self._h5py = required("h5py")
        self.file = self._h5py.File(io.BytesIO(data), "r")
        self.problems: list[str] = []
        self._allowance = most_when_expanded(len(data))
        self._visits = len(data) // 16  # links may form cycles

    def text(self, name: str) -> str:
        return _text(self.file.attrs.get(name, ""))

    def _child(self, group: Any, path: str) -> Any:
        """Never through a link, which could lead into another file."""
        for name in filter(None, path.split("/")):
            self._visits -= 1
            if self._visits < 0:
                raise InputError("its groups contain one another, or are listed many times over")
            link = group.get(name, getlink=True) if isinstance(group, self._h5py.Group) else None
            if link is not None and not isinstance(link, self._h5py.HardLink):
                raise InputError(f"{path!r} is a link to another place, which is not followed")
            group = None if link is None else group[name]
        return group

    def _array(self, dataset: Any) -> Array:
        if dataset.external or dataset.is_virtual:
            raise InputError(f"{dataset.name!r} is kept in another file, which is not followed")
        self._allowance -= max(math.prod(dataset.shape), math.prod(dataset.chunks or ())) * dataset.dtype.itemsize
        if self._allowance < 0:
            raise InputError(
                f"{dataset.name!r} is declared with the shape {dataset.shape}, more than the file can hold"
            )
        if dataset.dtype.kind not in "fiu":
            raise InputError(f"{dataset.name!r} has the type {dataset.dtype}, which is not supported")
        return np.asarray(dataset[()], np.float64 if dataset.dtype == np.float64 else np.float32)

    def _give(self, wanted: list[tuple[Layer, str]], datasets: list[Any], owner: Layer) -> None:
        if len(datasets) != len(wanted) or None in datasets:
            self.problems.append(f"{owner.name} has {len(wanted)} weights, but {len(datasets)} are stored for it")
            return
        for (layer, name), dataset in zip(wanted, datasets):
            layer.arrays[name] = self._array(dataset)
            self.problems += filter(None, [_misfit(layer, name, layer.arrays[name])])

    def fill(self, model: Layer) -> None:
        root = self._child(self.file, "model_weights") or self.file
        if any(name.startswith("layer_names") for name in root.attrs):
            self._fill_from_lists(model, root)
            for layer in model.walk() if _text(root.attrs.get("backend")) == "theano" else ():
                _turn_kernels(layer)
        else:
            self._fill_from_tree(model, root, {})

    def _listed(self, group: Any, name: str) -> list[str]:
        """A long list is stored in numbered pieces."""
        numbered = itertools.takewhile(group.attrs.__contains__, (f"{name}{number}" for number in itertools.count()))
        return [_text(item) for key in ([name] if name in group.attrs else numbered) for item in group.attrs[key]]

    def _fill_from_lists(self, model: Layer, root: Any) -> None:
        stored = {}
        for name in self._listed(root, "layer_names"):
            group = self._child(root, name)
            paths = [
                path for path in self._listed(group, "weight_names") if not re.search("StateVar|seed_generator", path)
            ]
            stored[name] = [self._child(group, path) for path in paths]
        wanted = {layer: sorted(_wanted(layer), key=_is_untrained) for layer in model.parts}
        wanted = {layer: pairs for layer, pairs in wanted.items() if pairs or stored.get(layer.name)}
        stored = {name: datasets for name, datasets in stored.items() if datasets}
        if len(stored) != len(wanted):
            self.problems.append(f"the model has {len(wanted)} layers with weights, but {len(stored)} are stored")
        by_name = {layer.name for layer in wanted} <= stored.keys()  # or else in order, as Keras does
        for (layer, pairs), datasets in zip(wanted.items(), stored.values()):
            self._give(pairs, stored[layer.name] if by_name else datasets, layer)

    def _datasets(self, item: Any, depth: int = 0) -> Iterator[Any]:
        within(depth, MAX_NESTING, "the nesting of its groups")
        if isinstance(item, self._h5py.Group):
            for name in sorted(item, key=_natural):
                yield from () if "seed_generator" in name else self._datasets(self._child(item, name), depth + 1)
        elif item is not None:
            yield item

    def _fill_from_tree(self, layer: Layer, group: Any, seen: dict[Any, Layer]) -> None:
        """A layer that two models share is stored only where it is first met."""
        first = seen.setdefault((layer.name, layer.class_name, layer.shared_id), layer)
        if group is None and first is not layer:
            for part, same in zip(layer.walk(), first.walk()):
                part.arrays = same.arrays
        elif not layer.parts:
            self._give(_wanted(layer), list(self._datasets(group)), layer)
        else:
            turns: collections.Counter[str] = collections.Counter()
            for part in layer.parts:
                if "trainable" in part.config or part.parts or slots(part):  # not an operation
                    self._fill_from_tree(part, self._group_of(part, group, turns[part.kind]), seen)
                    turns[part.kind] += 1
            known = {f"{_snake(kind)}_{turn}".removesuffix("_0") for kind in turns for turn in range(turns[kind])}
            for name in set(self._child(group, "layers") or ()) - known:
                if list(self._datasets(self._child(group, f"layers/{name}"))):
                    self.problems.append(f"the model has no layer for the weights of {name}")

    def _group_of(self, part: Layer, group: Any, turn: int) -> Any:
        if part.attribute not in ("layers", "cells"):
            return self._child(group, part.attribute)
        name = _snake(part.kind)
        early = self._child(group, "_layer_checkpoint_dependencies")  # Keras 2.12 and 2.13, which skip numbers
        if early is not None:
            alike = sorted((key for key in early if re.fullmatch(rf"{name}(_\d+)?", key)), key=_natural)
            return self._child(early, alike[turn]) if turn < len(alike) else None
        path = f"{part.attribute}/{name}_{turn}" if turn else f"{part.attribute}/{name}"
        inner = self._child(group, path)
        return self._child(group, path.replace("/", "\\")) if inner is None else inner  # as saved on Windows


def _turn_kernels(layer: Layer) -> None:
    """Theano convolved, where the others correlate."""
    for name, array in layer.arrays.items() if "Conv" in layer.kind else ():
        layer.arrays[name] = np.flip(array, tuple(range(array.ndim - 2)))


def _wanted(layer: Layer) -> list[tuple[Layer, str]]:
    return [(part, name) for part in layer.walk() for name in slots(part) if name]


def _is_untrained(pair: tuple[Layer, str]) -> bool:
    return pair[1] in STATISTICS or not pair[0].config.get("trainable", True)
