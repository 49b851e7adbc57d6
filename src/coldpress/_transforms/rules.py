"""Batching rules: a primitive's work for every example at once. One with no rule runs once for each example."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.layout import Layout
from .._core.dispatch import apply
from .._core.primitive import Params, Primitive
from .._core.tensor import Tensor, uninitialised
from .._ops.joining import stack


def described(operands: Sequence[Any]) -> list[Any]:
    """As a type rule takes them: a tensor's layout, a number's type, or None."""
    return [x._layout if isinstance(x, Tensor) else x if x is None else type(x) for x in operands]


class Call(NamedTuple):
    """Each operand that is `batched` has a first dimension of `size` examples. `results` are one example's."""

    primitive: Primitive
    operands: Sequence[Any]
    batched: Sequence[bool]
    constants: dict[str, Any]
    results: Sequence[Layout]
    size: int

    def apply(self, operands: Sequence[Any], **changes: Any) -> list[Tensor]:
        found = apply(self.primitive, operands, tuple((self.constants | changes).items()))
        return [found] if isinstance(found, Tensor) else found

    def expanded(self, place: int) -> Any:
        """An operand with a dimension for the examples, whether or not they differ."""
        x = self.operands[place]
        return x if self.batched[place] or not isinstance(x, Tensor) else x.expand(self.size, *x.shape)

    def folded(self, place: int) -> Tensor:
        """An operand with the examples merged into its own first dimension."""
        return self.expanded(place).flatten(0, 1)

    def unfolded(self, wholes: Sequence[Tensor]) -> list[Tensor]:
        return [x.reshape(self.size, *layout.shape) for x, layout in zip(wholes, self.results)]

    def as_channels(self, place: int) -> Tensor:
        """Images of (N, C, ...) with the examples side by side: (N, size * C, ...)."""
        return self.expanded(place).transpose(0, 1).flatten(1, 2)

    def aligned(self, place: int, rank: int) -> Any:
        """An operand that broadcasts against examples of `rank` dimensions."""
        x = self.operands[place]
        for _ in range(rank + 1 - x.ndim if self.batched[place] else 0):
            x = x.unsqueeze(1)
        return x


