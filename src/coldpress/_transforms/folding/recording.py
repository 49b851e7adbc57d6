"""The mode under `fold`, which sorts ops into steps as they come."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._base import trees
from ..._base.layout import Layout
from ..._core import eager, tape
from ..._core.primitive import Params, Primitive
from ..._core.state import changed, thread
from ..._core.storage import Storage, open_records
from ..._core.tensor import Tensor
from ..rules import described
from .running import Given, Shared, Step, run
from .values import Deferred, Group, deferred

_LARGE = 1 << 14  # elements; such an operand is never copied for each use
# Depth counts products first, and within that the small ops since. So branches that differ only by a few small ops,
# as nodes with more or fewer children do, meet again at their next product.
_PRODUCTS, _STAGE = frozenset(("matmul", "convolution")), 1 << 32
_JOINS = frozenset(("cat", "stack"))
_blank = object.__new__


def _is_matrix(layout: Layout) -> bool:
    return layout.numel > max(layout.shape, default=1)


class Fold:
    """One call of a folded function."""

    def __init__(self) -> None:
        self.parent = thread.mode if thread.mode is thread.watcher else None
        self.saving, self.first_node = thread.saving, tape.next_sequence()
        self.example, self.failure, self.flushes, self.lock = 0, "", 0, threading.RLock()
        self.matrices: dict[Any, int] = {}  # the example in which each was first seen
        self.unused: weakref.WeakSet[Storage] = weakref.WeakSet()  # made in this call, and since read by no op
        self._restart()

    def _restart(self) -> None:
        self.groups: list[Group] = []
        self.steps: dict[Any, Step] = {}
        self.routes: dict[Any, Step] = {}  # by the very groups that an op reads, which spares it the step's own key
        self.shared: dict[Any, Shared] = {}
        self.shortcuts: dict[Any, Step] = {}  # by a whole function's arguments
        self.latest: Any = None
        self.reads: set[Storage] = set()  # of those

    def adopt(self, storage: Storage) -> None:
        """Every mode hears of storages that are made without an op."""

    def execute(
        self, primitive: Primitive, inputs: Sequence[Any], params: Params, targets: Sequence[Tensor] = ()
    ) -> Any:
        """For what `defer` declines."""
        for target in targets:
            self.flush_if_using(target._storage)
        outputs = (self.parent or eager).execute(primitive, inputs, params, targets)
        if tensors := [item for item in inputs if isinstance(item, Tensor)]:
            self.unused.difference_update(item._storage for item in tensors)
        elif outputs:
            self.unused.add(outputs[0]._storage)
        return outputs

    def _role(self, x: Tensor) -> Shared | tuple[Layout, bool]:
        """What looks like a weight is shared. Anything else is an example's own, and only its kind matters."""
        layout, base, is_tracked = x._layout, x if x._base is None else x._base, tape.is_tracked(x)
        is_weight = type(base) is not Tensor and (layout.numel == base._layout.numel or _is_matrix(layout))
        if not is_weight and layout.numel < _LARGE and (len(layout.shape) < 2 or not _is_matrix(layout)):
            return layout, is_tracked
        # A view that the function makes anew at each use, such as `weight.T`, counts as one tensor.
        is_new_view = base is not x and (not is_tracked or tape.edge_of(x)[0].sequence > self.first_node)
        key = (x._storage, layout, x._offset, is_tracked and id(base)) if is_new_view or not is_tracked else id(x)
        if not is_weight and layout.numel < _LARGE and self.matrices.setdefault(key, self.example) == self.example:
            return layout, is_tracked
        if key not in self.shared:
            self.shared[key] = self.shared[id(x)] = Shared(x)
            self.reads.add(x._storage)
        return self.shared[key]

    def defer(self, primitive: Primitive, inputs: Sequence[Any], params: Params) -> Any:
        """The op's results, still to be computed; or None if it should run now."""
        key: list[Any] = [primitive, params, thread.grad_enabled]
        for item in inputs:
            if type(item) is Deferred:
                key.append(item._group)
            elif isinstance(item, Tensor):
                key.append(self.shared.get(id(item)) or self._role(item))
            else:
                key.append(None if item is None else (type(item), item or repr(item)))  # tells 0.0 from -0.0
        step = self.routes.get(route := tuple(key))
        if step is None:
            if strays := [
                x for x in inputs if type(x) is Deferred and not (x._group.is_pending and x._group.fold is self)
            ]:
                for stray in strays:
                    stray._storage.settle()
                return self.defer(primitive, inputs, params)
            if (step := self._step(primitive, inputs, params, key[3:])) is None:
                return None
            self.routes[route] = step
        row, self.latest = 0, step
        for position, column in step.varying:
            row = len(column)
            if type(column) is list:
                column.append(inputs[position]._place)
            else:
                column.add(inputs[position])  # type: ignore[attr-defined]
        if len(step.results) > 1:
            return [deferred(group, row) for group in step.results]
        result, group = _blank(Deferred), step.results[0]
        result._group, result._layout, result._place = group, group.layout, group.first + row
        return result

    def joined(self, plain: Callable[..., Tensor], parts: Any, dim: Any) -> Tensor:
        """`cat`, without its checks if it has been given these groups before."""
        if type(parts) not in (list, tuple) or type(dim) is not int:
            return plain(parts, dim)
        key: list[Any] = [dim, thread.grad_enabled]
        for part in parts:
            if type(part) is not Deferred:
                return plain(parts, dim)
            key.append(part._group)
        if (step := self.shortcuts.get(route := tuple(key))) is None:
            result = plain(parts, dim)
            # A part may have been computed on the way, or have been given another shape.
            ends = [column[-1] for _, column in self.latest.varying] if self._is_latest(result) else None
            if ends == [getattr(part, "_place", -1) for part in parts]:
                self.shortcuts[route] = self.latest
            return result
        for column, part in zip(step.operands, parts):
            column.append(part._place)
        return deferred(step.results[0], len(column) - 1)

    def looked_up(self, plain: Callable[..., Tensor], index: Tensor, table: Tensor) -> Tensor:
        """`embedding`, likewise."""
        if type(index) is not Tensor or thread.mode is not self:
            return plain(index, table)
        if (step := self.shortcuts.get(key := (index._layout, id(table), thread.grad_enabled))) is None:
            result = plain(index, table)
            if self._is_latest(result) and id(table) in self.shared and type(self.latest.operands[1]) is Given:
                self.shortcuts[key] = self.latest
            return result
        step.operands[1].add(index)
        return deferred(step.results[0], len(step.operands[1]) - 1)

    def _is_latest(self, result: Tensor) -> bool:
        return type(result) is Deferred and self.latest is not None and result._group is self.latest.results[0]

    def _step(self, primitive: Primitive, inputs: Sequence[Any], params: Params, roles: list[Any]) -> Step | None:
        """The step that an op joins. `roles` has, for each input, its group, its `_role` or its value."""
        read = [role for role in roles if type(role) is Group]
        is_tracked = thread.grad_enabled and any(map(tape.is_tracked, inputs))
        if not (read or is_tracked or any(type(role) is Shared for role in roles)):
            return None  # as cheap as recording it, and then its value can be read for nothing
        own = [group for group in read if not group.is_uniform or (group.root and not _is_matrix(group.layout))]
        kinds = [(Group, role.layout, role.is_tracked) if role in own else role for role in roles]
        deepest = max(read, key=lambda group: group.depth, default=None)
        depth, lineage = deepest.depth + 1 if deepest else 0, deepest and deepest.origin
        if primitive.name in _PRODUCTS:
            depth, lineage = (depth // _STAGE + 1) * _STAGE, None
        elif primitive.name in _JOINS:
            lineage = None
        elif len(own) == 1 and not own[0].is_uniform:
            lineage = own[0]  # so that the step reads one group, and most often all of it in order
        key = (primitive, params, thread.grad_enabled, depth, lineage, *kinds)
        if (step := self.steps.get(key)) is None:
            layouts, operands = primitive.infer(described(inputs), params), list(map(self._operand, inputs, kinds))
            varying = [(position, each) for position, each in enumerate(operands) if isinstance(each, list)]
            origin = primitive, deepest and (deepest.origin if deepest.root else deepest.origin[0])
            is_tracked = is_tracked and primitive.differentiable and layouts[0].dtype._inexact
            results = [
                Group(self, layout, is_tracked and index < primitive.differentiable_outputs, depth, origin, not varying)
                for index, layout in enumerate(layouts)
            ]
            step = self.steps[key] = Step(primitive, params, thread.grad_enabled, operands, results, varying)
            open_records.add(self)
        if len(own) == len(inputs) <= 2 and not params:
            shortcut = primitive if len(own) == 1 else (primitive, own[1])
            own[0].following[shortcut] = (step.grad_enabled, step.results[0], *step.operands)
        return step

    def _operand(self, item: Any, kind: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        if type(kind) is not tuple:
            return kind
        return [] if kind[0] is Group else Given(kind[0], kind[1], self.first_node)

    def _is_sole_owner(self, x: Any) -> bool:
        """Whether no other tensor sees the elements of `x`. Each count of references includes the argument's."""
        if type(x) is Deferred:
            group = x._group
            if group.root is None:
                return group.is_pending and not hasattr(x, "_is_viewed")
            return group.is_pending and sys.getrefcount(x._root) == 2 and not group.layout.may_repeat()
        is_unused = type(x) is Tensor and x._storage in self.unused and x._storage not in self.reads
        return is_unused and sys.getrefcount(x._storage) == 2 and not (x._requires_grad or x._storage.outside)

    def defer_write(self, primitive: Primitive, inputs: Sequence[Any], params: Params, targets: Sequence[Any]) -> bool:
        """A write to what nothing else can see is only a new value for that tensor. Returns False for any other."""
        target, layout = targets[0], targets[0]._layout
        is_wanted = len(targets) == 1 and any(type(x) is Deferred for x in (target, *inputs))
        if is_wanted and self._is_sole_owner(target):
            promised, *others = primitive.infer(described(inputs), params, [layout])
            is_tracked = thread.grad_enabled and primitive.differentiable and any(map(tape.is_tracked, inputs))
            fits = promised is layout or (promised.dtype is layout.dtype and not layout.dense)
            if fits and not others and is_tracked >= tape.is_tracked(target):
                result = self.defer(primitive, inputs, params)
                if result is not None:
                    if type(target) is not Deferred or target._group.root is not None:
                        target.__class__ = Deferred
                        target._root = target._is_viewed = None
                        del target._is_viewed
                    target._group, target._layout, target._place = result._group, result._layout, result._place
                    return True
        for item in (*targets, *inputs):
            if type(item) is Deferred:
                item._forced()
        return False

    def flush(self) -> None:
        with self.lock:
            steps, groups = list(self.steps.values()), self.groups
            self._restart()
            open_records.discard(self)
            for group in groups:
                group.is_pending = False
                group.following.clear()
            if not steps or self.failure:
                return
            self.flushes += 1
            try:
                with changed(mode=self.parent, folding=None, autocast=None, saving=self.saving, grad_enabled=True):
                    run(steps, groups)
            except BaseException as error:
                self.failure = f"{type(error).__name__}: {error}"
                raise

    def flush_if_using(self, storage: Storage) -> None:
        if storage in self.reads:
            self.flush()


def fold(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    """Make a function of one example, such as a tree or a sequence, into a function of many.

    `fold(f)(examples)` gives what `[f(each) for each in examples]` does, gradients included, and like `map` it takes
    one iterable for each of `f`'s arguments. Keywords go to every call. The Python runs for each example in turn, but
    like ops that do not depend on each other, in one example or in several, run as one.

    Reading a result's value inside (`item`, `if`, `print`) is allowed, but first runs all that has been put off.
    """
    if not callable(function):
        raise TypeError(f"fold: expected a function or a module, not {type(function).__name__}")

    def folded(examples: Iterable[Any], /, *others: Iterable[Any], **keywords: Any) -> list[Any]:
        columns = [list(each) for each in (examples, *others)]
        if len({len(column) for column in columns}) > 1:
            raise ValueError(f"fold: the arguments have different numbers of examples: {[*map(len, columns)]}")
        if not (thread.mode is None or getattr(thread.mode, "runs_kernels", False)):  # a fold, `vmap` or an export
            return [function(*arguments, **keywords) for arguments in zip(*columns)]
        mode, results = Fold(), []
        try:
            with changed(mode=mode, folding=mode):
                for mode.example, arguments in enumerate(zip(*columns)):
                    results.append(function(*arguments, **keywords))
        except BaseException as error:
            mode.failure = mode.failure or f"{type(error).__name__}: {error}"
            raise
        finally:
            mode.flush()
        for result in trees.leaves(results):
            if type(result) is Deferred:
                result._forced()
        return results

    return functools.wraps(function, updated=())(folded)
