"""A capture, run again through the type rules alone, with sizes that may be symbolic.

The result is a list of items: stretches of ops as the recorder would have noted them, and what comes between those.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.layout import Layout, packed, strided
from .._base.sizes import ceil_div
from .._base.symbolic import Real, Symbolic, bounds, is_less, larger, smaller, symbol, symbols_of
from .._capture.formulas import Formula, Formulas, Size
from .._capture.probing import FreeSize
from .._capture.program import Call, CaptureError, Like, Program, Value, Varying, leaves
from .._capture.tracing import RANDOM, Vocabulary, Whole
from .._compiler.trie import Access, Entry
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._ops import views
from .._ops.choosing import surviving_boxes, true_places
from .._ops.control import mark
from .._ops.conversion import convert
from .._ops.indexing import nonzero
from .._ops.memory import reinterpreted
from .._ops.subscripts import sliced
from .._readers.layers import non_max_suppression
from .constants import Constants

_WHOLES = [
    Whole("mark", mark),
    Whole("sliced", sliced, lambda given: None if any(True for _ in leaves(given["parts"], Tensor)) else given),
    Whole("nonzero", nonzero),
    Whole("non_max_suppression", non_max_suppression),
    Whole("as_strided", views.as_strided),
    Whole("reinterpreted", reinterpreted),
]
_OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "/": operator.truediv, "**": operator.pow, "min": smaller, "max": larger,
}  # fmt: skip


def vocabulary(scopes: dict[Any, Any], has_free_sizes: bool) -> Vocabulary:
    abilities = ["runs_kernels", "marks_control", *["serves_any_size"] * has_free_sizes]
    return Vocabulary(_WHOLES, scopes, [non_max_suppression], abilities)


class Stretch(list[Entry]):
    """Ops with nothing between them."""


class Control(NamedTuple):
    kind: str  # as `mark` has them
    slot: int | None = None  # of the flag that "if" and "while" test


class Count(NamedTuple):
    """From here on, `size` has the value that is stored in `slot`."""

    size: Symbolic
    slot: int
    capacity: Any
    examples: Sequence[int]  # in the capture's runs


class Check(NamedTuple):
    condition: Any
    message: str


def _where(call: Call) -> str:
    return f"{f' in {call.scope!r}' if call.scope else ''}{f' ({call.origin})' if call.origin else ''}"


class Replay:
    def __init__(self, program: Program, free: Sequence[FreeSize], sizes: Sequence[Any], constants: Constants) -> None:
        self.constants, self.formulas = constants, Formulas(program)
        self.items: list[Any] = []
        self.layouts: dict[int, Layout] = {}  # of each storage but the constants, by slot
        self.numbers: dict[int, Any] = {}
        self.counted: list[Count] = []
        self.on_count: Any = None
        self._program, self._accesses = program, dict[Value, Access]()
        self._written = {value.root for call in program.calls for value in call.written}
        self._blocks: list[tuple[object, list[Access]]] = []  # the open branches and loops, with their results
        self._homes: dict[int, tuple[object, ...]] = {}  # the blocks that were open when each storage was made
        self._call: Call | None = None
        shapes = [list(value.shape) for value in program.inputs]
        for each, size in zip(free, sizes):
            for number, axis in each.places:
                shapes[number][axis] = size
        self.inputs = [self._new(packed(value.dtype, shape)) for value, shape in zip(program.inputs, shapes)]
        self.outputs: list[Access] = []

    def run(self) -> None:
        program = self._program
        for value, access in zip(program.inputs, self.inputs):
            self._accesses[value] = self._copied(access) if value in self._written else access
        for self._call in program.calls:
            self._replay(self._call)
        self._call = None
        for access in map(self._access, leaves(program.outputs, Value)):
            is_own = access.slot >= len(self.inputs)
            self.outputs.append(access if is_own and access.layout.contiguous else self._copied(access))

    def _slot(self) -> int:
        return len(self.layouts) + len(self.numbers)

    def _new(self, layout: Layout) -> Access:
        slot = self._slot()
        self.layouts[slot], self._homes[slot] = layout, tuple(block for block, _ in self._blocks)
        return Access(slot, layout, 0, None)

    def _apply(
        self, primitive: Primitive, inputs: Sequence[Any], params: Any = (), targets: Sequence[Access] = ()
    ) -> Any:
        entry, operands = Entry(), []
        for item in inputs:
            if item is not None and type(item) is not Access:
                slot = self._slot()
                self.numbers[slot], item = item, (slot, {Symbolic: int, Real: float}.get(type(item), type(item)))
            operands.append(item)
        described = [x.layout if type(x) is Access else x and x[1] for x in operands]
        entry.results = primitive.infer(described, params, [target.layout for target in targets])
        results = [] if targets else [self._new(layout) for layout in entry.results]
        entry.primitive, entry.params, entry.inputs, entry.targets = primitive, params, tuple(operands), tuple(targets)
        entry.slot_count, entry.origin = self._slot(), (self._call.scope or self._call.origin) if self._call else None
        if not self.items or type(self.items[-1]) is not Stretch:
            self.items.append(Stretch())
        self.items[-1].append(entry)
        return results

    def _copied(self, source: Access, order: Any = None) -> Access:
        return self._apply(convert, [source], (("like", source.layout.packed(order=order)),))[0]

    def _copy(self, source: Any, goal: Access) -> None:
        self._apply(convert, [source], (("like", goal.layout.packed()),), [goal])

    def _refuse(self, what: str) -> None:
        raise CaptureError(f"the model {what}{_where(self._call) if self._call else ''}")

    def _constant(self, value: Value) -> Access:
        assert value.tensor is not None
        slot = self.constants.slot_of(value.tensor, value.is_learned)
        access = Access(slot, self.constants.tensors[slot]._layout, 0, None)
        if value in self._written and value.kind == "weight":
            self._refuse(f"changes its own {value.name!r}, but a library keeps no state; pass it in and return it")
        if value in self._written and self._blocks:
            self._refuse("writes, within a branch or a loop, to a tensor that was made from Python's numbers")
        if value.elements is not None:
            access = self._copied(access)
            for place, element in enumerate(value.elements):
                if isinstance(element, Varying):
                    cell = Access(access.slot, access.layout.packed(()), place * value.dtype.itemsize, None)
                    self._copy(self._argument(element), cell)
            return access
        return self._copied(access, access.layout.order) if value in self._written else access

    def _access(self, value: Value) -> Access:
        access = self._accesses.get(value)
        home = self._homes.get(access.slot, ()) if access else ()
        is_gone = home != tuple(block for block, _ in self._blocks[: len(home)])
        if value.tensor is not None and (access is None or is_gone):
            access = self._accesses[value] = self._constant(value)
        elif is_gone:
            self._refuse("uses a tensor that was made within a branch or a loop, and not returned from it")
        assert access is not None
        return access

    def _size(self, term: Any) -> Any:
        if isinstance(term, Size):
            return self._accesses[term.value].layout.shape[term.axis]
        if isinstance(term, Formula):
            return _OPERATORS[term.operator](self._size(term.left), self._size(term.right))
        return term

    def _argument(self, item: Any) -> Any:
        if isinstance(item, Varying):
            return self._size(self.formulas.explain(item, self._call))
        if isinstance(item, Like):
            return packed(item.dtype, self._argument(item.shape), item.order)
        if isinstance(item, slice):
            return slice(*self._argument((item.start, item.stop, item.step)))
        if isinstance(item, tuple):
            parts = map(self._argument, item)
            return type(item)(*parts) if hasattr(item, "_fields") else tuple(parts)
        return self._access(item) if isinstance(item, Value) else item

    def _replay(self, call: Call) -> None:
        kind, _, name = call.name.partition(".")
        if kind == "primitive" and name in RANDOM:
            self._refuse("draws random numbers, which a library cannot; pass them in as an input")
        if kind == "primitive" and call.op.host is not None:
            self._refuse(f"uses {name}, which NumPy computes, and which so cannot be in a library")
        given = {key: self._argument(tuple(x) if type(x) is list else x) for key, x in call.arguments.items()}
        if kind == "primitive":
            results = self._apply(
                call.op, given.pop("inputs"), tuple(given.items()), [*map(self._access, call.written)]
            )
        elif kind == "view":
            results = [self._view(call.op, *given["inputs"])]
        else:
            results = getattr(self, f"_on_{kind}")(**given)
        self._accesses.update(zip(leaves(call.results, Value), results))

    def _view(self, op: Any, x: Access, *arguments: Any) -> Access:
        call = self._call
        assert call is not None
        if op is views.subscript:  # nothing else would notice that a count is zero
            for pick, size in zip((pick for pick in arguments[0] if pick is not None), x.layout.shape):
                if type(pick) is not tuple and any(symbols_of(size) & each.size.symbols for each in self.counted):
                    condition = is_less(larger(pick, -pick - 1), size)
                    self.items.append(Check(condition, f"index {pick} is out of bounds{_where(call)}"))
        layout, skip = op.rule(x.layout, *arguments)
        if len(layout.shape) != call.results.ndim:  # `squeeze` at a size of 1
            sizes = self._argument(call.results.shape)
            layout, skip = views._view.rule(x.layout, sizes)
        return Access(x.slot, layout, x.offset + skip * layout.dtype.itemsize, None)

    def _on_sliced(self, input: Access, parts: Sequence[Any]) -> list[Access]:
        def clipped(end: Any, default: Any) -> Any:
            return default if end is None else larger(end + size, 0) if end < 0 else smaller(end, size)

        picks, sizes = [], iter(input.layout.shape)
        for part in parts:
            size = 0 if part is None else next(sizes)
            if type(part) is slice:
                start, step = clipped(part.start, 0), 1 if part.step is None else part.step
                part = start, ceil_div(larger(clipped(part.stop, size) - start, 0), step), step
            picks.append(part)
        return [self._view(views.subscript, input, tuple(picks))]

    def _on_as_strided(self, input: Access, size: Any, stride: Any, storage_offset: Any) -> list[Access]:
        layout = input.layout.viewed(size, stride)
        offset = input.offset if storage_offset is None else storage_offset * layout.dtype.itemsize
        whole = self.layouts.get(input.slot) or self.constants.tensors[input.slot]._layout
        if min(offset, *layout.shape, *layout.strides) < 0 or offset + layout.span_bytes > whole.span_bytes:
            raise RuntimeError(f"as_strided: size {size} and stride {stride} do not fit {whole}")
        return [Access(input.slot, layout, offset, None)]

    def _on_reinterpreted(self, input: Access, dtype: dtypes.DType) -> list[Access]:
        old, new, shape, strides = (
            input.layout.dtype.itemsize,
            dtype.itemsize,
            tuple(input.layout.shape),
            input.layout.strides,
        )
        if old != new:
            shape, strides = (*shape[:-1], shape[-1] * old // new), (*(step * old // new for step in strides[:-1]), 1)
        return [input._replace(layout=strided(dtype, shape, strides))]

    def _cut(self, rows: Access, count: Access) -> Access:
        """The first `count` of the rows."""
        assert self._call is not None
        capacity, *rest = rows.layout.shape
        seen = next(leaves(self._call.results, Value)).shape[0]
        size: Any = symbol(f"count{len(self.counted) + 1}", 0, int(bounds(capacity)[1]))
        self.counted.append(Count(size, count.slot, capacity, seen.values if isinstance(seen, Varying) else [seen]))
        self.items.append(self.counted[-1])
        self.on_count(self.counted[-1])
        return rows._replace(layout=rows.layout.packed((size, *rest)))

    def _on_nonzero(self, input: Access, as_tuple: bool) -> list[Access]:
        mask = input._replace(layout=input.layout.viewed((1,), (1,))) if as_tuple and not input.layout.shape else input
        rows = self._cut(*self._apply(true_places, [mask]))
        if not as_tuple:
            return [rows]
        column = rows.layout.viewed(rows.layout.shape[:1], rows.layout.strides[:1])
        return [self._copied(Access(rows.slot, column, 8 * dim, None)) for dim in range(rows.layout.shape[1])]

    def _on_non_max_suppression(
        self, boxes: Access, scores: Access, limit: Any, iou_threshold: float, score_threshold: float | None
    ) -> list[Access]:
        floats = [
            self._apply(convert, [x], (("like", x.layout.packed(dtype=dtypes.float32)),))[0] for x in (boxes, scores)
        ]
        settings = float(iou_threshold), -float("inf") if score_threshold is None else float(score_threshold)
        limit = larger(smaller(limit, scores.layout.shape[2]), 0)
        return [self._cut(*self._apply(surviving_boxes, [*floats, *settings], (("limit", limit),)))]

    def _on_mark(self, kind: str, tensors: Sequence[Access]) -> list[Access]:
        if kind in ("if", "while"):
            flag = self._copied(tensors[0])
            self.items.append(Control(kind, flag.slot))
            self._blocks += [(object(), [])] * (kind == "if")
            return [flag]
        block = self._blocks.pop() if kind != "loop" else None
        results = block[1] if block and kind != "else" else [self._new(each.layout.packed()) for each in tensors]
        self._blocks += filter(None, [block])
        # All are read before any is written, since a loop may exchange its values.
        for source, goal in zip([*map(self._copied, tensors)] if kind == "repeat" else tensors, results):
            if source.layout.shape != goal.layout.shape:
                raise RuntimeError(f"a branch or a loop gives both {goal.layout} and {source.layout}")
            self._copy(source, goal)
        self.items.append(Control(kind))
        self._blocks[len(self._blocks) - bool(block) :] = [(object(), results)] * (kind in ("loop", "else"))
        return results
