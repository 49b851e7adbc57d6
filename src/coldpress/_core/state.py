"""What each thread has of its own: whether gradients are recorded, and the mode that runs ops."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any


class _ThreadState(threading.local):
    grad_enabled = True
    inferring = False  # in `inference_mode`, which changes nothing but this and `grad_enabled`
    # Runs ops in place of the eager executor. A mode that is entered keeps the one before it, which makes a stack.
    mode: Any = None
    folding: Any = None  # the mode of a `fold`, which is offered whole ops, before they are taped
    autocast: Any = None  # within `autocast`, the half-precision type of products for each type of device
    watcher: Any = None  # flushes records in their histories' place, to explain or to time them
    # If a compiled function has just taped some ops: the numbers of their nodes, and weakly its way of running.
    compiled_tape: tuple[range, Any] | None = None
    saving: Any = None  # a pair of functions that pack what the tape saves, and unpack it
    reentered: tuple[Any, ...] = ()  # each makes a context that a checkpoint enters when it runs this code again
    transposing = False  # whether this backward pass is the first half of a forward-mode derivative
    anomaly_checks: tuple[bool] | None = None  # in anomaly mode, whether NaN is looked for; set on the class, for all


thread = _ThreadState()


def is_grad_enabled() -> bool:
    """Whether ops on this thread are being recorded for `backward`."""
    return thread.grad_enabled


def is_inference_mode_enabled() -> bool:
    return thread.inferring


@contextlib.contextmanager
def changed(**values: Any) -> Iterator[None]:
    """Within it, this thread's state has these values."""
    before = {name: getattr(thread, name) for name in values}
    vars(thread).update(values)
    try:
        yield
    finally:
        vars(thread).update(before)


class _GradMode:
    """A context manager, and a decorator of functions and generators."""

    enabled: bool
    inferring: bool | None = None  # None leaves it as it is

    def __new__(cls, function: Any = None, **_: Any) -> Any:
        mode = super().__new__(cls)
        if not callable(function):
            return mode
        mode.__init__()  # type: ignore[misc]
        return mode(function)  # `@no_grad` works without parentheses

    def _switch(self) -> tuple[bool, bool]:
        before, thread.grad_enabled = (thread.grad_enabled, thread.inferring), self.enabled
        if self.inferring is not None:
            thread.inferring = self.inferring
        return before

    def __enter__(self) -> None:
        self.__dict__.setdefault("_before", []).append(self._switch())

    def __exit__(self, *_: object) -> None:
        thread.grad_enabled, thread.inferring = self.__dict__["_before"].pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def in_mode(action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            before = self._switch()
            try:
                return action(*args, **kwargs)
            finally:
                thread.grad_enabled, thread.inferring = before

        def call(*args: Any, **kwargs: Any) -> Any:
            return in_mode(function, *args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, message = generator.send, None
            while True:
                try:
                    item = in_mode(resume, message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        return functools.wraps(function)(iterate if inspect.isgeneratorfunction(function) else call)


class no_grad(_GradMode):
    """Within it, results do not require gradients and nothing is saved for `backward`."""

    enabled = False


class enable_grad(_GradMode):
    """Undoes an enclosing `no_grad`."""

    enabled = True


class inference_mode(_GradMode):
    """The same as `no_grad` when `mode` is true."""

    def __init__(self, mode: bool = True) -> None:
        self.enabled, self.inferring = not mode, bool(mode)


class set_grad_enabled(_GradMode):
    """Takes effect at once. As a context manager or a decorator, it also restores the earlier setting."""

    def __init__(self, mode: bool) -> None:
        self.enabled, self._first = bool(mode), [thread.grad_enabled]
        thread.grad_enabled = self.enabled

    def _undo_construction(self) -> None:
        if self._first:
            thread.grad_enabled = self._first.pop()

    def __enter__(self) -> None:
        self._undo_construction()
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._undo_construction()
        return super().__call__(function)
