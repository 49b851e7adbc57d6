"""What the primitives that stand for a whole composition share: when they are used, and their higher derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core import engine, tape
from .._core.state import thread
from .._core.tensor import Tensor


def may_fuse(x: Tensor) -> bool:
    """Modes that rewrite or translate ops, such as `vmap`, get the composition, for whose parts they have rules."""
    layout, mode = x._layout, thread.mode
    if not (mode is None or getattr(mode, "runs_kernels", False)):
        return False
    return layout.dtype.is_floating_point and layout.numel > 0


def gradients_of(composition: Callable[..., Any], inputs: Sequence[Any], grads: Sequence[Any]) -> list[Any]:
    """The gradient for each of `inputs`, in ops that can be differentiated again."""
    # Each gets an alias of its own, since one input may be another, or be made from it.
    aliases = [x.view_as(x) if x is not None and tape.is_tracked(x) else x for x in inputs]
    wanted = [alias for alias, x in zip(aliases, inputs) if alias is not x]
    outputs, seeds = zip(*[pair for pair in zip(composition(*aliases), grads) if pair[1] is not None])
    found = iter(engine.grad(outputs, wanted, seeds, create_graph=True, allow_unused=True))
    return [None if alias is x else next(found) for alias, x in zip(aliases, inputs)]
