"""Running what a fold has recorded: each step once, on operands gathered from wherever they lie."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base import dtypes
from ..._base.layout import Layout
from ..._core import tape
from ..._core.interop import copy_of_array, peek
from ..._core.primitive import Params, Primitive
from ..._core.state import changed, thread
from ..._core.tensor import Tensor, alias, uninitialised
from ..batching import laid_out
from ..rules import run_batched
from .nodes import GatherNode, GivenNode, PoolNode, ViewsNode
from .values import ROW_BITS, Group


def padded(count: int) -> int:
    """At most an eighth more. Each new size has every op lowered anew, which would cost more than the spare rows."""
    unit = 1 << max(count.bit_length() - 4, 0)
    return -(-count // unit) * unit


class Shared:
    """An operand that is the same for a whole step, such as a weight."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.storage, self.layout, self.is_tracked = (
            tensor,
            tensor._storage,
            tensor._layout,
            tape.is_tracked(tensor),
        )

    def checked(self) -> Tensor:
        if self.tensor._storage is not self.storage or self.tensor._layout is not self.layout:
            raise RuntimeError("fold: a weight's data or shape was replaced after the function had used it")
        return self.tensor


class Given(list[Any]):
    """An operand that is an ordinary tensor, and another in each op. Each is copied at once, so it may change later."""

    def __init__(self, layout: Layout, is_tracked: bool, first_node: int) -> None:
        self.layout, self.is_tracked, self.first_node, self.data = layout, is_tracked, first_node, bytearray()

    def add(self, x: Tensor) -> None:
        layout, storage = self.layout, x._storage
        is_plain = layout.contiguous and storage.unsettled is None and layout.numel and x.is_cpu
        self.data += ctypes.string_at(storage.address + x._offset, layout.span_bytes) if is_plain else peek(x).tobytes()
        self.append(self._source(x) if self.is_tracked else None)

    def _source(self, x: Tensor) -> tuple[Any, Layout | None, int]:
        """The gradient of a row that the function itself took, as in `table[word]`, goes straight to the table."""
        edge, table, size = tape.edge_of(x), x._base, self.layout.span_bytes
        if table is None or table._storage is not x._storage or edge[0].sequence < self.first_node or edge[0].hooks:
            return edge, None, 0
        whole, skip = table._layout, x._offset - table._offset
        is_row = self.layout.contiguous and whole.contiguous and whole.dtype is self.layout.dtype and size > 0
        if not is_row or skip % size or whole.span_bytes % size or not 0 <= skip < whole.span_bytes:
            return edge, None, 0
        return tape.edge_of(table), whole, skip // size

    def stacked(self, size: int) -> Tensor:
        layout = self.layout
        self.data += self.data[: len(self.data) // len(self)] * (size - len(self))
        whole = copy_of_array(np.frombuffer(self.data, dtypes.to_numpy(layout.dtype)).reshape(size, *layout.shape))
        whole = whole.to(layout.device)
        return tape.attach(whole, GivenNode(self, whole._layout)) if self.is_tracked else whole


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    """Like ops. An operand is a constant, `Shared`, a uniform `Group`, `Given`, or a list of places."""

    primitive: Primitive
    params: Params
    grad_enabled: bool
    operands: list[Any]
    results: list[Group]
    varying: list[tuple[int, list[Any]]]  # the operands that have an entry for each op, by position


class _Pool:
    """A copy of each group of one kind whose rows are wanted out of order, so that one lookup serves them all."""

    def __init__(self) -> None:
        self.size = 0
        self.starts: dict[int, int] = {}  # by group's number
        self.rows: Any = None
        self.edge: Any = None

    def gather(self, newcomers: Sequence[Group], index: Tensor) -> Tensor:
        with changed(grad_enabled=False):
            for group in newcomers:
                whole, start = group.whole, self.starts[group.first >> ROW_BITS]
                if self.rows is None:
                    self.rows = uninitialised(group.layout.packed((padded(self.size), *group.layout.shape)))
                self.rows[start : start + len(whole)].copy_(whole)
                if group.is_tracked:
                    self.edge = PoolNode(self.edge, whole, start, self.rows._layout), 0
            taken = self.rows.index_select(0, index)
        if self.edge is not None and thread.grad_enabled:
            self.edge = GatherNode(self.edge, index, self.rows._layout, taken._layout), 0
            tape.attach(taken, self.edge[0], 1)
        return taken


@dataclasses.dataclass
class _Gather:
    pool: _Pool
    newcomers: list[Group]  # that no earlier step has wanted from the pool
    index: Tensor


@dataclasses.dataclass
class _Whole:
    group: Group


def _located(places: list[int], groups: Sequence[Group], pools: dict[Any, _Pool]) -> _Gather | _Whole:
    count, group = len(places), groups[places[0] >> ROW_BITS]
    found = np.fromiter(places, np.int64, count)
    if count == (group.root or group).count and np.array_equal(found, np.arange(group.first, group.first + count)):
        return _Whole(group)
    pool = pools.setdefault((group.layout.dtype, group.layout.shape, group.layout.device, group.is_tracked), _Pool())
    numbers, newcomers = found >> ROW_BITS, []
    present = np.flatnonzero(np.bincount(numbers))
    starts = np.empty(present[-1] + 1, np.int64)
    for number in present.tolist():
        if number not in pool.starts:
            newcomers.append(group := groups[number])
            pool.starts[number] = pool.size
            pool.size += padded((group.root or group).count)
        starts[number] = pool.starts[number]
    index = starts[numbers] + (found & ((1 << ROW_BITS) - 1))
    index = np.concatenate([index, index[:1].repeat(padded(count) - count)])
    return _Gather(pool, newcomers, copy_of_array(index).to(group.layout.device))


def _fill(group: Group, whole: Tensor) -> None:
    group.whole, apart = whole, []
    for view in group.views.values():
        layout, view.whole = view.layout, alias(whole)
        view.whole._layout = layout.viewed((len(whole), *layout.shape), (whole.stride(0), *layout.strides))
        view.whole._offset += view.offset * layout.dtype.itemsize
        if view.is_tracked and layout.may_repeat():
            view.whole._base = whole if whole._base is None else whole._base
        elif view.is_tracked:
            apart.append(view)
    group.views = {}
    if apart:
        outputs = tuple(view.whole._layout for view in apart)
        node = ViewsNode(whole, group.layout, [(view.layout, view.offset) for view in apart], outputs)
        for index, view in enumerate(apart):
            tape.attach(view.whole, node, index)


def _operand(operand: Any, size: int) -> tuple[Any, bool]:
    """And whether it has a row for each op."""
    match operand:
        case _Whole(group):
            return group.whole, True
        case _Gather(pool, newcomers, index):
            return pool.gather(newcomers, index), True
        case Given():
            return operand.stacked(size), True
        case Group():
            return operand.whole.squeeze(0), False
        case Shared():
            return operand.checked(), False
    return operand, False


def run(steps: list[Step], groups: list[Group]) -> None:
    """It empties both lists, so that each result is freed after its last use, unless Python still has a row of it."""
    steps.sort(key=lambda step: step.results[0].depth)
    pools: dict[Any, _Pool] = {}
    for step in steps:
        for group in step.results:
            group.count = len(step.varying[0][1]) if step.varying else 1
        step.operands = [_located(each, groups, pools) if type(each) is list else each for each in step.operands]
    groups.clear()
    pools.clear()
    steps.reverse()
    while steps:
        step = steps.pop()
        thread.grad_enabled, size = step.grad_enabled, padded(step.results[0].count)
        operands, batched = zip(*[_operand(each, size) for each in step.operands])
        layouts = [group.layout for group in step.results]
        for group, whole in zip(
            step.results, run_batched(step.primitive, operands, batched, step.params, layouts, size)
        ):
            group.is_tracked = group.is_tracked and tape.is_tracked(whole)
            _fill(group, laid_out(whole if group.is_tracked else alias(whole), group.layout))
