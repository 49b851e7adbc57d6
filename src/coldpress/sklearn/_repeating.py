"""Running a compiled step again without its Python, which for a small network takes longer than the arithmetic.

`compile` never does this, since it cannot know what a function's Python depends on. Here the caller vouches that it
depends on nothing that changes: the step takes no arguments, and keeps all its state in tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import nn
from .._compiler.compiled import compile_function
from .._compiler.history import History, Pending
from .._compiler.plan import Plan
from .._core.state import thread
from ..nn.modules import _hooks

_PLAIN_LAYERS = frozenset((
    nn.Sequential, nn.Identity, nn.Linear, nn.Flatten, nn.Unflatten, nn.Embedding, nn.Conv1d, nn.Conv2d, nn.MaxPool1d,
    nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.LayerNorm, nn.ReLU,
    nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.LogSoftmax,
))  # fmt: skip


def is_plain(module: nn.Module) -> bool:
    """Whether only Coldpress's own code runs in it, and does the same at every call."""
    hooked = _hooks.before_forward or _hooks.after_forward or _hooks.before_backward or _hooks.after_backward
    return not hooked and all(
        type(layer) in _PLAIN_LAYERS
        and not any(value for name, value in vars(layer).items() if name.endswith("_hooks") or name == "forward")
        for layer in module.modules()
    )


class Plans(History):
    """Notes the flushes of the call that `Repeated` is watching."""

    watched: list[tuple[Plan | None, Pending]] | None = None

    def plan_for(self, pending: Pending, insist: bool = False) -> Plan | None:
        plan = super().plan_for(pending, insist)
        if self.watched is not None:
            self.watched.append((plan, pending))
        return plan


class Repeated:
    """`step`, compiled. Once two calls in a row have run one plan on the same memory and numbers, only that runs."""

    def __init__(self, step: Callable[[], None], plans: Plans, may_skip: bool) -> None:
        self.compiled, self.plans = compile_function(step, plans), plans
        self.may_skip = may_skip and thread.mode is None
        self.last: tuple[Plan, Pending] | None = None
        self.written: list[Any] | None = None

    def __call__(self) -> None:
        if self.written is not None and self.last is not None:
            for storage in self.written:
                storage.writes += 1
            self.plans.run_plan(*self.last)
        elif self.may_skip:
            self._watch()
        else:
            self.compiled()

    def _watch(self) -> None:
        flushes: list[tuple[Plan | None, Pending]] = []
        self.plans.watched = flushes
        try:
            self.compiled()
        finally:
            self.plans.watched = None
        before, self.last = self.last, None
        if len(flushes) == 1 and (plan := flushes[0][0]) is not None and not plan.results:
            self.last = plan, (pending := flushes[0][1])
            if before is not None and before[0] is plan and before[1].slots == pending.slots:
                self.written = pending.written()
