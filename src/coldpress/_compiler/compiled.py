"""`coldpress.compile`."""

from __future__ import annotations

import functools
import numbers
import weakref
from collections.abc import Callable
from typing import Any

from .._core.state import thread
from .._core.tape import next_sequence
from .history import History
from .recorder import Record

RETURNED = "the function returned"


def compile(
    model: Any = None, *, disable: bool = False, memory_budget: int | None = None, check: bool = False, **hints: Any
) -> Any:
    """Make a function or a module run its tensor work as one native plan.

    Its Python still runs at every call, so a result is never stale, and `print`, breakpoints and branches on values
    work. Ops are recorded instead of run, and the plan for that record runs when the function returns or needs a
    value. Compile a whole training step, with `backward()` and `optimizer.step()`, to gain the most.

    `memory_budget` bounds the bytes of a plan's intermediate values, by computing some again in the backward pass.
    With `check`, each plan's results are compared with the eager kernels', which is slow.

    A compiled module shares everything with the original, `state_dict` keys included. PyTorch's tuning arguments
    (`mode`, `backend`, `dynamic`, `fullgraph`, `options`) are accepted, and have no effect.
    """
    if unknown := hints.keys() - {"mode", "backend", "dynamic", "fullgraph", "options"}:
        raise TypeError(f"compile: unexpected arguments {sorted(unknown)}")
    if memory_budget is not None:
        if (
            isinstance(memory_budget, bool)
            or not isinstance(memory_budget, numbers.Real)
            or not 0 <= memory_budget < 1 << 63
        ):
            raise ValueError(f"compile: memory_budget must be a number of bytes, not {memory_budget!r}")
        memory_budget = int(memory_budget)
    if model is None:
        return functools.partial(compile, disable=disable, memory_budget=memory_budget, check=check)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, not {type(model).__name__}")
    if disable:
        return model
    history = History(memory_budget, bool(check))
    return model._compiled_twin(history) if hasattr(type(model), "_compiled_twin") else compile_function(model, history)


def compile_function(function: Callable[..., Any], history: History | None = None) -> Callable[..., Any]:
    history = history or History()

    def recorded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (outer := thread.mode) not in (None, thread.watcher):  # it joins the caller's record, or their `vmap`
            return function(*args, **kwargs)
        record = Record(history)
        try:
            thread.mode = record
            return function(*args, **kwargs)
        finally:
            thread.mode = outer
            record.flush(RETURNED)

    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        first_node = next_sequence()
        result = recorded(function, *args, **kwargs)
        if thread.mode in (None, thread.watcher) and (stop := next_sequence()) > first_node + 1:
            thread.compiled_tape = range(first_node, stop), weakref.ref(recorded)
        return result

    compiled._history = history  # type: ignore[attr-defined]
    return compiled
