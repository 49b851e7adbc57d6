"""A primitive's program for given layouts. Eager ops and plans share it, so a shape is lowered once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._base import settings
from .._base.bounded import remember
from .._base.layout import Layout
from .._kernel.kernel import Scalar
from .._runtime.program import Builder, Machine
from .host_calls import host_call
from .primitive import Params, Primitive
from .storage import builder_on, view_of

_MAX_PROGRAMS = 16384
_programs: dict[Hashable, Any] = {}
settings.on_change(_programs.clear)


def cached_program(key: Hashable, build: Callable[..., Any]) -> Any:
    """`build(*key)`."""
    return _programs.get(key) or remember(_programs, key, build(*key), _MAX_PROGRAMS)  # type: ignore[misc]


def as_arguments(operands: Sequence[Any]) -> list[Any]:
    """Layouts as views, and number types as scalars, each in the slot of its place."""
    return [view_of(slot, x) if isinstance(x, Layout) else x and Scalar(slot, x) for slot, x in enumerate(operands)]


def lowered(
    primitive: Primitive,
    params: Params,
    operands: tuple[Any, ...],
    count: int,
    in_place: bool,
    steady: tuple[int, ...],
    machine: Machine | None = None,
) -> Builder:
    arguments, b = as_arguments(operands), builder_on(operands[count].device, steady, len(operands), machine)
    if in_place:  # one view for both tells the kernel that it is working in place
        arguments[0] = arguments[count]
    primitive.lower(b, arguments[count:], arguments[:count], params)
    return b


def _build(primitive: Primitive, params: Params, operands: tuple[Any, ...], count: int, *more: Any) -> Any:
    if primitive.host is not None:
        return host_call(primitive, params, operands, count)
    return lowered(primitive, params, operands, count, *more).finish(len(operands))


def program_of(
    primitive: Primitive,
    params: Params,
    operands: tuple[Any, ...],
    count: int,
    in_place: bool,
    steady: tuple[int, ...] = (),
) -> Any:
    """`operands` are the physical layouts of `count` inputs and then the outputs. `steady` inputs seldom change."""
    return cached_program((primitive, params, operands, count, in_place, steady), _build)
