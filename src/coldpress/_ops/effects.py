"""Effects: Python that acts on tensors when their turn comes, which in a compiled function is when its plan runs.

Collectives are made of these, so they are steps of a plan and do not split it. The action is named by a number that
is a run-time input, so records that differ only in their actions match.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._base.dtypes import uint8
from .._base.layout import Layout, packed
from .._core.dispatch import apply, apply_into
from .._core.primitive import primitive
from .._core.state import changed
from .._core.tensor import Tensor

Action = Callable[[Sequence[Tensor], Sequence[Tensor]], None]
_NOTHING = (packed(uint8, (0,)),)
_actions: dict[int, Action] = {}
_next_ticket = itertools.count(1).__next__


@primitive(checked=True)
def _effect(
    ticket: type, *inputs: Layout, like: tuple[Layout, ...], early: bool, on_device: bool
) -> tuple[Layout, ...]:
    return like


_effect.has_effects = True


@_effect.on_host
def _(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    action = _actions.pop(operands[0], None)
    if action is None:
        raise RuntimeError("a collective can run only once, so it cannot be under vmap or compile(check=True)")
    with changed(mode=None, grad_enabled=False):
        action(operands[1:], outputs)


def _ticket(action: Action) -> int:
    _actions[ticket := _next_ticket()] = action
    return ticket


def effect(
    action: Action,
    inputs: Sequence[Tensor] = (),
    like: Sequence[Layout] = (),
    *,
    early: bool = False,
    on_device: bool = False,
) -> list[Tensor]:
    """New tensors that `action(inputs, outputs)` fills. It must keep neither, since a plan reuses their memory.

    Effects run in order. But a plan moves those that are `early` up to where their inputs are ready, past the others.
    The action gets copies on the CPU of a GPU's tensors, unless it works `on_device`.
    """
    found = apply(
        _effect,
        (_ticket(action), *inputs),
        (("like", tuple(like) or _NOTHING), ("early", early), ("on_device", on_device)),
    )
    return [found] if isinstance(found, Tensor) else found


def effect_into(action: Action, targets: Sequence[Tensor], *, on_device: bool = False) -> None:
    """`effect`, where the outputs replace the contents of `targets`."""
    like = tuple([target._layout.packed() for target in targets])
    with changed(grad_enabled=False):
        apply_into(_effect, (_ticket(action),), (("like", like), ("early", False), ("on_device", on_device)), *targets)
