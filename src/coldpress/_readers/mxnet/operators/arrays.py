"""Arithmetic, reductions, shapes and indexing. Indices and truths are floats, and no result has zero dimensions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...._base import dtypes
from ...._core.tensor import Tensor
from ...._ops.creation import arange, full, ones_like, tensor, zeros_like
from ...._ops.joining import cat, stack
from ....nn import functional as F
from ... import windows
from ...plain import depth_to_space, method, rounded, space_to_depth
from ...table import Operators

OPERATORS = Operators(
    ignored=[
        "workspace", "cudnn_off", "cudnn_tune", "ctx", "ctx_group", "force_mirroring", "mirror_stage", "num_args",
        "sparse_grad", "forward_stype", "num_filter", "num_hidden", "no_bias", "input_dim", "output_dim", "is_int",
    ]
)  # fmt: skip
add = OPERATORS.add


def listed(value: Any) -> list[Any]:
    """A setting that may be one number, or none."""
    return [] if value is None else list(value) if isinstance(value, (tuple, list)) else [value]


def typed(x: Tensor, dtype: str | None) -> Tensor:
    return x if dtype is None else x.to(dtypes.BY_NAME[dtype])


def _solid(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


_SAME_NAMES = """abs sign ceil floor trunc fix square sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan arcsin
arccos arctan sinh cosh tanh arcsinh arccosh arctanh reciprocal negative erf erfinv relu sigmoid digamma"""
_OTHER_NAMES = {"degrees": "rad2deg", "radians": "deg2rad", "gammaln": "lgamma", "BlockGrad": "detach"}
for _name, _ours in ({name: name for name in _SAME_NAMES.split()} | _OTHER_NAMES).items():
    add(_name)(method(_ours))
add("round")(rounded)
add("rint")(lambda x: (x - 0.5).ceil())
add("cbrt")(lambda x: x.sign() * x.abs() ** (1 / 3))
add("rcbrt")(lambda x: x.sign() * x.abs() ** (-1 / 3))
add("softsign")(lambda x: F.softsign(x))
add("log_sigmoid")(lambda x: F.logsigmoid(x))
add("hard_sigmoid")(lambda x, *, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1))
add("logical_not")(lambda x: (x == 0).to(x.dtype))
add("clip")(lambda x, *, a_min, a_max: x.clamp(a_min, a_max))
add("smooth_l1")(lambda x, *, scalar: F.smooth_l1_loss(x, zeros_like(x), reduction="none", beta=scalar**-2))
add("_copy", "identity", "_CrossDeviceCopy")(lambda x: x)
add("Cast", "cast", "amp_cast")(lambda x, *, dtype: typed(x, dtype))
add("add_n", "ElementWiseSum")(lambda *parts: functools.reduce(operator.add, parts))
add("_contrib_div_sqrt_dim")(lambda x: x / math.sqrt(x.shape[-1]))


def _truth(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Tensor]:
    return lambda x, y: compare(x, y).to(x.dtype)


def _like(x: Tensor, y: Any) -> Tensor:
    return y if isinstance(y, Tensor) else x.new_full((), y)


def _divide(x: Any, y: Any) -> Tensor:
    is_whole = not any(each.is_floating_point() for each in (x, y) if isinstance(each, Tensor))
    return _like(y, x).div(y, rounding_mode="trunc") if is_whole else x / y


_BINARY: dict[str, Callable[[Any, Any], Tensor]] = {
    "plus add": operator.add, "minus sub": operator.sub, "mul": operator.mul, "div": _divide, "mod": operator.mod,
    "power": operator.pow, "maximum": lambda x, y: x.maximum(_like(x, y)),
    "minimum": lambda x, y: x.minimum(_like(x, y)), "hypot": lambda x, y: x.hypot(_like(x, y)),
    "equal": _truth(operator.eq), "not_equal": _truth(operator.ne), "greater": _truth(operator.gt),
    "greater_equal": _truth(operator.ge), "lesser": _truth(operator.lt), "lesser_equal": _truth(operator.le),
    "logical_and": _truth(lambda x, y: (x != 0) & (y != 0)), "logical_or": _truth(lambda x, y: (x != 0) | (y != 0)),
    "logical_xor": _truth(lambda x, y: (x != 0) ^ (y != 0)),
}  # fmt: skip


def _add_binary(name: str, function: Callable[[Any, Any], Tensor]) -> None:
    def number(x: Tensor, scalar: float) -> float:
        return scalar if x.is_floating_point() else int(scalar)

    old = name.title()
    add(f"_{name}", f"_{old}", f"elemwise_{name}", f"broadcast_{name}")(lambda x, y: function(x, y))
    add(f"_{name}_scalar", f"_{old}Scalar")(lambda x, *, scalar: function(x, number(x, scalar)))
    if name in ("minus", "div", "mod", "power"):
        add(f"_r{name}_scalar", f"_R{old}Scalar")(lambda x, *, scalar: function(number(x, scalar), x))


for _names, _function in _BINARY.items():
    for _name in _names.split():
        _add_binary(_name, _function)


def _reduction(function: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, *, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
        named = {dim % x.ndim for dim in listed(axis)}
        dims = [dim for dim in range(x.ndim) if not named or (dim in named) != bool(exclude)]
        y = function(x, dims).to(x.dtype) if dims else x
        return y if keepdims else _solid(y.reshape([size for dim, size in enumerate(y.shape) if dim not in dims]))

    return reduce


add("sum", "sum_axis")(_reduction(lambda x, dims: x.sum(dims, keepdim=True)))
add("nansum")(_reduction(lambda x, dims: x.nansum(dims, keepdim=True)))
add("mean")(_reduction(lambda x, dims: x.mean(dims, keepdim=True)))
add("max", "max_axis")(_reduction(lambda x, dims: x.amax(dims, keepdim=True)))
add("min", "min_axis")(_reduction(lambda x, dims: x.amin(dims, keepdim=True)))
add("prod")(_reduction(lambda x, dims: functools.reduce(lambda y, dim: y.prod(dim, keepdim=True), dims, x)))
add("argmax")(lambda x, *, axis=None, keepdims=False: _solid(x.argmax(axis, bool(keepdims))).to(x.dtype))
add("argmin")(lambda x, *, axis=None, keepdims=False: _solid(x.argmin(axis, bool(keepdims))).to(x.dtype))
add("argmax_channel")(lambda x: x.flatten(0, -2).argmax(1).to(x.dtype) if x.ndim == 2 else x.argmax(1).to(x.dtype))


@add("norm")
def _norm(x: Tensor, *, ord: int = 2, axis: Any = None, keepdims: bool = False, out_dtype: str | None = None) -> Tensor:
    total = _reduction(lambda y, dims: y.sum(dims, keepdim=True))(x.abs() ** ord, axis=axis, keepdims=keepdims)
    return typed(total ** (1 / ord), out_dtype)


@add("_np_cumsum", "cumsum")
def _cumulative(x: Tensor, *, axis: int | None = None, dtype: str | None = None) -> Tensor:
    return typed((x.flatten().cumsum(0) if axis is None else x.cumsum(axis)).to(x.dtype), dtype)


def _order(x: Tensor, axis: int | None, is_ascend: bool) -> tuple[Tensor, Tensor, int]:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    return x, x.argsort(dim=axis, descending=not is_ascend, stable=True), axis


@add("topk")
def _top(
    x: Tensor, *, axis: int | None = -1, k: int = 1, ret_typ: str = "indices", is_ascend: bool = False,
    dtype: str = "float32",
) -> Any:  # fmt: skip
    rows, order, dim = _order(x, axis, is_ascend)
    order = order.narrow(dim, 0, k) if k > 0 else order
    if ret_typ == "mask":
        return zeros_like(rows).scatter(dim, order, 1).reshape(x.shape)
    values, places = rows.gather(dim, order), typed(order, dtype)
    return {"value": values, "indices": places, "both": (values, places)}[ret_typ]


add("sort")(lambda x, *, axis=-1, is_ascend=True: _top(x, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend))
add("argsort")(lambda x, *, axis=-1, is_ascend=True, dtype="float32": typed(_order(x, axis, is_ascend)[1], dtype))


@add("Reshape", "reshape")
def _reshape(
    x: Tensor, *, shape: Any = (), reverse: bool = False, target_shape: Any = (), keep_highest: bool = False
) -> Tensor:
    """0 copies a size, -2 copies the rest, -3 joins two, and -4 splits one into the two sizes that follow it."""
    if not listed(shape):
        sizes = [size or -1 for size in listed(target_shape)]
        return x.reshape([x.shape[0], *sizes[1:]] if keep_highest else sizes)
    way = -1 if reverse else 1
    codes, old, new = iter(listed(shape)[::way]), list(x.shape)[::way], list[int]()
    for code in codes:
        if code == -4:
            first, second = next(codes), next(codes)
            new += [old[0] // second if first == -1 else first, old[0] // first if second == -1 else second]
        else:
            new += old if code == -2 else [old[0] * old[1]] if code == -3 else [code or old[0]]
        old = [] if code == -2 else old[2 if code == -3 else 1 :]
    return x.reshape(new[::way])


@add("reshape_like")
def _reshape_like(
    x: Tensor, like: Tensor, *, lhs_begin: int | None = None, lhs_end: int | None = None, rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:  # fmt: skip
    after = () if lhs_end is None else x.shape[lhs_end:]
    return x.reshape([*x.shape[: lhs_begin or 0], *like.shape[rhs_begin:rhs_end], *after])


def _cut(x: Tensor, dim: int, start: int | None, end: int | None, step: int | None = None) -> Tensor:
    if step is not None and step < 0:
        return x.index_select(dim, arange(*slice(start, end, step).indices(x.shape[dim])))
    return x[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))]


@add("slice", "crop")
def _slice(x: Tensor, *, begin: Any, end: Any, step: Any = ()) -> Tensor:
    starts, ends = listed(begin) or [None], listed(end) or [None]
    for dim, bounds in enumerate(zip(starts, ends, listed(step) + [None] * len(starts))):
        x = _cut(x, dim, *bounds)
    return x


@add("slice_like")
def _slice_like(x: Tensor, like: Tensor, *, axes: Any = ()) -> Tensor:
    for dim in listed(axes) or range(x.ndim):
        x = x.narrow(dim, 0, like.shape[dim % x.ndim])
    return x


@add("SliceChannel", "split")
def _split(x: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> tuple[Tensor, ...]:
    parts = x.unflatten(axis, (num_outputs, -1)).unbind(axis % x.ndim)
    return tuple(part.squeeze(axis) for part in parts) if squeeze_axis else tuple(parts)


@add("_split_v2")
def _split_at(x: Tensor, *, indices: Any, axis: int = 1, squeeze_axis: bool = False, sections: int = 0) -> Any:
    if sections:
        return _split(x, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    parts = x.tensor_split(listed(indices)[1:], axis)
    return tuple(part.squeeze(axis) for part in parts) if squeeze_axis else tuple(parts)


def _stretched(x: Tensor, dims: Sequence[int], sizes: Sequence[int]) -> Tensor:
    wanted = {dim % x.ndim: size for dim, size in zip(dims, sizes, strict=True)}
    return x.expand([wanted.get(dim, size) for dim, size in enumerate(x.shape)])


@add("broadcast_like")
def _broadcast_like(x: Tensor, like: Tensor, *, lhs_axes: Any = None, rhs_axes: Any = None) -> Tensor:
    if lhs_axes is None:
        return x.expand(like.shape)
    return _stretched(x, listed(lhs_axes), [like.shape[dim] for dim in listed(rhs_axes)])


@add("Pad", "pad")
def _pad(x: Tensor, *, mode: str, pad_width: Sequence[int], constant_value: float = 0) -> Tensor:
    pairs = list(zip(pad_width[::2], pad_width[1::2]))
    if mode == "constant":
        return windows.pad(x, pairs, value=constant_value)
    return windows.pad(x, pairs[2:], {"edge": "replicate", "reflect": "reflect"}[mode])


add("Flatten", "flatten")(lambda x: x.flatten(1) if x.ndim > 1 else x[:, None])
add("transpose")(lambda x, *, axes=(): x.permute(listed(axes) or list(range(x.ndim))[::-1]))
add("SwapAxis", "swapaxes")(lambda x, *, dim1=0, dim2=0: x.transpose(dim1, dim2))
add("depth_to_space")(lambda x, *, block_size: depth_to_space(x, block_size))
add("space_to_depth")(lambda x, *, block_size: space_to_depth(x, block_size))
add("expand_dims")(lambda x, *, axis: x.unsqueeze(axis))
add("squeeze")(lambda x, *, axis=None: _solid(x.squeeze() if axis is None else x.squeeze(listed(axis))))
add("slice_axis")(lambda x, *, axis, begin, end=None: _cut(x, axis, begin, end))
add("Concat", "concat", "_rnn_param_concat")(lambda *parts, dim=1: cat(parts, dim))
add("stack")(lambda *parts, axis=0: stack(parts, axis))
add("tile")(lambda x, *, reps: x.tile(listed(reps)))
add("repeat")(lambda x, *, repeats, axis=None: x.repeat_interleave(repeats, axis))
add("reverse", "flip")(lambda x, *, axis: x.flip(listed(axis)))
add("broadcast_to")(lambda x, *, shape: x.expand([size or -1 for size in listed(shape)]))
add("broadcast_axis", "broadcast_axes")(lambda x, *, axis=(), size=(): _stretched(x, listed(axis), listed(size)))
add("zeros_like")(lambda x, *, dtype=None: zeros_like(x))  # MXNet overlooks the type
add("ones_like")(lambda x, *, dtype=None: ones_like(x))
add("shape_array")(lambda x: tensor(list(x.shape)))
add("size_array")(lambda x: tensor([x.numel()]))
add("where")(lambda test, x, y: x.where((test != 0).reshape(*test.shape, *[1] * (x.ndim - test.ndim)), y))
add("gather_nd")(lambda x, places: _solid(x[tuple(places.long().unbind())]))
add("_contrib_boolean_mask")(lambda x, mask, *, axis=0: x.movedim(axis, 0)[mask != 0].movedim(0, axis))
add("_contrib_index_copy")(lambda x, places, rows: x.index_copy(0, places.long(), rows))


@add("_full")
def _full(*, shape: Any, value: float, dtype: str = "float32") -> Tensor:
    """A size of 0 is the batch's, which MXNet infers. Here the result broadcasts along it."""
    return full([size or 1 for size in listed(shape)], value, dtype=dtypes.BY_NAME[dtype])


