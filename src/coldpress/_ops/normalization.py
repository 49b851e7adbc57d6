"""Normalisation. The batch, instance, layer and group kinds are one primitive over different dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base.dtypes import arithmetic_type, float32, float64
from .._base.layout import Layout
from .._base.sizes import Shape, integers
from .._core.dispatch import apply, call
from .._core.primitive import primitive
from .._core.state import no_grad, thread
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._kernel.language import Value
from .._loops.formula import identity
from .._loops.mapping import map_body
from .._loops.reducing import reduce_body
from .._runtime.program import Builder
from .elementwise import elementwise, only_float
from .expose import on_tensor, operand, optional_tensor, require_float, require_tensor
from .fused import may_fuse
from .moments import add_up
from .padding import pad
from .pooling import avg_pool1d
from .reductions import kept_shape


def _scaled(x: Any, weight: Any) -> Any:
    return x if weight is None else x * weight


def _standardized(x: Value, mean: Value, scale: Value, weight: Value | None, bias: Value | None) -> Value:
    result = _scaled((x - mean) * scale, weight)
    return result if bias is None else result + bias


_standardize = elementwise(lambda op, inputs: only_float(op, inputs[:1]), name="standardize")(_standardized)
_standardize.gradients(
    x=lambda grad, scale, weight: grad * _scaled(scale, weight),
    weight=lambda grad, x, mean, scale: grad * (x - mean) * scale,
    bias=lambda grad: grad,
)


@elementwise(lambda op, inputs: (arithmetic_type(inputs[0].dtype),) * 2)
def _inverse_deviation(variance: Value, eps: Value) -> Value:
    """Of running statistics, so it has no gradient."""
    return 1 / kl.sqrt(variance + eps)


@primitive(keeps_order=True)
def _evaluate_norm(x: Layout, mean: Layout, variance: Layout, weight: Any, bias: Any, eps: type) -> Layout:
    """Batch norm by running statistics, with no gradient. As one op, it costs far less to record than its parts."""
    _checked("batch_norm", x, (x.shape[1],), running_mean=mean, running_var=variance, weight=weight, bias=bias)
    return x.packed(order=x.order)


def along_channels(shape: Shape, stride: int, rank: int) -> tuple[Shape, Shape]:
    """The shape and strides with which one value for each channel broadcasts over (N, C, *)."""
    return (1, *shape, *[1] * (rank - 2)), (0, stride, *[0] * (rank - 2))


@_evaluate_norm.kernel
def _(b: Builder, out: View, x: View, *operands: Any) -> None:
    mean, variance, weight, bias = (
        v and v.restrided(*along_channels(v.shape, v.strides[0], len(x.shape))) for v in operands[:4]
    )
    scale = b.temporary(arithmetic_type(x.dtype), mean.shape)
    map_body(b, _inverse_deviation.body, [variance, operands[4]], [scale], scale.dtype)
    map_body(b, _standardized, [x, mean, scale, weight, bias], [out], scale.dtype)


@primitive(outputs=("out", "mean", "variance", "scale"), keeps_order=True)
def _normalize(x: Layout, weight: Layout | None, bias: Layout | None, eps: type, *, dims: Shape) -> tuple[Layout, ...]:
    """`weight` and `bias` broadcast. `scale` is one over the standard deviation."""
    statistic = x.packed(kept_shape(x.shape, dims), arithmetic_type(x.dtype))
    return x.packed(order=x.order), statistic, statistic, statistic


def is_by_row(x: Any, statistic: Any, *affine: Any) -> bool:
    """Whether it is a layer norm, with a statistic for each row and a weight for each column. For layouts or views.

    An image with no weights is more likely an instance norm's, and channels-last.
    """
    kept = max((dim + 1 for dim, size in enumerate(statistic.shape) if size != 1), default=0)
    row = tuple(x.shape[kept:])
    fits = all(
        item is None or (item.numel == math.prod(row) and row[-len(item.shape) :] == item.shape[-len(row) :])
        for item in affine
    )
    return (
        x.shape[:kept] == statistic.shape[:kept] and math.prod(row) > 1 and fits and (len(x.shape) < 4 or any(affine))
    )


@primitive(outputs=("mean", "variance", "scale"))
def _statistics(x: Layout, eps: type, *, dims: Shape) -> tuple[Layout, ...]:
    """The first half of `_normalize`. Only a plan has it as a node of its own."""
    return _normalize.rule(x, None, None, eps, dims=dims)[1:]


@primitive(outputs=("mean", "variance", "scale"))
def _statistics_of_moments(first: Layout, second: Layout, eps: type, *, count: int) -> tuple[Layout, ...]:
    """Only a plan has it as a node."""
    return (first.packed(dtype=float32),) * 3


def _from_moments(first: Value, second: Value, eps: Value, count: Value) -> tuple[Value, ...]:
    mean = first / count
    variance = kl.maximum(second / count - mean * mean, 0.0)
    return mean, variance, 1 / kl.sqrt(variance + eps)


@_statistics_of_moments.kernel
def _finish(b: Builder, mean: View, variance: View, scale: View, *inputs: Any, count: int) -> None:
    map_body(b, _from_moments, [*inputs, count * 1.0], [mean, variance, scale], float64)


def _moments_of(b: Builder, like: View, *inputs: Any) -> list[View]:
    sums = [b.temporary(float64, like.shape) for _ in range(2)]
    add_up(b, *sums, *inputs)
    return sums


@_statistics.kernel
def _measure(b: Builder, mean: View, variance: View, scale: View, x: View, eps: Any, *, dims: Shape) -> None:
    count = math.prod(x.shape[dim] for dim in dims)
    if x.dtype is not float64:
        _finish(b, mean, variance, scale, *_moments_of(b, mean, x, None, None), eps, count=count)
        return
    # Two passes, since subtracting the mean's square from the mean square would lose a small spread.
    reduce_body(b, "sum", identity, [x], [mean], divisor=count * 1.0)
    reduce_body(b, "sum", lambda x, mean: (x - mean) * (x - mean), [x, mean], [variance], divisor=count * 1.0)
    map_body(b, _inverse_deviation.body, [variance, eps], [scale], mean.dtype)


@_normalize.kernel
def _(b: Builder, out: View, mean: View, variance: View, scale: View, x: View, *affine: Any, dims: Shape) -> None:
    weight, bias, eps = affine
    _measure(b, mean, variance, scale, x, eps, dims=dims)
    map_body(b, _standardized, [x, mean, scale, weight, bias], [out], mean.dtype)


@primitive(outputs=("to_input", "to_weight", "to_bias"), keeps_order=True)
def _normalize_gradient(
    incoming: Layout, x: Layout, mean: Layout, scale: Layout, weight: Layout | None, *, affine_shape: Shape
) -> tuple[Layout, ...]:
    return x.packed(order=x.order), mean.packed(affine_shape), mean.packed(affine_shape)


def _moments(grad: Value, x: Value, mean: Value, scale: Value, weight: Value | None) -> tuple[Value, Value]:
    weighted = _scaled(grad, weight)
    return weighted * ((x - mean) * scale), weighted


def _to_input(grad: Any, x: Any, mean: Any, scale: Any, weight: Any, along: Any, level: Any) -> Any:
    """The gradient, less its mean `level` and its component `along` the standardized input."""
    return (_scaled(grad, weight) - level - (x - mean) * scale * along) * scale


_norm_input_gradient = elementwise(lambda op, inputs: only_float(op, inputs[:1]), name="norm_input_gradient")(_to_input)


@primitive(outputs=("to_weight", "to_bias", "along", "level"))
def _gradients_of_moments(
    first: Layout, second: Layout, scale: Layout, weight: Any, *, count: int
) -> tuple[Layout, ...]:
    """For a norm with a weight for each statistic, where the same sums serve twice. Only a plan has it as a node."""
    return (scale.packed(),) * 4


def _shares(first: Value, second: Value, scale: Value, weight: Value | None, count: Value) -> tuple[Value, ...]:
    along = kl.where(count == 0, 0, second * scale)  # with no values, the scale is NaN
    return along, first, _scaled(along, weight) / count, _scaled(first, weight) / count


@_gradients_of_moments.kernel
def _share_out(b: Builder, *operands: Any, count: int) -> None:
    map_body(b, _shares, [*operands[4:], count * 1.0], operands[:4], float64)


@_normalize_gradient.kernel
def _(b: Builder, to_input: View, to_weight: View, to_bias: View, *inputs: Any, affine_shape: Shape) -> None:
    incoming, x, mean, scale, weight = inputs
    count = x.numel // (mean.numel or 1)
    along, level = b.temporary(mean.dtype, mean.shape), b.temporary(mean.dtype, mean.shape)
    if affine_shape == mean.shape:
        sums = _moments_of(b, mean, incoming, x, mean)
        _share_out(b, to_weight, to_bias, along, level, *sums, scale, weight, count=count)
    else:
        reduce_body(b, "sum", _moments, [*inputs[:4], None], [to_weight, to_bias], cast=mean.dtype)
        reduce_body(b, "sum", _moments, inputs, [along, level], cast=mean.dtype, divisor=count * 1.0)
    map_body(b, _to_input, [*inputs, along, level], [to_input], mean.dtype)


@_normalize.gradient
def _(grad: Tensor, x: Tensor, weight: Any, eps: float, mean: Tensor, scale: Tensor, dims: Shape, layouts: Any) -> Any:
    if not thread.grad_enabled:
        shape = tuple((layouts[1] or layouts[2] or mean).shape)
        return call(
            _normalize_gradient, grad, x, mean, scale, weight, affine_shape=(1,) * (x.ndim - len(shape)) + shape
        )
    # The same, in ops that can be differentiated again.
    mean = x.mean(dims, True)
    scale = (((x - mean) ** 2).mean(dims, True) + eps).rsqrt()
    along, level = (moment.mean(dims, True) for moment in _moments(grad, x, mean, scale, weight))  # type: ignore[arg-type,attr-defined]
    return _to_input(grad, x, mean, scale, weight, along, level), grad * (x - mean) * scale, grad


def _checked(op: str, input: Tensor | Layout, shape: Shape, **tensors: Any) -> list[Any]:
    require_float(op, input.dtype)
    for name, tensor in tensors.items():
        if not isinstance(tensor, Layout) and optional_tensor(op, name, tensor) is None:
            continue
        if tensor.shape != shape:
            raise RuntimeError(
                f"{op}: {name} must have shape {shape} for input {tuple(input.shape)}, not {tuple(tensor.shape)}"
            )
        if tensor.dtype not in (input.dtype, arithmetic_type(input.dtype)):
            raise RuntimeError(f"{op}: {name} is {tensor.dtype}, but the input is {input.dtype}")
    return list(tensors.values())


def _viewed(tensors: Sequence[Tensor | None], shape: Shape) -> list[Any]:
    return [None if tensor is None else tensor.view(shape) for tensor in tensors]


def _track(running: Sequence[Tensor | None], mean: Tensor, variance: Tensor, count: int, momentum: Any) -> None:
    """Move the running statistics toward a mean and a biased variance of `count` values."""
    with no_grad():
        if running[0] is not None:
            running[0].lerp_(mean, momentum)
        if running[1] is not None:
            running[1].lerp_(variance * (count / max(count - 1, 1)), momentum)


def by_channel(
    op: str, input: Tensor, running: Sequence[Any], affine: Sequence[Any], measures: bool, momentum: Any, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Batch or instance norm: the result, the mean, and one over the standard deviation."""
    if input.ndim < 2:
        raise RuntimeError(f"{op}: expected an input of (N, C, ...), not shape {tuple(input.shape)}")
    dims = (0, *range(2, input.ndim))
    names = ("running_mean", "running_var", "weight", "bias")
    given = _checked(op, input, (input.shape[1],), **dict(zip(names, (*running, *affine))))
    mean, variance, *affine = _viewed(given, kept_shape(input.shape, dims))
    if not measures:
        if mean is None or variance is None:
            raise RuntimeError(f"{op}: running_mean and running_var must be given in evaluation mode")
        scale = apply(_inverse_deviation, (variance, operand(op, eps)))
        return apply(_standardize, (input, mean.detach(), scale, *affine)), mean, scale
    dims = dims[1:] if op == "instance_norm" else dims
    out, *measured, scale = call(_normalize, input, *affine, float(eps), dims=dims)
    if input.numel() and (mean is not None or variance is not None):
        average, spread = (item.mean(0, True) for item in measured) if op == "instance_norm" else measured
        _track((mean, variance), average, spread, input.numel() // scale.numel(), momentum)
    return out, measured[0], scale


@on_tensor
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel of (N, C, *): by the batch's statistics while training, else by the running ones.

    Training also moves the running statistics toward the batch's mean and unbiased variance, by `momentum`.
    """
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive, not {eps}")
    if not (training or thread.grad_enabled) and type(eps) is float and len(input._layout.shape) > 1:
        is_whole = type(running_mean) is type(running_var) is Tensor and isinstance(weight, Tensor)
        if is_whole and isinstance(bias, Tensor) and may_fuse(input):
            return apply(_evaluate_norm, (input, running_mean, running_var, weight, bias, eps))
    if input.shape == (0,):
        return input.clone()
    if training and input.ndim > 1 and input.shape[0] * math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"batch_norm: expected more than 1 value per channel when training, not shape {tuple(input.shape)}"
        )
    return by_channel("batch_norm", input, (running_mean, running_var), (weight, bias), training, momentum, eps)[0]


@on_tensor
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Like `batch_norm`, but each sample is standardized by its own statistics."""
    if use_input_stats and math.prod(input.shape[2:]) == 1:
        raise ValueError(f"instance_norm: expected more than 1 spatial element, not shape {tuple(input.shape)}")
    running = (running_mean, running_var)
    return by_channel("instance_norm", input, running, (weight, bias), use_input_stats, momentum, eps)[0]


def _last_dims(op: str, input: Tensor, normalized_shape: Any, **affine: Any) -> Shape:
    shape = integers(op, "normalized_shape", normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(f"{op}: input {tuple(input.shape)} must end with the normalized_shape {shape}")
    _checked(op, input, shape, **affine)
    return tuple(range(input.ndim - len(shape), input.ndim))


def by_layer(input: Tensor, normalized_shape: Any, weight: Any, bias: Any, eps: float) -> list[Tensor]:
    dims = _last_dims("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    return call(_normalize, input, weight, bias, float(eps), dims=dims)


@on_tensor
def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """Standardize over the last dimensions, whose sizes are `normalized_shape`."""
    return by_layer(input, normalized_shape, weight, bias, eps)[0]


@on_tensor
def rms_norm(input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide by the root of the mean square over the last dimensions, whose sizes are `normalized_shape`."""
    dims = _last_dims("rms_norm", input, normalized_shape)
    if weight is not None and require_tensor("rms_norm", "weight", weight).shape != input.shape[dims[0] :]:
        raise RuntimeError(f"rms_norm: weight {tuple(weight.shape)} must have the shape {normalized_shape}")
    x = input.to(arithmetic_type(input.dtype))
    eps = 2.0 ** (-52 if x.dtype is float64 else -23) if eps is None else eps
    return _scaled(x * ((x * x).mean(dims, True) + eps).rsqrt(), weight).to(input.dtype)


@on_tensor
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Standardize each of `num_groups` groups of channels in each sample of (N, C, *)."""
    if input.ndim < 2 or num_groups < 1 or input.shape[1] % num_groups:
        raise RuntimeError(
            f"group_norm: the channels of input {tuple(input.shape)} do not divide into {num_groups} groups"
        )
    groups = (num_groups, input.shape[1] // num_groups)
    affine = _viewed(_checked("group_norm", input, (input.shape[1],), weight=weight, bias=bias), (*groups, 1))
    grouped = input.reshape(input.shape[0], *groups, math.prod(input.shape[2:]))
    return call(_normalize, grouped, *affine, float(eps), dims=(2, 3))[0].reshape(input.shape)


@on_tensor
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide (N, C, *) by `(k + alpha * s) ** beta`, where `s` is the mean square of `size` neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: expected 3 dimensions or more, not shape {tuple(input.shape)}")
    if not input.numel():
        return input
    squares = pad((input * input).flatten(2), (0, 0, size // 2, (size - 1) // 2))
    means = avg_pool1d(squares.mT, size, 1).mT.reshape(input.shape)
    return input / (means * alpha + k) ** beta
