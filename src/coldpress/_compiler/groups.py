"""A fused group's program. It is built from a description that names no value, so that like groups share it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._backends.cpu.attention import attend
from .._base.layout import Layout
from .._core.lowering import as_arguments, cached_program
from .._core.primitive import Params
from .._core.storage import builder_on, view_of
from .._kernel.kernel import Scalar, View
from .._loops.epilogue import Epilogue
from .._loops.formula import Formula
from .._loops.mapping import map_formula
from .._ops.moments import moments
from .._ops.products import flipped
from .._runtime.program import Builder, Machine, Program, Temporary
from .graph import Group, Use, Value


class _Member(NamedTuple):
    """Values are numbered: the group's operands first, and then its members' results in order."""

    primitive: Any
    params: Params
    arguments: tuple[int | None, ...]
    seen_as: tuple[Any, ...]  # each argument's layout, or a number's type
    results: tuple[tuple[int, Layout], ...]  # numbered from the first member's first


def describe_group(group: Group, steady: set[Value]) -> tuple[tuple[Any, ...], list[Any]]:
    """`lowered_group`'s arguments, and the operands. Its slots are those, and then the group's outputs."""
    inside = {value: number for number, value in enumerate(value for node in group.members for value in node.outputs)}
    operands = list(
        dict.fromkeys(
            x for node in group.members for x in node.inputs if x and (type(x) is Scalar or x.value not in inside)
        )
    )
    numbers = {x: number for number, x in enumerate(operands)}
    members = tuple(
        _Member(
            node.primitive,
            node.params,
            tuple([x and (numbers[x] if x in numbers else len(operands) + inside[x.value]) for x in node.inputs]),
            tuple([x and (x.kind if type(x) is Scalar else x.layout) for x in node.inputs]),
            tuple([(len(operands) + inside[value], value.physical) for value in node.outputs]),
        )
        for node in group.members
    )
    described = tuple([x.kind if type(x) is Scalar else x.physical for x in operands])
    outputs = tuple([len(operands) + inside[value] for value in group.outputs])
    packs = group.members[0].primitive.packs
    steady_slots = tuple(
        [number for number, x in enumerate(operands) if packs and type(x) is Use and x.value in steady]
    )
    return (group.kind, members, described, outputs, steady_slots), operands


def lowered_group(
    kind: str,
    members: tuple[_Member, ...],
    operands: tuple[Any, ...],
    outputs: tuple[int, ...],
    steady: tuple[int, ...],
    machine: Machine | None = None,
) -> Builder:
    b = builder_on(members[0].results[0][1].device, steady, len(operands) + len(outputs), machine)
    fused = _Fused(members, operands, outputs, b)
    getattr(fused, kind)()
    return fused.b


def _build(*description: Any) -> Program:
    return lowered_group(*description).finish(len(description[2]) + len(description[3]))


def program_of_group(*description: Any) -> Program:
    return cached_program(description, _build)


class _Fused:
    """A method for each kind of group."""

    def __init__(self, members: Sequence[_Member], operands: Sequence[Any], outputs: Sequence[int], b: Builder) -> None:
        self.members, self.outputs, self.b = members, outputs, b
        self.layouts = dict(result for member in members for result in member.results)
        self.views: dict[Any, Any] = {None: None, **dict(enumerate(as_arguments(operands)))}
        self.views.update(
            (number, view_of(slot, self.layouts[number])) for slot, number in enumerate(outputs, len(operands))
        )

    def view(self, number: int) -> View:
        """Of a result, which gets room in the arena if it is not an output."""
        if number not in self.views:
            self.views[number] = view_of(Temporary(self.layouts[number].span_bytes), self.layouts[number])
        return self.views[number]

    def formula(self, members: Sequence[_Member], wanted: Sequence[int]) -> tuple[Formula, list[Any]]:
        """The elementwise `members` as one formula, and its operands."""
        own, shape = [number for member in members for number, _ in member.results], members[0].results[0][1].shape
        arguments = []
        for member in members:
            known = [n if n in own else self.operand(n, layout) for n, layout in zip(member.arguments, member.seen_as)]
            arguments.append(known + member.primitive.extra_operands(tuple(shape)))
        operands = list(dict.fromkeys(x for items in arguments for x in items if type(x) is not int))
        places = {x: place for place, x in enumerate([*operands, *own])}
        terms = [
            member.primitive.term(member.seen_as, member.params)._replace(arguments=tuple(places[x] for x in items))
            for member, items in zip(members, arguments)
        ]
        return Formula(tuple(terms), tuple(places[number] for number in wanted)), operands

    def operand(self, number: Any, seen_as: Any) -> Any:
        if number not in self.layouts:
            return self.views[number]
        return (
            self.view(number).reshaped(seen_as.shape)
            if seen_as.shape != self.layouts[number].shape
            else self.view(number)
        )

    def alone(self, member: _Member, **more: Any) -> Any:
        """Lower a member by its own kernel. With `more` arguments, only by the CPU's, which may decline."""
        inputs = [*map(self.operand, member.arguments, member.seen_as)]
        outputs = [self.view(number) for number, _ in member.results]
        if more:
            return member.primitive.kernels["cpu"](self.b, *outputs, *inputs, **dict(member.params), **more)
        return member.primitive.lower(self.b, outputs, inputs, member.params)

    def work(self, members: Sequence[_Member], wanted: Sequence[int]) -> Epilogue:
        return Epilogue(*self.formula(members, wanted), [self.view(number) for number in wanted])

    def pointwise(self) -> None:
        map_formula(self.b, *self.work(self.members, self.outputs)[:3])

    def reduction(self) -> None:
        *producers, last = self.members
        formula, operands = self.formula(producers, last.arguments)  # type: ignore[arg-type]
        last.primitive.reduce_formula(
            self.b, self.view(last.results[0][0]), formula, operands, last.seen_as[0], **dict(last.params)
        )

    def epilogue(self) -> None:
        head, *rest = self.members
        summing = rest.pop() if rest[-1].primitive is moments else None
        (product, layout), *_ = head.results
        made = {number for member in rest for number, _ in member.results}
        wanted = [
            number for number in sorted(made) if number in self.outputs or (summing and number in summing.arguments)
        ]
        for number in wanted:  # the product adds up where a result will replace it
            other = self.layouts[number]
            if (
                product not in self.views
                and not (summing and product in summing.arguments)
                and (other is layout or (other.contiguous and layout.contiguous and other.dtype is layout.dtype))
            ):
                self.views[product] = self.view(number).restrided(layout.shape, layout.strides)
        shape = self.layouts[wanted[0]].shape if wanted else layout.shape

        def joins(work: Epilogue) -> bool:
            aligned = work.arranged(
                lambda x: x.expanded(shape) if shape == layout.shape else x.expanded(shape).reshaped(layout.shape)
            )
            return aligned is not None and layout.numel > 0 and self.alone(head, epilogue=aligned) is not NotImplemented

        if summing is not None:
            sums = [number for number, _ in summing.results]
            formula, operands = self.formula([*rest, summing], [*wanted, *sums])
            if joins(Epilogue(formula, operands, [*map(self.view, wanted)], [*map(self.view, sums)])):
                return
        if not (rest and joins(self.work(rest, wanted))):
            self.alone(head)
            if rest:
                map_formula(self.b, *self.work(rest, wanted)[:3])
        if summing is not None:
            self.alone(summing)

    def attention(self) -> None:
        scoring, *adjusting, softmax, mixing = self.members
        raw, weights = self.view(scoring.results[0][0]), softmax.results[0][0]
        work = self.work(adjusting, softmax.arguments) if adjusting else None  # type: ignore[arg-type]
        (q, k, v), flips = (
            (self.views[n] for n in (*scoring.arguments[:2], mixing.arguments[1])),
            dict(scoring.params)["flips"],
        )
        operands = flipped(q, flips[0]), flipped(k, flips[1]), flipped(v, dict(mixing.params)["flips"][1])
        aligned = work and work.arranged(lambda x: x.expanded(raw.shape))
        out, masked = self.view(mixing.results[0][0]), dict(softmax.params)["masked"]
        if (
            attend(self.b, out, self.views.get(weights), *operands, aligned, raw.expanded(raw.shape), masked)
            is NotImplemented
        ):
            self.alone(scoring)
            if work is not None:
                map_formula(self.b, *work[:3])
            self.alone(softmax)
            self.alone(mixing)