Rule = Callable[[Call], "list[Tensor] | None"]
_RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    """A rule may return None, to leave a case to the loop."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def run_batched(
    primitive: Primitive,
    operands: Sequence[Any],
    batched: Sequence[bool],
    params: Params,
    results: Sequence[Layout],
    size: int,
) -> list[Tensor]:
    call = Call(primitive, operands, batched, dict(params), results, size)
    if not any(batched):
        return [x.expand(size, *x.shape) for x in call.apply(operands)]
    rule = _elementwise if primitive.elementwise else _RULES.get(primitive.name) if primitive.built_in else None
    return (rule and size and rule(call)) or _one_at_a_time(call)


def _one_at_a_time(call: Call) -> list[Tensor]:
    if not call.size:
        return [uninitialised(layout.packed((0, *layout.shape))) for layout in call.results]
    columns = [x.unbind() if batched else [x] * call.size for x, batched in zip(call.operands, call.batched)]
    return [stack(parts) for parts in zip(*[call.apply(row) for row in zip(*columns)])]


def _elementwise(call: Call) -> list[Tensor] | None:
    primitive: Any = call.primitive
    result, tensors = call.results[0], [x for x in call.operands if isinstance(x, Tensor)]
    if primitive.positions is not None:
        return None
    operands = [call.aligned(place, len(result.shape)) for place in range(len(call.operands))]
    if "like" in call.constants:
        return call.apply(operands, like=result.packed((call.size, *result.shape)))
    if len({x.dtype for x in tensors}) > 1:
        # A tensor with no dimensions yields in promotion, which it would not do with a batch dimension.
        examples = [x[0] if batched and call.size else x for x, batched in zip(call.operands, call.batched)]
        casts = primitive.term(described(examples), ()).casts
        for place, cast in enumerate(casts):
            if call.batched[place] and call.operands[place].ndim == 1 and cast is not None:
                operands[place] = operands[place].to(cast)
    return [x.to(layout.dtype) for x, layout in zip(call.apply(operands), call.results)]


@_rule("sum", "mean", "prod", "amax", "amin", "extreme", "flip", "fourier")
def _over_dimensions(call: Call) -> list[Tensor] | None:
    if not call.constants["dims"] or call.operands[0].ndim == 1:
        return None
    return call.apply(call.operands, dims=tuple(dim + 1 for dim in call.constants["dims"]))


@_rule("cat", "stack", "cumsum", "softmax", "running", "recurrence", "fourier_of_real", "fourier_to_real")
def _along_a_dimension(call: Call) -> list[Tensor] | None:
    operands = [call.expanded(place) for place in range(len(call.operands))]
    return call.apply(operands, dim=call.constants["dim"] + 1)


@_rule("matmul")
def _matmul(call: Call) -> list[Tensor]:
    x, y, bias = call.operands
    flips = call.constants["flips"]
    if not call.batched[1] and y.ndim == 2:  # the examples are more rows of one product
        rows = call.expanded(0).mT if flips[0] else call.expanded(0)
        shared_bias, bias = (None, bias) if call.batched[2] else (bias, None)
        (result,) = call.apply((rows.flatten(0, 1), y, shared_bias), flips=(False, flips[1]))
        result = result.view(call.size, *call.results[0].shape)
    elif not call.batched[0] and x.ndim == 2:  # or more columns, which are rows of the transposed product
        columns = y if flips[1] else y.mT
        (result,) = call.apply((columns.flatten(0, 1), x, None), flips=(False, not flips[0]))
        result = result.view(call.size, *call.results[0].shape[::-1]).mT
    else:
        (result,) = call.apply((call.expanded(0), call.expanded(1), None))
    return [result if bias is None else result + call.aligned(2, result.ndim - 1)]


def _with_examples(lookup: Any, size: int, source_is_batched: bool) -> Any:
    shift = int(source_is_batched)
    carried = (0 if shift else None, *(None if dim is None else dim + shift for dim in lookup.carried))
    return lookup._replace(
        shape=(size, *lookup.shape), carried=carried, indexed=tuple(dim + shift for dim in lookup.indexed)
    )


@_rule("take")
def _take(call: Call) -> list[Tensor]:
    lookup = call.constants["lookup"]
    indices = [call.aligned(place, len(lookup.shape)) for place in range(1, len(call.operands))]
    return call.apply((call.operands[0], *indices), lookup=_with_examples(lookup, call.size, call.batched[0]))


@_rule("put")
def _put(call: Call) -> list[Tensor]:
    lookup = call.constants["lookup"]
    rest = [call.aligned(place, len(lookup.shape)) for place in range(1, len(call.operands))]
    return call.apply((call.expanded(0), *rest), lookup=_with_examples(lookup, call.size, True))


@_rule("max_pool", "max_pool_gradient", "average_pool", "average_pool_gradient", "resize", "sorted_places")
def _as_a_longer_batch(call: Call) -> list[Tensor]:
    changes = {}
    if like := call.constants.get("like"):
        changes["like"] = like.packed((call.size * like.shape[0], *like.shape[1:]))
    return call.unfolded(call.apply([call.folded(place) for place in range(len(call.operands))], **changes))


def _a_group_each(call: Call) -> Any:
    geometry = call.constants["geometry"]
    return geometry._replace(groups=geometry.groups * call.size)


@_rule("convolution", "convolution_input_gradient")
def _convolution(call: Call) -> list[Tensor]:
    """Examples that share a weight are more images. Those with their own are more groups."""
    count, channels, *sizes = call.results[0].shape
    if call.batched[1]:
        operands, changes = [call.as_channels(0), call.folded(1)], {"geometry": _a_group_each(call)}
        shape = (count, call.size * channels, *sizes)
    else:
        operands, changes, shape = [call.folded(0), call.operands[1]], {}, (call.size * count, channels, *sizes)
    has_bias = len(call.operands) == 3
    (result,) = call.apply([*operands, None], **changes) if has_bias else call.apply(operands, shape=shape, **changes)
    if call.batched[1]:
        result = result.unflatten(1, (call.size, channels)).transpose(0, 1)
    else:
        (result,) = call.unfolded([result])
    if has_bias and call.operands[2] is not None:
        result = result + call.expanded(2).reshape(call.size, 1, channels, *[1] * len(sizes))
    return [result]


@_rule("convolution_weight_gradient")
def _convolution_weight_gradient(call: Call) -> list[Tensor]:
    like = call.results[0]
    like = like.packed((call.size * like.shape[0], *like.shape[1:]))
    return call.unfolded(call.apply([*map(call.as_channels, (0, 1))], geometry=_a_group_each(call), like=like))


@_rule("normalize")
def _normalize(call: Call) -> list[Tensor]:
    x = call.expanded(0)
    affine = call.operands[1:3]
    if any(call.batched[1:3]):  # its gradient takes the two to be of one shape
        affine = [p if p is None else p[(slice(None), *[None] * (x.ndim - p.ndim))] for p in map(call.expanded, (1, 2))]
    return call.apply((x, *affine, call.operands[3]), dims=tuple(dim + 1 for dim in call.constants["dims"]))


@_rule("normalize_gradient")
def _normalize_gradient(call: Call) -> list[Tensor]:
    shape = call.constants["affine_shape"]
    operands = [*map(call.expanded, range(4)), call.aligned(4, len(shape))]
    return call.apply(operands, affine_shape=(call.size, *shape))


@_rule("nll")
def _nll(call: Call) -> list[Tensor] | None:
    if call.batched[2] or call.results[0].dtype.itemsize < 4:  # half precision would round each term
        return None
    x, target, reduction = call.folded(0), call.folded(1), call.constants["reduction"]
    rows = (call.size, target.numel() // call.size)
    losses, weights = (
        call.apply((scores, target, *call.operands[2:]), reduction="none")[0].reshape(rows)
        for scores in (x, x.new_full((), -1).expand_as(x))
    )
    total = weights.sum(1).to(call.results[1].dtype)
    out = losses if reduction == "none" else losses.sum(1) if reduction == "sum" else losses.sum(1) / total
    return call.unfolded((out, total, weights.to(total.dtype)))


@_rule(
    "solve", "solve_triangular", "det", "slogdet", "qr", "geqrf", "cholesky", "lu", "row_order", "ldl", "ldl_solve",
    "eigh", "eig", "svd",
)  # fmt: skip
def _as_more_matrices(call: Call) -> list[Tensor]:
    return call.unfolded(call.apply([call.expanded(place) for place in range(len(call.operands))]))


@_rule("pad")
def _pad(call: Call) -> list[Tensor]:
    return call.apply(call.operands, edges=tuple((dim + 1, *amounts) for dim, *amounts in call.constants["edges"]))
