"""The pure graph that passes work on. Each value is written once, and a use may look at it through any view."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._base.layout import Layout
from .._core.primitive import Params, Primitive
from .._kernel.kernel import Scalar


@dataclass(eq=False, slots=True)
class Value:
    """One state of a storage. It reports `layout`, and lies in memory as `physical`."""

    layout: Layout
    slot: int | None = None  # the storage whose state it is
    physical: Any = None

    def __post_init__(self) -> None:
        self.physical = self.physical or self.layout


class Use(NamedTuple):
    value: Value
    layout: Layout
    offset: int = 0  # in bytes

    @property
    def is_whole(self) -> bool:
        """Whether it sees the value just as the value's producer does."""
        return self.layout is self.value.layout and not self.offset

    @property
    def physical(self) -> Layout:
        return self.value.physical if self.is_whole else self.layout


def whole(value: Value) -> Use:
    return Use(value, value.layout)


@dataclass(eq=False, slots=True)
class Node:
    """A primitive's call. An input is a `Use`, a `Scalar` or None.

    With a `region`, the output is instead `base` with the primitive's result written over that part of it.
    """

    primitive: Primitive
    params: Params
    inputs: list[Any]
    outputs: list[Value]
    origin: str | None = None
    base: Value | None = None
    region: tuple[Layout, int] | None = None

    def uses(self) -> Iterator[Use]:
        yield from (item for item in self.inputs if type(item) is Use)
        if self.base is not None:
            yield whole(self.base)

    @property
    def members(self) -> list[Node]:
        return [self]

    @property
    def is_fusable(self) -> bool:
        return self.primitive.elementwise and not self.primitive.checked and self.region is None


@dataclass(eq=False, slots=True)
class Group:
    """Elementwise nodes of one shape that run as one loop. Only `outputs` reach memory."""

    members: list[Node]
    outputs: list[Value] = field(default_factory=list)

    def uses(self) -> Iterator[Use]:
        inside = {value for node in self.members for value in node.outputs}
        return (use for node in self.members for use in node.uses() if use.value not in inside)


@dataclass(eq=False)
class Graph:
    inputs: dict[int, tuple[Value, int]]  # by slot: the first state of an existing storage, and its offset in bytes
    steps: list[Any]  # nodes, and after fusion groups too
    outputs: dict[int, Value]  # by slot: the last state of each storage that was written, or is new and live

    def verify(self) -> None:
        """Every value is defined once and before its uses, which lie within it."""
        defined = {value for value, _ in self.inputs.values()}
        for step in self.steps:
            for use in step.uses():
                assert use.value in defined, f"a value is used before it is defined in\n{self}"
                size = use.layout.span_bytes
                assert not size or 0 <= use.offset <= use.value.layout.span_bytes - size, (
                    f"a use is out of bounds in\n{self}"
                )
            assert defined.isdisjoint(step.outputs), f"a value is defined twice in\n{self}"
            defined.update(step.outputs)
        assert defined.issuperset(self.outputs.values()), f"an output is never defined in\n{self}"

    def __str__(self) -> str:
        names: dict[Value, str] = {}

        def name(value: Value) -> str:
            return names.setdefault(value, f"%{len(names)}")

        def declared(value: Value) -> str:
            return f"{name(value)}: {value.layout}" + ("" if value.physical is value.layout else " (hidden order)")

        def shown(item: Any) -> str:
            if type(item) is not Use:
                return f"${item.slot}" if type(item) is Scalar else "None"
            return name(item.value) + (
                "" if item.is_whole else f" as {item.layout}" + f" + {item.offset}" * bool(item.offset)
            )

        lines = [f"input {declared(value)}" for value, _ in self.inputs.values()]
        for step in self.steps:
            fused = len(step.members) > 1
            lines += ["fused:"] * fused
            for node in step.members:
                results, call = (
                    ", ".join(map(declared, node.outputs)),
                    f"{node.primitive}({', '.join(map(shown, node.inputs))})",
                )
                place = f" over {shown(Use(node.base, *node.region))}" if node.region else ""
                lines.append(f"{'  ' * fused}{results} = {call}{place}")
        return "\n".join([*lines, f"output {', '.join(map(name, self.outputs.values()))}"])