add("_zeros", "_zeros_without_dtype")(lambda *, shape, dtype="float32": _full(shape=shape, value=0, dtype=dtype))
add("_ones")(lambda *, shape, dtype="float32": _full(shape=shape, value=1, dtype=dtype))


@add("_arange", check=lambda node: node.attributes.get("infer_range") and "infer_range")
def _arange(
    *, start: float, stop: float | None = None, step: float = 1, repeat: int = 1, dtype: str = "float32",
    infer_range: bool = False,
) -> Tensor:  # fmt: skip
    values = arange(0, start, step) if stop is None else arange(start, stop, step)
    return typed(values if repeat == 1 else values.repeat_interleave(repeat), dtype)


@add("_contrib_arange_like")
def _arange_like(x: Tensor, *, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None) -> Tensor:
    values = (arange(x.numel() if axis is None else x.shape[axis]) // repeat * step + start).to(x.dtype)
    return values.reshape(x.shape) if axis is None else values


def inside(places: Tensor, size: int, mode: str = "clip") -> Tensor:
    places = places.long()
    return places.clamp(0, size - 1) if mode == "clip" else places % size if mode == "wrap" else places


@add("take")
def _take(x: Tensor, places: Tensor, *, axis: int = 0, mode: str = "clip") -> Tensor:
    return x.index_select(axis, inside(places, x.shape[axis], mode).flatten()).unflatten(axis, places.shape)


@add("pick", "batch_take")
def _pick(x: Tensor, places: Tensor, *, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Tensor:
    sizes = [1 if dim == axis % x.ndim else size for dim, size in enumerate(x.shape)]
    picked = x.gather(axis, inside(places, x.shape[axis], mode).reshape(sizes))
    return picked if keepdims else _solid(picked.squeeze(axis))


@add("one_hot")
def _one_hot(x: Tensor, *, depth: int, on_value: float = 1, off_value: float = 0, dtype: str = "float32") -> Tensor:
    return typed((x.long()[..., None] == arange(depth)) * (on_value - off_value) + off_value, dtype)


@add("dot")
def _dot(x: Tensor, y: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    x, y = x.movedim(0, -1) if transpose_a else x, y.movedim(-1, 0) if transpose_b else y
    return _solid((x @ y.reshape(y.shape[0], -1)).reshape([*x.shape[:-1], *y.shape[1:]]))


@add("batch_dot", "_linalg_gemm2", check=lambda node: node.attributes.get("axis", -2) != -2 and "axis")
def _batch_dot(
    x: Tensor, y: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1, axis: int = -2
) -> Tensor:
    product = (x.transpose(-1, -2) if transpose_a else x) @ (y.transpose(-1, -2) if transpose_b else y)
    return product if alpha == 1 else product * alpha
