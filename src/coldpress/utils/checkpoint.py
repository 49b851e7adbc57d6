"""Trading time for memory: a function's saved values are dropped, and computed again in the backward pass."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from .._base import trees
from .._base.layout import Layout
from .._core.random import default_generator
from .._core.state import changed, thread
from .._core.tensor import Tensor, alias

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]


class CheckpointError(RuntimeError):
    """A checkpointed function did not do the same the second time."""


class _Segment:
    """One checkpointed call. The tape holds numbers, which `unpack` turns into tensors by running it again."""

    def __init__(self, call: Callable[[], Any], inputs: list[Any], keeps_random_state: bool, context: Any) -> None:
        self.call, self.context, self.autocast = call, context, thread.autocast
        self.reentered = thread.reentered
        self.inputs = [(x, x._version) for x in inputs if isinstance(x, Tensor)]
        self.random_state = default_generator._position() if keeps_random_state else None
        self.layouts: list[Layout] = []
        self.recomputed: dict[int, tuple[Tensor, int]] = {}

    def pack(self, tensor: Tensor) -> int:
        self.layouts.append(tensor._layout)
        return len(self.layouts) - 1

    def unpack(self, number: int) -> Tensor:
        if number not in self.recomputed:
            self._run_again()
        tensor, version = self.recomputed.pop(number)
        _require_unchanged(tensor, version)
        return tensor

    def _run_again(self) -> None:
        for x, version in self.inputs:
            _require_unchanged(x, version)
        saved: list[tuple[Tensor, int]] = []

        def collect(tensor: Tensor) -> Tensor:
            saved.append((alias(tensor), tensor._version))
            return saved[-1][0]

        now = default_generator._position()
        default_generator._move_to(self.random_state or now)
        try:
            with contextlib.ExitStack() as stack:
                for context in self.reentered:
                    stack.enter_context(context())
                stack.enter_context(
                    changed(grad_enabled=True, saving=(collect, alias), transposing=False, autocast=self.autocast)
                )
                stack.enter_context(self.context)
                self.call()
        finally:
            if self.random_state is not None:
                default_generator._move_to(now)
        if [(x.shape, x.dtype) for x, _ in saved] != [(x.shape, x.dtype) for x in self.layouts]:
            raise CheckpointError(
                f"checkpoint: the function saved {len(self.layouts)} tensors, and when run again {len(saved)} "
                "or ones of other shapes; it must do the same both times"
            )
        self.recomputed = dict(enumerate(saved))


def _require_unchanged(tensor: Tensor, version: int) -> None:
    if tensor._version != version:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace operation: "
            f"checkpoint needs a tensor {tensor._layout} at version {version}, and it is at version {tensor._version}"
        )


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only the arguments for the backward pass, which runs it again.

    Random draws repeat, unless `preserve_rng_state` is false. `context_fn` gives a context for each of the two runs.
    PyTorch's other options are accepted, and have no effect.
    """
    first, second = context_fn() if context_fn else (contextlib.nullcontext(), contextlib.nullcontext())
    call = functools.partial(function, *args, **kwargs)
    if not thread.grad_enabled or thread.folding is not None:  # a fold's ops are taped later, in batches
        with first:
            return call()
    if getattr(thread.mode, "is_batching", False):
        raise NotImplementedError("checkpoint is not supported under vmap")
    segment = _Segment(call, trees.leaves((args, kwargs)), preserve_rng_state, second)
    with changed(saving=(segment.pack, segment.unpack)), first:
        return call()


def checkpoint_sequential(
    functions: Iterable[Callable[..., Any]], segments: int, input: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """Run `functions` in order, cut into `segments` of which all but the last are checkpointed."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot be cut into {segments} segments")

    def run(part: list[Callable[..., Any]], x: Any) -> Any:
        return functools.reduce(lambda value, step: step(value), part, x)

    length = len(steps) // segments
    for start in range(0, length * (segments - 1), length):
        input = checkpoint(run, steps[start : start + length], input, **kwargs)
    return run(steps[length * (segments - 1) :], input)
