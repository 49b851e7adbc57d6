"""The pure graph that passes work on. Each value is written once, and a use may look at it through any view."""

from __future__ import annotations

import collections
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
    repeats: bool = False  # an earlier node, to save memory

    def uses(self) -> list[Use]:
        found = [item for item in self.inputs if type(item) is Use]
        return found if self.base is None else [*found, whole(self.base)]

    def replace_values(self, replacements: dict[Value, Value]) -> None:
        self.inputs = [
            Use(replacements[x.value], x.layout, x.offset) if type(x) is Use and x.value in replacements else x
            for x in self.inputs
        ]
        self.base = self.base and replacements.get(self.base, self.base)

    @property
    def members(self) -> list[Node]:
        return [self]

    @property
    def is_fusable(self) -> bool:
        return self.primitive.elementwise and not self.primitive.checked and self.region is None


@dataclass(eq=False, slots=True)
class Group:
    """Nodes that run as one kernel. Only `outputs` reach memory.

    By `kind`, they are elementwise nodes of one shape ("pointwise"); those and then a "reduction"; a product or a
    convolution and then those ("epilogue"); or a product, those, a softmax and a product ("attention").
    """

    members: list[Node]
    outputs: list[Value] = field(default_factory=list)
    kind: str = "pointwise"
    _uses: list[Use] | None = None  # found once the members are settled

    @property
    def origin(self) -> str | None:
        return self.members[0].origin

    def uses(self) -> list[Use]:
        if self._uses is None:
            inside = {value for node in self.members for value in node.outputs}
            self._uses = [use for node in self.members for use in node.uses() if use.value not in inside]
        return self._uses


@dataclass(eq=False)
class Graph:
    inputs: dict[int, tuple[Value, int]]  # by slot: the first state of an existing storage, and its offset in bytes
    steps: list[Any]  # nodes, and after fusion groups too
    outputs: dict[int, Value]  # by slot: the last state of each storage that was written, or is new and live
    steady_slots: frozenset[int] = frozenset()  # storages and numbers that seldom change
    numbers: dict[int, Any] = field(default_factory=dict)  # by slot, those that may be taken to stay equal
    equal_slots: list[tuple[int, int]] = field(default_factory=list)  # the pairs that have been
    hoisted: list[Node] = field(default_factory=list)  # they run before the steps, when a steady slot has changed

    def steady_inputs(self) -> set[Value]:
        return {value for slot, (value, _) in self.inputs.items() if slot in self.steady_slots}

    def last_uses(self) -> dict[Value, int]:
        return {use.value: number for number, step in enumerate(self.steps) for use in step.uses()}

    def reader_counts(self) -> collections.Counter[Value]:
        """The caller counts as one."""
        return collections.Counter([*(use.value for step in self.steps for use in step.uses()), *self.outputs.values()])

    def verify(self) -> None:
        """Every value is defined once and before its uses, which lie within it."""
        defined = {value for value, _ in self.inputs.values()}
        for step in (*self.hoisted, *self.steps):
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
        hoisted = [Group(self.hoisted, kind="steady")] if self.hoisted else []
        for step in (*hoisted, *self.steps):
            fused = step in hoisted or len(step.members) > 1
            lines += [f"{step.kind}:"] if fused else []
            for node in step.members:
                results, call = (
                    ", ".join(map(declared, node.outputs)),
                    f"{node.primitive}({', '.join(map(shown, node.inputs))})",
                )
                place = f" over {shown(Use(node.base, *node.region))}" if node.base and node.region else ""
                lines.append(f"{'  ' * fused}{results} = {call}{place}")
        return "\n".join([*lines, f"output {', '.join(map(name, self.outputs.values()))}"])
