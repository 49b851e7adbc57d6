"""Batching rules: a primitive's work for every example at once. One with no rule runs once for each example."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.layout import Layout
from .._core.dispatch import apply
from .._core.primitive import Params, Primitive
from .._core.tensor import Tensor, uninitialised
from .._ops.joining import stack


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

    def aligned(self, place: int, rank: int) -> Any:
        """An operand that broadcasts against examples of `rank` dimensions."""
        x = self.operands[place]
        return x[(slice(None), *[None] * (rank + 1 - x.ndim))] if self.batched[place] else x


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
    return (rule and rule(call)) or _one_at_a_time(call)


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
        casts = primitive.term([x._layout if isinstance(x, Tensor) else x if x is None else type(x) for x in examples], ()).casts
        for place, cast in enumerate(casts):
            if call.batched[place] and call.operands[place].ndim == 1 and cast is not None:
                operands[place] = operands[place].to(cast)
    return [x.to(layout.dtype) for x, layout in zip(call.apply(operands), call.results)]


@_rule("sum", "mean", "prod", "amax", "amin", "extreme", "flip")
def _over_dimensions(call: Call) -> list[Tensor] | None:
    if not call.constants["dims"] or call.operands[0].ndim == 1:
        return None
    return call.apply(call.operands, dims=tuple(dim + 1 for dim in call.constants["dims"]))


@_rule("cat", "stack", "cumsum")
def _along_a_dimension(call: Call) -> list[Tensor] | None:
    operands = [call.expanded(place) for place in range(len(call.operands))]
    return call.apply(operands, dim=call.constants["dim"] + 1)


@_rule("matmul")
def _matmul(call: Call) -> list[Tensor]:
    x, y, bias = call.operands
    flips = call.constants["flips"]
    if not call.batched[1] and y.ndim == 2:  # the examples are more rows of one product
        rows = call.expanded(0).mT if flips[0] else call.expanded(0)
        (result,) = call.apply((rows.flatten(0, 1), y, None), flips=(False, flips[1]))
        result = result.view(call.size, *call.results[0].shape)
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
