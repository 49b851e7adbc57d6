"""`coldpress.compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core.state import thread
from .recorder import History, Record


def compile(model: Any = None, *, disable: bool = False, **hints: Any) -> Any:
    """Make a function or a module run its tensor work as one native plan.

    Its Python still runs at every call, so a result is never stale, and `print`, breakpoints and branches on values
    work. Ops are recorded instead of run, and the plan for that record runs when the function returns or needs a
    value. Compile a whole training step, with `backward()` and `optimizer.step()`, to gain the most.

    A compiled module shares everything with the original, `state_dict` keys included. PyTorch's tuning arguments
    (`mode`, `backend`, `dynamic`, `fullgraph`, `options`) are accepted, and have no effect.
    """
    if unknown := hints.keys() - {"mode", "backend", "dynamic", "fullgraph", "options"}:
        raise TypeError(f"compile: unexpected arguments {sorted(unknown)}")
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, not {type(model).__name__}")
    if disable:
        return model
    return model._compiled_twin() if hasattr(type(model), "_compiled_twin") else compile_function(model)


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    history = History()

    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        outer = thread.mode
        if outer is not None:  # it joins the caller's record, or runs under the caller's `vmap`
            return function(*args, **kwargs)
        record = Record(history)
        try:
            thread.mode = record
            return function(*args, **kwargs)
        finally:
            thread.mode = outer
            record.flush()

    return compiled
