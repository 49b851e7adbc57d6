"""Plans as code for the machine in `runtime/machine.py`.

The code prepares the weights and stops. From `measuring` on, it checks the inputs, picks a plan and says how large an
arena that needs, and stops; from there it runs the plan.
"""

from __future__ import annotations

import array
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from .._base.layout import Layout
from .._base.symbolic import is_equal, is_less, smaller, symbol, symbols_of
from .._capture.probing import FreeSize
from .._runtime.linking import Place
from .._runtime.program import WORK_PER_THREAD, Temporary
from .exploring import Range, atom_of
from .image import Texts
from .planning import Call, Input, Plan, Read
from .preparing import Preparation
from .registers import Code, Registers
from .replaying import Check, Count
from .routines import KEPT, WORKSPACE, Launch, Routine, condition_of
from .runtime import layout
from .runtime.layout import CULPRIT, DTYPES, LIMIT, Op

_ANY = 1 << 62
_MISSED = "this library has no code for inputs of these sizes; export the model again with such an example"


class _Label:
    """Stands for the address of the place that holds `(label,)`."""


def _flattened(code: Code) -> Iterator[Any]:
    for item in code:
        yield from _flattened(item) if type(item) is list else [item]


class Assembly:
    def __init__(self, names: Sequence[str], output_count: int, texts: Texts) -> None:
        self.names, self.texts = names, texts
        self.registers = Registers(layout.tensor_register(len(names) + output_count))
        self.most_arguments = 0
        self._slots: list[int] = []
        self._routines: dict[tuple[Routine, int], _Label] = {}
        self._subroutines: Code = []

    def _slot(self, number: int) -> int:
        """The register in which a routine finds an operand. Its workspace is the first, and kept memory the last."""
        self._slots += (self.registers.new() for _ in range(len(self._slots), number + 1))
        return self._slots[number]

    def _require(self, condition: Any, status: int, message: str, culprit: Any = 0, limit: Any = 0) -> Code:
        if not symbols_of(condition) and condition:
            return []
        return [Op.REQUIRE, *map(self.registers.of, (condition, culprit, limit)), status, self.texts.offset_of(message)]

    def _pair(self, place: Place) -> list[int]:
        region, offset = place
        if type(region) is Temporary:
            return [layout.ARENA, self.registers.of(region.offset + offset)]
        base = layout.tensor_register(region.number, layout.DATA) if type(region) is Input else region or layout.ZERO
        return [base, self.registers.of(offset)]

    def _launch(self, launch: Launch, kept: int) -> Code:
        self.most_arguments, of = max(self.most_arguments, len(launch.words)), self.registers.of
        threads = 1 if launch.serial else smaller(launch.tasks, launch.work // WORK_PER_THREAD)
        status, message = launch.failure
        code = [Op.LAUNCH, launch.kernel, of(launch.tasks), of(threads), int(launch.in_bulk), of(launch.turns)]
        code += (status, self.texts.offset_of(message), len(launch.words))
        for slot, added in launch.words:
            number = {WORKSPACE: 0, KEPT: kept}.get(slot) if type(slot) is not int else slot + 1
            code += (layout.ZERO if number is None else self._slot(number), of(added))
        return code

    def _routine(self, routine: Routine, first_kept: int) -> _Label:
        if (routine, first_kept) not in self._routines:
            self._routines[routine, first_kept] = start = _Label()
            code: Code = [(start,)]
            for body, condition in routine.bodies.items():
                other = _Label()
                kept = first_kept + (
                    routine.preparations.index((body.preparation, body.kept_bytes)) if body.preparation else 0
                )
                code += [Op.JUMP_UNLESS, self.registers.of(condition), other] * bool(symbols_of(condition))
                code += [*(self._launch(launch, kept) for launch in body.launches), Op.RETURN, (other,)]
            self._subroutines += [code, self._require(0, layout.SHAPE, _MISSED)]
        return self._routines[routine, first_kept]

    def _call(self, call: Call) -> Code:
        places = [(call.workspace, 0), *call.operands, *call.kept]
        start, where = self._routine(call.routine, 1 + len(call.operands)), self.texts.offset_of_origin(call.origin)
        filled = [
            [self._slot(n), *self._pair(place)]
            for n, place in enumerate(places)
            if place[0] is not None or self._is_read(call, n)
        ]
        return [Op.CALL, start, where, len(filled), filled]

    @staticmethod
    def _is_read(call: Call, slot: int) -> bool:
        return slot > 0 and call.routine.reads(slot - 1)

    def _read(self, read: Read, blocks: list[list[_Label]]) -> Code:
        item, place = read
        if type(item) is Count:
            register, stage = self.registers.new(), Code()
            self.registers.bind(atom_of(item.size), register, stage)
            return [Op.LOAD, register, *self._pair(place), stage]
        flag = self._slot(0)
        test = [Op.LOAD_FLAG, flag, *self._pair(place), Op.JUMP_UNLESS, flag]
        if item.kind in ("if", "loop"):
            blocks.append([_Label(), _Label()])
        middle, end = blocks.pop() if item.kind in ("end", "repeat") else blocks[-1]
        ways: dict[str, Code] = {
            "if": [test, middle],
            "else": [Op.JUMP_UNLESS, layout.ZERO, end, (middle,)],
            "end": [(end,)],
            "loop": [(middle,)],
            "while": [test, end],
            "repeat": [Op.JUMP_UNLESS, layout.ZERO, middle, (end,)],
        }
        return ways[item.kind]

    def _set(self, register: int, first: int, second: int = layout.ZERO) -> Code:
        return [Op.SUM, register, first, second]

    def _plan(self, plan: Plan, free: Sequence[FreeSize]) -> Code:
        variant, stage, other, blocks = plan.variant, Code(), _Label(), list[list[_Label]]()
        for size, each in zip(variant.sizes, free):
            number, axis = each.places[0]
            self.registers.bind(atom_of(size), layout.tensor_register(number, layout.SHAPE_WORD + axis), stage)
        code: Code = [stage, Op.JUMP_UNLESS, self.registers.of(condition_of(variant.guards)), other]
        if variant.refusal is not None:
            given = " and ".join(f"{each.name} = {mark}" for each, mark in zip(free, (CULPRIT, LIMIT)))
            message = f"the model does not take inputs of these sizes ({given}): {variant.refusal}"
            return [code, self._require(0, layout.SHAPE, message, *variant.sizes[:2]), (other,)]
        code += [self._set(layout.NEEDED, self.registers.of(plan.arena_bytes)), Op.STOP]
        for item in plan.items:
            if type(item) is Check:
                code += self._require(item.condition, layout.FAILED, item.message)
            else:
                code += self._call(item) if type(item) is Call else self._read(item, blocks)
        for number, (place, access) in enumerate(zip(plan.outputs, variant.replay.outputs), len(self.names)):
            field, own = functools.partial(layout.tensor_register, number), access.layout
            values = {layout.DTYPE: DTYPES[own.dtype._name], layout.RANK: len(own.shape)}
            values |= {layout.BYTES: own.numel * own.dtype.itemsize, **dict(enumerate(own.shape, layout.SHAPE_WORD))}
            code += [self._set(field(word), self.registers.of(value)) for word, value in values.items()]
            code += self._set(field(layout.DATA), *self._pair(place))
        return [code, Op.STOP, (other,)]

    def _input_checks(self, examples: Sequence[Layout], free: Sequence[FreeSize], ranges: Sequence[Range]) -> Code:
        stage, checks = Code(), Code()
        named = {place: (each, bounds) for each, bounds in zip(free, ranges) for place in each.places}

        @functools.cache
        def given(number: int, word: int) -> Any:
            value = symbol("given", -_ANY, _ANY)
            self.registers.bind(atom_of(value), layout.tensor_register(number, word), stage)
            return value

        def require(condition: Any, status: int, message: str, *numbers: Any) -> None:
            checks.append(self._require(condition, status, f"the input {self.names[number]!r} {message}", *numbers))

        for number, example in enumerate(examples):
            dtype, rank, size = example.dtype._name, len(example.shape), example.dtype.itemsize
            shown = ", ".join(
                named[number, a][0].name if (number, a) in named else str(n) for a, n in enumerate(example.shape)
            )
            told, shape = given(number, layout.DTYPE), f"must have the shape ({shown})"
            require(
                is_equal(told, DTYPES[dtype]),
                layout.TYPE,
                f"must be of {dtype} (type {DTYPES[dtype]}), not of type {CULPRIT}",
                told,
            )
            told = given(number, layout.RANK)
            require(is_equal(told, rank), layout.SHAPE, f"{shape}, but it has {CULPRIT} dimensions", told)
            for axis, fixed in enumerate(example.shape):
                told, but = given(number, layout.SHAPE_WORD + axis), f"but its size along axis {axis} is {CULPRIT}"
                each, bounds = named.get((number, axis), (None, None))
                if each is None or bounds is None:
                    require(is_equal(told, fixed), layout.SHAPE, f"{shape}, {but}", told)
                elif each.places[0] != (number, axis):
                    first = given(each.places[0][0], layout.SHAPE_WORD + each.places[0][1])
                    require(
                        is_equal(told, first), layout.SHAPE, f"{shape} with {each.name} = {LIMIT}, {but}", told, first
                    )
                else:
                    within = smaller(is_less(bounds.least - 1, told), is_less(told, bounds.most + 1))
                    require(
                        within,
                        layout.SHAPE,
                        f"{shape} with {each.name} from {bounds.least} to {bounds.most}, {but}",
                        told,
                    )
                    is_in_step = is_equal((told - bounds.usual) % bounds.step, 0)
                    steps = f"with {each.name} in steps of {bounds.step} from {bounds.usual}"
                    require(is_in_step, layout.SHAPE, f"{shape} {steps}, {but}", told)
                size *= told if each else fixed
            told = given(number, layout.BYTES)
            require(is_equal(told, size), layout.SHAPE, f"has {CULPRIT} bytes, but its shape needs {LIMIT}", told, size)
            is_null = smaller(is_equal(given(number, layout.DATA), 0), is_less(0, size))
            require(1 - is_null, layout.ARGUMENT, "has a null pointer for its data")
        return [stage, checks]

    def code(
        self,
        preparation: Preparation,
        plans: Sequence[Plan],
        examples: Sequence[Layout],
        free: Sequence[FreeSize],
        ranges: Sequence[Range],
    ) -> tuple[array.array[int], int]:
        """The words, and where measuring starts."""
        measuring = _Label()
        code = [
            [*map(self._call, preparation.calls)],
            Op.STOP,
            (measuring,),
            self._input_checks(examples, free, ranges),
        ]
        code += [
            *(self._plan(plan, free) for plan in plans),
            self._require(0, layout.SHAPE, _MISSED),
            self._subroutines,
        ]
        words, addresses = Code(), {}
        for item in _flattened(code):
            if type(item) is tuple:
                addresses[item[0]] = len(words)
            else:
                words.append(item)
        return array.array("i", [addresses[w] if type(w) is _Label else w for w in words]), addresses[measuring]
