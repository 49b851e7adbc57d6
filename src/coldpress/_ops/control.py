"""Branches and loops that can be exported. Anywhere else they are plain Python, and so are differentiable."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._base import trees
from .._base.dtypes import int64
from .._base.sizes import dimension
from .._core.state import changed, thread
from .._core.tensor import Tensor
from .creation import full
from .joining import stack

__all__ = ["cond", "scan", "while_loop"]  # fmt: skip


def mark(kind: str, *tensors: Tensor) -> list[Tensor]:
    """Shows a capture where a branch or a loop starts and ends, and what passes there. It returns copies.

    if(predicate), the first branch, else(its results), the second, end(its results) -> the chosen results.
    loop(first values) -> the current ones, the test, while(predicate), the body, repeat(its results) -> the last ones.
    """
    return [tensor.clone() for tensor in tensors]


def store_row(result: Tensor, place: Tensor, row: Tensor, reverse: bool) -> None:
    """One turn's part of what `scan` gives, for a capture that can stack those itself. `reverse` is their order."""
    result.index_copy_(0, place, row[None])


def drops_checks() -> bool:
    """Whether what is being written has no way to fail, so that `ensure` is lost."""
    return getattr(thread.mode, "drops_checks", False)


def is_marking() -> bool:
    return getattr(thread.mode, "marks_control", False)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Within it, a capture sees nothing, so that a branch can be tried."""
    watcher = sys.getprofile()
    sys.setprofile(None)
    try:
        with changed(mode=None):
            yield
    finally:
        sys.setprofile(watcher)


def _predicate(op: str, value: Any) -> Any:
    if not isinstance(value, (Tensor, bool, int)) or (isinstance(value, Tensor) and value.numel() != 1):
        given = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise RuntimeError(f"{op}: the condition must be a bool or a tensor of one element, not {given}")
    return value


def _tensors(op: str, what: str, tree: Any) -> list[Tensor]:
    leaves = trees.leaves(tree)
    if strays := [leaf for leaf in leaves if not isinstance(leaf, Tensor)]:
        raise TypeError(f"{op}: {what} must be tensors, not a {type(strays[0]).__name__}; use coldpress.tensor")
    return leaves


def _alike(op: str, what: str, first: Any, second: Any) -> list[Tensor]:
    """The tensors of `second`, in the order of those of `first`."""
    olds, news = _tensors(op, what, first), trees.spread(second, first) or []
    kinds = [[(x.dtype, tuple(x.shape)) for x in _tensors(op, what, side)] for side in (olds, second, news)]
    if kinds[0] != kinds[2] or len(kinds[0]) != len(kinds[1]):
        raise RuntimeError(f"{op}: {what} must agree in number, type and shape, but are {kinds[0]} and {kinds[1]}")
    return news


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`.

    To be exported, the two must give tensors of the same types and shapes, and both must run on the example.
    """
    operands = (operands,) if isinstance(operands, Tensor) else operands
    if not (isinstance(_predicate("cond", pred), Tensor) and is_marking()):
        return true_fn(*operands) if pred else false_fn(*operands)
    mark("if", pred.bool())
    first = true_fn(*operands)
    mark("else", *_tensors("cond", "the branches' results", first))
    return trees.rebuilt(first, mark("end", *_alike("cond", "the branches' results", first, false_fn(*operands))))


def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    """`while cond_fn(*values): values = body_fn(*values)`, and then `values`. They keep their types and shapes."""
    values = (carried_inputs,) if isinstance(carried_inputs, Tensor) else tuple(carried_inputs)
    values = trees.mapped(lambda x: full((), x) if isinstance(x, (int, float)) else x, values)

    def advanced() -> list[Tensor]:
        results = body_fn(*values)
        return _alike(
            "while_loop", "the carried values", values, (results,) if isinstance(results, Tensor) else results
        )

    if not is_marking():
        while _predicate("while_loop", cond_fn(*values)):
            values = trees.rebuilt(values, advanced())
        return values
    values = trees.rebuilt(values, mark("loop", *_tensors("while_loop", "the carried values", values)))
    goes_on = _predicate("while_loop", cond_fn(*values))
    mark("while", (goes_on if isinstance(goes_on, Tensor) else full((), goes_on)).bool())
    return trees.rebuilt(values, mark("repeat", *advanced()))


def scan(
    combine_fn: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, dim: int = 0, reverse: bool = False
) -> tuple[Any, Any]:
    """`carry, y = combine_fn(carry, x)` for each slice `x` of `xs` along `dim`: the last carry, and every `y`.

    The `y`s are stacked along their first dimension, in the order of the slices. Each part may be a nest of tensors.
    """
    sequences = [x.movedim(dimension("scan", dim, x.ndim), 0) for x in _tensors("scan", "xs", xs)]
    lengths = {len(x) for x in sequences}
    if len(lengths) != 1 or 0 in lengths:
        raise RuntimeError(
            f"scan: xs must have one length along dimension {dim}, which is not 0, not {sorted(lengths)}"
        )
    (length,) = lengths

    def step(carry: Any, slices: Sequence[Tensor]) -> tuple[Any, Any]:
        following, y = combine_fn(carry, trees.rebuilt(xs, slices))
        return trees.rebuilt(init, _alike("scan", "the carries", init, following)), y

    if not is_marking():
        carry, rows, parts = init, [], list(zip(*(x.unbind() for x in sequences)))
        for slices in reversed(parts) if reverse else parts:
            carry, y = step(carry, slices)
            rows.append(_tensors("scan", "the results", y))
        return carry, trees.rebuilt(y, map(stack, zip(*(rows[::-1] if reverse else rows))))
    y = step(init, [x[0] for x in sequences])[1]  # only for its shapes
    results = [each.new_zeros(length, *each.shape) for each in _tensors("scan", "the results", y)]

    def body(count: Tensor, carry: Any) -> tuple[Tensor, Any]:
        place = length - 1 - count if reverse else count
        carry, y = step(carry, [x.index_select(0, place)[0] for x in sequences])
        for result, each in zip(results, trees.leaves(y)):
            store_row(result, place, each, reverse)
        return count + 1, carry

    _, carry = while_loop(
        lambda count, _: count < length, body, (full((1,), 0, dtype=int64, device=sequences[0].device), init)
    )
    return carry, trees.rebuilt(y, results)
