"""Shapes, slices and indexing. Those that take a `Value` also do arithmetic on sizes, on the host."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ...._ops.creation import arange, zeros_like
from ....nn import functional as F
from ... import windows
from ...plain import from_start
from ...table import Ints, Value, as_tensor, only
from ...windows import as_given, channels_first
from .values import add, cast, join, on_host, operand, sizes

_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "replicate",
    "edge": "replicate",
    "circular": "circular",
}


@add("reshape")
def _reshape(x: Value, shape: Value) -> Value:
    """0 copies a size."""
    wanted = [x.shape[dim] if size == 0 and dim < x.ndim else size for dim, size in enumerate(sizes(shape))]
    return x.reshape(wanted if 0 in wanted or 0 not in x.shape else [max(size, 0) for size in sizes(shape)])


@add("squeeze")
def _squeeze(x: Value, axes: Value = None) -> Value:
    dims = {dim % max(x.ndim, 1) for dim in sizes(axes)}
    kept = [dim for dim, size in enumerate(x.shape) if size != 1 or (dims and dim not in dims)]
    dropped = tuple(dim for dim in range(x.ndim) if dim not in kept)
    return x.squeeze(dropped) if dropped else x


@add("unsqueeze")
def _unsqueeze(x: Value, axes: Value) -> Value:
    return functools.reduce(Tensor.unsqueeze if isinstance(x, Tensor) else np.expand_dims, sizes(axes), x)


@add("concat")
def _concat(parts: Value, axis: Value) -> Value:
    return join(parts, sizes(axis)[0])


@add("split", "split_with_num")
def _split(x: Value, *given: Value, num: int = 0) -> list[Value]:
    """It takes the sections unless there is a number of them, and then the axis."""
    dim = sizes(given[-1])[0]
    lengths = [x.shape[dim] // num] * min(num, x.shape[dim] or num) if num else sizes(given[0])
    lengths = [x.shape[dim] - sum(lengths) - 1 if length < 0 else length for length in lengths]
    return list(
        x.split(lengths, dim) if isinstance(x, Tensor) else np.split(x, np.cumsum(lengths[:-1], dtype=int), dim)
    )


@add("unbind", "unstack")
def _unbind(x: Value, *, axis: int = 0, num: int = 0) -> list[Value]:
    return list(x.unbind(axis) if isinstance(x, Tensor) else np.moveaxis(x, axis, 0))


def _slices(x: Value, axes: Ints, starts: Value, ends: Value, steps: Value) -> list[slice]:
    found = [slice(None)] * x.ndim
    for dim, start, end, step in zip(axes, sizes(starts), sizes(ends), sizes(steps) or [1] * len(axes), strict=True):
        found[dim] = slice(start, None if step < 0 and end == -1 else end, step)
    return found


@add("slice", "strided_slice")
def _slice(x: Value, starts: Value, ends: Value, steps: Value = None, *, axes: Ints, decrease_axis: Any = ()) -> Value:
    if isinstance(x, list):
        return x[sizes(starts)[0]] if decrease_axis else x[sizes(starts)[0] : sizes(ends)[0]]
    cuts = _slices(x, axes, starts, ends, steps)
    for dim, cut in enumerate(cuts):
        if dim in decrease_axis and cut.start == -1:
            cuts[dim] = slice(-1, None)
        elif isinstance(x, Tensor) and (cut.step or 1) < 0:
            x, cuts[dim] = x.index_select(dim, arange(*cut.indices(x.shape[dim]))), slice(None)
    return x[tuple(cuts)].squeeze(tuple(decrease_axis)) if decrease_axis else x[tuple(cuts)]


@add("set_value_with_tensor", "set_slice")
def _set_slice(
    x: Tensor, new: Tensor | None, starts: Value, ends: Value, steps: Value, *, axes: Ints, decrease_axes: Any = (),
    none_axes: Any = (), shape: Any = (), values: Any = (),
) -> Tensor:  # fmt: skip
    cuts = _slices(x, axes, starts, ends, steps)
    cuts = [slice(-1, None) if dim in decrease_axes and cut.start == -1 else cut for dim, cut in enumerate(cuts)]
    result = x.clone()
    target = result[tuple(cuts)]
    target = target.squeeze(list(decrease_axes)) if decrease_axes else target
    for dim in none_axes:
        target = target.unsqueeze(min(dim, target.ndim))
    new = x.new_tensor(values).reshape(shape) if new is None else new
    target.copy_(new.reshape(new.shape[max(new.ndim - target.ndim, 0) :]))
    return result


@add("set_value")
def _set_value(x: Tensor, starts: Value, ends: Value, steps: Value, **settings: Any) -> Tensor:
    wanted = {name: value for name, value in settings.items() if name.endswith(("axes", "shape", "values"))}
    return _set_slice(x, None, starts, ends, steps, **wanted)


@add("expand")
def _expand(x: Tensor, shape: Value) -> Tensor:
    return x.expand(sizes(shape))


@add("tile")
def _tile(x: Tensor, counts: Value) -> Tensor:
    return x.tile(sizes(counts))


@add("roll")
def _roll(x: Tensor, shifts: Value, *, axis: Any = ()) -> Tensor:
    return x.roll(sizes(shifts), list(axis)) if axis else x.flatten().roll(sizes(shifts), [0]).reshape(x.shape)


@add("repeat_interleave", "repeat_interleave_with_tensor_index")
def _repeat(
    x: Tensor, counts: Tensor | None = None, *, repeats: int = 0, axis: int = 0, output_size: int = -1
) -> Tensor:
    return x.repeat_interleave(repeats if counts is None else counts.long(), axis)


@add("meshgrid")
def _meshgrid(parts: Value) -> list[Tensor]:
    lines = [as_tensor(part).flatten() for part in parts]
    shape = [len(line) for line in lines]
    return [line.reshape(-1, *[1] * (len(lines) - dim - 1)).expand(shape) for dim, line in enumerate(lines)]


@add("pad")
def _pad(x: Tensor, value: Value, *, paddings: Ints) -> Tensor:
    return windows.pad(x, list(zip(paddings[::2], paddings[1::2])), value=operand(value))


@add("pad3d", "pad2d", check=only(mode=_MODES))
def _pad_space(
    x: Tensor, amounts: Value, *, mode: str = "constant", pad_value: float = 0, data_format: str = ""
) -> Tensor:
    """`pad2d` lists its sides from the first dimension, and `pad3d` from the last."""
    pairs = list(zip(sizes(amounts)[::2], sizes(amounts)[1::2]))[:: -1 if x.ndim == 5 else 1]
    padded = windows.pad(channels_first(x, data_format), pairs, _MODES[mode], pad_value if mode == "constant" else None)
    return as_given(padded, data_format)


def _add_shuffle(name: str) -> None:
    @add(name)
    def shuffle(
        x: Tensor, *, upscale_factor: int = 0, downscale_factor: int = 0, groups: int = 0, data_format: str = ""
    ) -> Tensor:
        factor = upscale_factor or downscale_factor or groups
        return as_given(getattr(F, name)(channels_first(x, data_format), factor), data_format)


for _name in ("pixel_shuffle", "pixel_unshuffle", "channel_shuffle"):
    _add_shuffle(_name)


@add("unfold")
def _unfold(x: Tensor, *, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    return F.unfold(windows.pad(x, list(zip(paddings[:2], paddings[2:]))), kernel_sizes, dilations, 0, strides)


@add("temporal_shift", check=only(data_format=["NCHW"]))
def _temporal_shift(x: Tensor, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Tensor:
    clips = F.pad(x.unflatten(0, (-1, seg_num)), [0, 0] * 3 + [1, 1])
    first, second = int(x.shape[1] * shift_ratio), int(x.shape[1] * 2 * shift_ratio)
    return join([clips[:, :-2, :first], clips[:, 2:, first:second], clips[:, 1:-1, second:]], 2).flatten(0, 1)


add("stack")(lambda parts, *, axis=0: join(parts, axis, True))
add("flatten")(lambda x, *, start_axis=1, stop_axis=1: x.flatten(start_axis, stop_axis))
add("to_matrix")(lambda x, *, axis=1: x.reshape(x.shape[:axis].numel(), x.shape[axis:].numel()))
add("transpose")(lambda x, *, perm: x.permute(perm))
add("expand_as")(lambda x, like=None, *, target_shape=(): x.expand(target_shape if like is None else like.shape))
add("flip", "reverse")(lambda x, *, axis: x.flip(axis))
add("tril")(lambda x, *, diagonal=0, lower=True: x.tril(diagonal) if lower else x.triu(diagonal))
add("triu")(lambda x, *, diagonal=0: x.triu(diagonal))
add("maxout")(lambda x, *, groups, axis=1: x.unflatten(axis, (-1, groups)).amax(axis % x.ndim + 1))
add("nonzero")(lambda x: x.nonzero())
add("masked_select")(lambda x, mask: x.masked_select(mask))
add("index_sample")(lambda x, places: x.gather(1, places.long()))
add("gather_nd")(lambda x, places: x[tuple(places.long().unbind(-1))])
add("take_along_axis")(lambda x, places, *, axis: x.gather(axis, from_start(places, x.shape[axis])))


@add("gather")
def _gather(x: Value, places: Value, axis: Value = None) -> Value:
    dim = (sizes(axis) or [0])[0]
    if on_host([x, places]):
        return np.take(x, places.reshape(-1) if places.ndim else places, dim)
    rows = as_tensor(x).index_select(dim, from_start(as_tensor(places).flatten(), x.shape[dim]))
    return rows if places.ndim else rows.squeeze(dim)


add("index_select")(lambda x, places, *, axis=0: _gather(x, places, axis))


@add("put_along_axis", check=only(reduce=["assign", "add"], include_self=[True]))
def _put(
    x: Tensor, places: Tensor, values: Tensor, *, axis: int, reduce: str = "assign", include_self: bool = True
) -> Tensor:
    return (x.scatter if reduce == "assign" else x.scatter_add)(axis, from_start(places, x.shape[axis]), values)


@add("scatter")
def _scatter(x: Tensor, places: Tensor, rows: Tensor, *, overwrite: bool = True) -> Tensor:
    places = places.long().flatten()
    rows = rows.reshape(len(places), *x.shape[1:])
    return (
        x.index_copy(0, places, rows)
        if overwrite
        else x.index_copy(0, places, zeros_like(rows)).index_add(0, places, rows)
    )


@add("scatter_nd_add")
def _scatter_add(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return x.index_put(tuple(places.long().unbind(-1)), values, accumulate=True)


def _indices(places: Sequence[Value]) -> tuple[Tensor, ...]:
    return tuple(each if each.itemsize == 1 else each.long() for each in map(as_tensor, places))


add("index_put")(lambda x, places, values, *, accumulate=False: x.index_put(_indices(places), values, accumulate))


@add("one_hot")
def _one_hot(x: Tensor, depth: Ints) -> Tensor:
    return (x[..., None] == arange(depth[0])).float()


@add("sequence_mask")
def _sequence_mask(lengths: Tensor, most: Ints, *, out_dtype: Any = "int64") -> Tensor:
    return cast(arange(most[0] if most[0] >= 0 else int(lengths.max())) < lengths[..., None], out_dtype)
