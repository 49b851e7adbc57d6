"""Products, convolution, pooling, normalisation, attention, recurrence and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import coldpress as cp

from ..._base.dtypes import DType, bool_, float32, int32, int64
from ..._capture.program import Value, Varying, in_each_run
from ..._capture.tracing import Arguments
from ..._ops import attention, recurrence
from ..._readers import layers, windows
from ...nn import functional as F
from .builder import Builder, Lacking
from .table import translates

_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # where ONNX's gates are among ours


def _swapped(g: Builder, x: Any, rank: int) -> str:
    return g.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


translates(cp.matmul)(lambda g, out, input, other: g.MatMul(input, other))


translates("primitive.det")(lambda g, out, x: g.Det(x))


@translates(F.linear)
def _linear(g: Builder, out: Value, input: Value, weight: Value, bias: Value | None) -> str:
    if input.ndim == weight.ndim == 2 and out.dtype.is_floating_point:
        return g.Gemm(input, weight, bias, transB=1)
    product = g.MatMul(input, g.transpose(weight, range(weight.ndim)[::-1]))
    return product if bias is None else g.Add(product, bias)


@translates("primitive.matmul")
def _product(g: Builder, out: Value, x: Value, y: Value, bias: Value | None, *, flips: Sequence[bool]) -> str:
    product = g.MatMul(*(_swapped(g, each, each.ndim) if flip else each for each, flip in zip((x, y), flips)))
    return product if bias is None else g.Add(product, bias)


@translates("primitive.convolution")
def _convolution(g: Builder, out: Value, x: Value, weight: Value, bias: Value | None, *, geometry: Any) -> str:
    pairs = [(each, each) for each in geometry.padding]
    return _convolve(g, out, x, weight, bias, geometry.stride, pairs, geometry.dilation, geometry.groups)


def _each(setting: Any, rank: int, default: Any = 1) -> list[Any]:
    setting = default if setting is None or setting in ([], ()) else setting
    return list(setting) * (rank // len(setting)) if isinstance(setting, (list, tuple)) else [setting] * rank


def _pads(padding: Any, x: Value, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Any:
    """Pairs; or None where SAME padding follows a free size, and is left to the runtime."""
    if not isinstance(padding, str) or padding == "valid":
        return [(0, 0)] * len(kernel) if isinstance(padding, str) else padding
    each = list(zip(x.shape[2:], kernel, stride, dilation))
    if any(isinstance(size, Varying) and step > 1 and taps > 1 for size, taps, step, _ in each):
        return None
    upper = padding == "same_upper"
    return [
        windows.same_padding(1 if isinstance(size, Varying) else size, taps, step, gap, upper)
        for size, taps, step, gap in each
    ]


def _window(padding: Any, pairs: Any, kernel: Any, stride: Any, dilation: Any) -> dict[str, Any]:
    how = {"kernel_shape": kernel, "strides": stride, "dilations": dilation if max(dilation) > 1 else None}
    return how | (
        {"auto_pad": padding.upper()} if pairs is None else {"pads": [pair[end] for end in (0, 1) for pair in pairs]}
    )


def _padded(g: Builder, x: Any, pairs: Any, value: Any = None) -> str:
    return g.Pad(x, [pair[end] for end in (0, 1) for pair in ((0, 0), (0, 0), *pairs)], value)


def _wide(x: Value) -> DType:
    """Runtimes have windows for few types."""
    return x.dtype if x.dtype is cp.float64 else float32


@translates(windows.convolve)
def _convolve(
    g: Builder, out: Value, x: Value, weight: Value, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any
) -> str:
    kernel, stride, dilation = weight.shape[2:], _each(stride, x.ndim - 2), _each(dilation, x.ndim - 2)
    pairs, source = _pads(padding, x, kernel, stride, dilation), g.cast(x, _wide(x))
    if pairs and any(isinstance(amount, Varying) or amount < 0 for pair in pairs for amount in pair):
        source, pairs = _padded(g, source, pairs), [(0, 0)] * len(pairs)
    how = _window(padding, pairs, kernel, stride, dilation)
    return g.convert(
        g.Conv(source, g.cast(weight, _wide(x)), g.cast(bias, _wide(x)), group=groups, **how), _wide(x), out.dtype
    )


@translates("primitive.convolution_input_gradient")
def _transposed(g: Builder, out: Value, x: Value, weight: Value, *, geometry: Any, shape: Any) -> str:
    each = zip(x.shape[2:], out.shape[2:], geometry.stride, geometry.padding, geometry.reach(weight.shape[2:]))
    extra = [after - (before - 1) * step + 2 * pad - reach for before, after, step, pad, reach in each]
    how = _window(None, [(pad, pad) for pad in geometry.padding], weight.shape[2:], geometry.stride, geometry.dilation)
    return g.ConvTranspose(x, weight, group=geometry.groups, output_padding=extra, **how)


def _cut_to(g: Builder, x: str, out: Value, sizes: Sequence[Any]) -> str:
    """Drop the windows that start in padding which has been made part of the input."""
    extra = [-int(size - wanted) or (1 << 62) for size, wanted in zip(sizes, out.shape[2:])]
    return x if min(extra) > 0 else g.Slice(x, [0] * len(extra), extra, list(range(2, out.ndim)))


@translates(windows.max_pool, windows.average_pool)
def _pool(
    g: Builder,
    out: Value,
    x: Value,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    count_padding: bool | None = None,
) -> str:
    """It is a maximum if `count_padding` is None."""
    if (
        tuple(kernel) == x.shape[2:]
        and set(out.shape[2:]) == {1}
        and (padding == "valid" or not any(map(any, padding)))
    ):
        return g.node("GlobalMaxPool" if count_padding is None else "GlobalAveragePool", x)
    stride, dilation = _each(stride, len(kernel)), _each(dilation, len(kernel))
    pairs, source = _pads(padding, x, kernel, stride, dilation), g.cast(x, _wide(x))
    operator, sizes = "MaxPool" if count_padding is None else "AveragePool", out.shape[2:]
    is_wide = pairs and any(not 0 <= amount < taps for pair, taps in zip(pairs, kernel) for amount in pair)
    # Runtimes differ on whether a rounded-up window's overhang counts as padding.
    if pairs and any(map(any, pairs)) and ((is_wide and count_padding is not False) or (count_padding and ceil_mode)):
        source = _padded(g, source, pairs, g.cast(-math.inf if count_padding is None else 0, _wide(x)))
        grown = [
            size + sum(pair) - (taps - 1) * gap - 1
            for size, pair, taps, gap in zip(x.shape[2:], pairs, kernel, dilation)
        ]
        if ceil_mode:
            each = zip(grown, stride, kernel, dilation)
            sizes = tuple(
                in_each_run(lambda n: min(-(-n // step), (n + (taps - 1) * gap) // step) + 1, room)
                for room, step, taps, gap in each
            )
        pairs = [(0, 0)] * len(pairs)
    counts = {"count_include_pad": 1} if count_padding and (pairs is None or any(map(any, pairs))) else {}
    how = _window(padding, pairs, kernel, stride, dilation)
    pooled = g.node(operator, source, ceil_mode=int(ceil_mode and pairs is not None), **how, **counts)
    return g.convert(_cut_to(g, pooled, out, sizes), _wide(x), out.dtype)


def _add_pools(rank: int) -> None:
    def batched(given: Arguments) -> Arguments | None:
        return given if given["input"].ndim == rank + 2 else None

    def settings(kernel_size: Any, stride: Any, padding: Any) -> tuple[Any, ...]:
        return _each(kernel_size, rank), _each(stride, rank, kernel_size), [(n, n) for n in _each(padding, rank)]

    @translates(getattr(F, f"max_pool{rank}d"), adapt=batched)
    def maxima(
        g: Builder, out: Any, input: Value, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
    ) -> Any:
        kernel, stride, pairs = settings(kernel_size, stride, padding)
        if isinstance(out, Value):
            return _pool(g, out, input, kernel, stride, pairs, dilation, ceil_mode)
        how = _window(None, pairs, kernel, stride, _each(dilation, rank))
        values, places = g.MaxPool(input, ceil_mode=int(ceil_mode), outputs=2, **how)
        return [values, g.Mod(places, math.prod(input.shape[2:]))]

    @translates(getattr(F, f"avg_pool{rank}d"), adapt=batched)
    def means(
        g: Builder,
        out: Value,
        input: Value,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: Any,
    ) -> str:
        kernel, stride, pairs = settings(kernel_size, stride, padding)
        if divisor_override and ceil_mode:
            raise Lacking("divisor_override with ceil_mode")
        pooled = _pool(g, out, input, kernel, stride, pairs, 1, ceil_mode, bool(count_include_pad or divisor_override))
        return g.Mul(pooled, g.cast(math.prod(kernel) / divisor_override, out.dtype)) if divisor_override else pooled

    for kind in ("avg", "max"):
        function = getattr(F, f"adaptive_{kind}_pool{rank}d")
        translates(function, adapt=lambda given: None if given.get("return_indices") else given)(_adaptive(rank, kind))


def _adaptive(rank: int, kind: str) -> Any:
    def translate(g: Builder, out: Value, input: Value) -> str:
        sizes, counts, operator = input.shape[-rank:], out.shape[-rank:], "Mean" if kind == "avg" else "Max"
        if set(counts) == {1}:
            return g.reduce(operator, input, range(-rank, 0))
        if input.ndim == rank + 2 and all(type(a) is type(b) is int and a % b == 0 for a, b in zip(sizes, counts)):
            kernel = [a // b for a, b in zip(sizes, counts)]
            return _pool(g, out, input, kernel, kernel, "valid", 1, False, False if kind == "avg" else None)
        x = g.name(input)
        for axis, count in zip(range(input.ndim - rank, input.ndim), counts):
            # Each window gathers as many places as the widest has. Those past its end repeat its last.
            size, number = g.size(input, axis), g.Unsqueeze(g.Range(0, count, 1), [1])
            first, end = (
                g.Div(g.Mul(number, size), count),
                g.Div(g.Add(g.Mul(g.Add(number, 1), size), count - 1), count),
            )
            places = g.Add(first, g.Range(0, g.Add(g.Div(size, count), 2), 1))
            x = g.Gather(x, g.Min(places, g.Sub(end, 1)), axis=axis)
            if kind == "avg":
                shares = g.Div(
                    g.convert(g.Less(places, end), bool_, out.dtype), g.convert(g.Sub(end, first), int64, out.dtype)
                )
                x = g.Mul(x, g.Reshape(shares, [0, 0, *[1] * (input.ndim - 1 - axis)]))
            x = g.reduce("Sum" if kind == "avg" else "Max", x, [axis + 1], False)
        return x

    return translate


for _rank in (1, 2, 3):
    _add_pools(_rank)


def _standardised(g: Builder, x: Any, axes: Sequence[int], eps: Any, out: Value, centres: bool = True) -> str:
    x = g.Sub(x, g.reduce("Mean", x, axes)) if centres else x
    return g.Div(x, g.Sqrt(g.Add(g.reduce("Mean", g.Mul(x, x), axes), g.cast(eps, out.dtype))))


def _affine(g: Builder, x: str, weight: Value | None, bias: Value | None, trailing: int = 0) -> str:
    for operator, each in (("Mul", weight), ("Add", bias)):
        if each is not None:
            x = g.node(operator, x, g.Reshape(each, [-1, *[1] * trailing]) if trailing else each)
    return x


def _or_filled(g: Builder, value: Value | None, number: int, shape: Sequence[Any], out: Value) -> str:
    return g.Expand(g.cast(number, out.dtype), list(shape)) if value is None else g.cast(value, out.dtype)


@translates(F.batch_norm)
def _batch_norm(
    g: Builder,
    out: Value,
    input: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    training: bool,
    eps: float,
) -> str:
    if training:
        return _affine(g, _standardised(g, input, [0, *range(2, input.ndim)], eps, out), weight, bias, input.ndim - 2)
    scale, shift = _or_filled(g, weight, 1, input.shape[1:2], out), _or_filled(g, bias, 0, input.shape[1:2], out)
    statistics = (g.cast(each, out.dtype) for each in (running_mean, running_var))
    return g.BatchNormalization(input, scale, shift, *statistics, epsilon=float(eps))


@translates(F.instance_norm)
def _instance_norm(
    g: Builder,
    out: Value,
    input: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    use_input_stats: bool,
    eps: float,
) -> str:
    if not use_input_stats:
        return _batch_norm(g, out, input, running_mean, running_var, weight, bias, False, eps)
    scale, shift = _or_filled(g, weight, 1, input.shape[1:2], out), _or_filled(g, bias, 0, input.shape[1:2], out)
    return g.InstanceNormalization(input, scale, shift, epsilon=float(eps))


@translates(F.group_norm)
def _group_norm(g: Builder, out: Value, input: Value, num_groups: int, weight: Any, bias: Any, eps: float) -> str:
    scale, shift = (g.constant([number] * num_groups, out.dtype) for number in (1, 0))
    groups = g.InstanceNormalization(g.Reshape(input, [0, num_groups, -1]), scale, shift, epsilon=float(eps))
    return _affine(g, g.Reshape(groups, g.Shape(input)), weight, bias, input.ndim - 2)


@translates("primitive.normalize")
def _normalize(g: Builder, out: Any, x: Value, weight: Any, bias: Any, eps: Any, *, dims: Sequence[int]) -> list[str]:
    dtype = out[1].dtype
    mean = g.reduce("Mean", g.cast(x, dtype), dims)
    centred = g.Sub(g.cast(x, dtype), mean)
    variance = g.reduce("Mean", g.Mul(centred, centred), dims)
    scale = g.Reciprocal(g.Sqrt(g.Add(variance, g.cast(eps, dtype))))
    return [_affine(g, g.convert(g.Mul(centred, scale), dtype, x.dtype), weight, bias), mean, variance, scale]


@translates("primitive.evaluate_norm")
def _evaluate_norm(
    g: Builder, out: Value, x: Value, mean: Value, variance: Value, weight: Any, bias: Any, eps: Any
) -> str:
    return _batch_norm(g, out, x, mean, variance, weight, bias, False, eps)


def _last(normalized_shape: Any) -> range:
    return range(-len(normalized_shape) if isinstance(normalized_shape, (list, tuple)) else -1, 0)


@translates(F.layer_norm)
def _layer_norm(g: Builder, out: Value, input: Value, normalized_shape: Any, weight: Any, bias: Any, eps: float) -> str:
    axes = _last(normalized_shape)
    if g.opset < 17 or weight is None:
        return _affine(g, _standardised(g, input, axes, eps, out), weight, bias)
    return g.LayerNormalization(input, weight, bias, axis=axes[0], epsilon=float(eps))


@translates(F.rms_norm)
def _rms_norm(g: Builder, out: Value, input: Value, normalized_shape: Any, weight: Any, eps: float | None) -> str:
    eps = cp.finfo(out.dtype).eps if eps is None else eps
    return _affine(g, _standardised(g, input, _last(normalized_shape), eps, out, centres=False), weight, None)


@translates("primitive.softmax")
def _softmax(g: Builder, out: Value, x: Any, *, dim: int, logarithm: bool, masked: bool) -> str:
    result = g.node("LogSoftmax" if logarithm else "Softmax", x, axis=dim)
    if not masked:
        return result
    is_blind = g.Equal(g.reduce("Max", x, [dim]), g.cast(-math.inf, out.dtype))
    return g.Where(is_blind, g.cast(0, out.dtype), result)


def _attend(
    g: Builder, out: Value, query: Value, key: Any, value: Any, mask: Any, causal: bool, scale: Any, guards: bool
) -> list[str]:
    """The result and the weights. With `guards`, a query that sees no key gives zeros."""
    scores = g.Mul(g.MatMul(query, key), g.cast(scale, out.dtype))
    hidden, nothing = g.cast(-math.inf, out.dtype), g.cast(0, out.dtype)
    bias = None if mask is None else g.Where(mask, nothing, hidden) if mask.dtype is bool_ else g.cast(mask, out.dtype)
    if causal:
        sees = g.GreaterOrEqual(g.Unsqueeze(g.Range(0, query.shape[-2], 1), [1]), g.Range(0, g.size(key, -1), 1))
        bias = g.Where(sees, bias or nothing, hidden)
    weights = g.Softmax(scores if bias is None else g.Add(scores, bias), axis=-1)
    result = g.MatMul(weights, value)
    if guards and mask is not None:
        result = g.Where(g.Equal(g.reduce("Max", bias, [-1]), hidden), nothing, result)
    return [result, weights]


def _without_dropout(given: Arguments) -> Arguments | None:
    return None if given["dropout_p"] else given


@translates(attention.attend, adapt=_without_dropout)
def _attention(
    g: Builder,
    out: Any,
    query: Value,
    key: Value,
    value: Value,
    mask: Any,
    causal: bool,
    scale: Any,
    shows_weights: bool,
) -> list[str]:
    results = _attend(g, out[0], query, _swapped(g, key, key.ndim), value, mask, causal, scale, not shows_weights)
    return results[: 1 + shows_weights]


@translates(F.scaled_dot_product_attention, adapt=_without_dropout)
def _scaled_attention(
    g: Builder,
    out: Value,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Any,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> str:
    def shared(x: Value) -> str:
        if not enable_gqa:
            return g.name(x)
        return g.Gather(x, [head * x.shape[-3] // query.shape[-3] for head in range(query.shape[-3])], axis=-3)

    scale = query.shape[-1] ** -0.5 if scale is None else scale
    keys = _swapped(g, shared(key), key.ndim)
    return _attend(g, out, query, keys, shared(value), attn_mask, is_causal, scale, guards=True)[0]


def _sweep(
    g: Builder, mode: str, x: Any, ways: Sequence[Any], states: Sequence[Any], lengths: Any, direction: str
) -> list[str]:
    """One layer. `ways` has each direction's weights, and the results keep ONNX's dimension for directions."""
    size, like = ways[0][1].shape[1], ways[0][0]
    order = [gate * size + row for gate in _GATES.get(mode, [0]) for row in range(size)]

    def stacked(position: int) -> str:
        parts = (_or_filled(g, way[position], 0, [len(order)], like) for way in ways)
        return g.Gather(g.Concat(*(g.Unsqueeze(part, [0]) for part in parts), axis=0), order, axis=1)

    extra: Any = {"GRU": {"linear_before_reset": 1}, "RNN_RELU": {"activations": ["Relu"] * len(ways)}}.get(mode, {})
    operands = x, stacked(0), stacked(1), g.Concat(stacked(2), stacked(3), axis=1), g.cast(lengths, int32), *states
    return g.node(
        mode.partition("_")[0], *operands, outputs=2 + (mode == "LSTM"), hidden_size=size, direction=direction, **extra
    )


@translates(layers.recurrent)
def _recurrent(
    g: Builder,
    out: Any,
    mode: str,
    x: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias_ih: Any,
    bias_hh: Any,
    hidden: Any,
    cell: Any,
    lengths: Any,
    reverse: bool,
) -> list[str]:
    states = [each and g.Unsqueeze(each, [0]) for each in (hidden, cell)[: len(out) - 1]]
    way = weight_ih, weight_hh, bias_ih, bias_hh
    outputs, *last = _sweep(g, mode, x, [way], states, lengths, "reverse" if reverse else "forward")
    return [g.Squeeze(outputs, [1]), *(g.Squeeze(each, [0]) for each in last)]


def _of_equal_lengths(given: Arguments) -> Arguments | None:
    sizes = given["batch_sizes"]
    if len(set(sizes)) > 1 or given["dropout_p"] or given["layers"][0][0].weight_hr is not None:
        return None
    return {**given, "batch_sizes": sizes[0]}


@translates(recurrence.recur, adapt=_of_equal_lengths)
def _recur(g: Builder, out: Any, mode: str, rows: Value, batch_sizes: Any, first: Any, layers: Any) -> list[str]:
    x, ends = g.Reshape(rows, [-1, batch_sizes, rows.shape[1]]), []
    for number, ways in enumerate(layers):
        states = [g.Slice(part, [number * len(ways)], [(number + 1) * len(ways)], [0]) for part in first]
        x, *last = _sweep(g, mode, x, ways, states, None, "forward" if len(ways) == 1 else "bidirectional")
        x = g.Reshape(g.transpose(x, [0, 2, 1, 3]), [0, 0, -1])
        ends.append(last)
    return [g.Flatten(x, axis=2), *(g.Concat(*parts, axis=0) for parts in zip(*ends))]


@translates(F.interpolate, adapt=lambda given: None if given["mode"] == "area" else given)
def _interpolate(
    g: Builder,
    out: Value,
    input: Value,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: Any,
    recompute_scale_factor: Any,
    antialias: bool,
) -> str:
    if mode == "lanczos":
        raise Lacking("Lanczos resizing")
    how: dict[str, Any] = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest-exact":
        how |= {"nearest_mode": "round_prefer_ceil", "coordinate_transformation_mode": "half_pixel"}
    elif mode != "nearest":
        how = {"mode": "cubic" if mode == "bicubic" else "linear"}
        how |= {"coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel"}
        how |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5} if antialias else {}
    if size is None and not recompute_scale_factor:
        return g.Resize(input, None, g.vector([1, 1, *_each(scale_factor, input.ndim - 2)], float32), **how)
    return g.Resize(input, None, None, [*input.shape[:2], *_each(size, input.ndim - 2, out.shape[2:])], **how)


@translates(F.grid_sample, adapt=lambda given: given if given["input"].ndim == 4 else None)
def _grid_sample(
    g: Builder, out: Value, input: Value, grid: Value, mode: str, padding_mode: str, align_corners: Any
) -> str:
    mode = mode.removeprefix("bi") if g.opset >= 20 else mode
    return g.GridSample(input, grid, mode=mode, padding_mode=padding_mode, align_corners=int(bool(align_corners)))


@translates(F.nll_loss, F.cross_entropy, adapt=lambda given: _usual_loss(given))
def _loss(
    g: Builder,
    out: Value,
    input: Value,
    target: Value,
    weight: Any,
    ignore_index: int,
    reduction: str,
    label_smoothing: Any = None,
) -> str:
    operator = "NegativeLogLikelihoodLoss" if label_smoothing is None else "SoftmaxCrossEntropyLoss"
    return g.node(operator, input, g.cast(target, int64), weight, ignore_index=ignore_index, reduction=reduction)


def _usual_loss(given: Arguments) -> Arguments | None:
    is_legacy = given.get("size_average") is not None or given.get("reduce") is not None
    is_soft = given.get("label_smoothing") or given["target"].is_floating_point()
    return None if is_legacy or is_soft or given["input"].ndim < 2 else given
