"""The mode under `vmap`.

A batched tensor has one example's shape and strides, so views, type rules and the tape treat it as any other. Only
its storage differs: instead of memory it has a `Batch`, which knows the tensor that holds every example. An op on
batched tensors becomes ops on those whole tensors, which are taped for a `backward` outside the `vmap`.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from .._base import dtypes, trees
from .._base.device import Device
from .._base.layout import Layout, strided
from .._core import eager, tape
from .._core.function import Function, FunctionCtx, FunctionNode, run_function
from .._core.primitive import Params, Primitive
from .._core.random import Generator
from .._core.state import changed, thread
from .._core.storage import Storage
from .._core.tensor import Tensor, alias, make_tensor
from .._core.transfers import transferred
from .._ops.creation import arange
from .rules import described, run_batched


class Batch:
    """Each example's copy of a storage starts where its slice of `root` does."""

    def __init__(self, level: Level, root: Tensor) -> None:
        self.level, self.root = level, root

    def settle(self, storage: Storage) -> None:
        if not self.level.depth:
            raise RuntimeError("this tensor has escaped from a function under vmap; return it from that function")
        raise RuntimeError(
            "vmap: a tensor has a value for each example, so Python cannot read it (item, if, a data-dependent shape); "
            "use where() for a choice"
        )

    def whole_batch(self, x: Tensor, taped: bool = False) -> Tensor:
        """Every example of `x`, along a new first dimension."""
        root, own = self.root, x._layout
        step = root._layout.strides[0] * root.itemsize // own.dtype.itemsize
        layout = strided(own.dtype, (len(root), *own.shape), (step, *own.strides), own.device)
        if taped and layout is root._layout and not x._offset:
            return root
        result = alias(root)
        result._layout, result._offset = layout, root._offset + x._offset
        if taped:
            result._base = root if root._base is None else root._base
        return result


class _InputNode(tape.Node):
    """Marks a batched input whose whole tensor requires a gradient."""

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        return ()


def _has_history(x: Tensor) -> bool:
    """A leaf that was made under `vmap` is cut off from the tape outside, though it requires a gradient."""
    return tape.is_tracked(x) and (x if x._base is None else x._base)._edge is not None


def laid_out(whole: Tensor, layout: Layout) -> Tensor:
    """With each example in `layout`, which is what the type rule promised."""
    if all(size == 1 or a == b for size, a, b in zip(layout.shape, whole.stride()[1:], layout.strides)):
        return whole
    return whole._laid_out_like(layout.viewed(whole.shape, (layout.numel, *layout.strides)))


class Level:
    """One call of a function under `vmap`."""

    is_batching = True

    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        self.parent: Any = None
        self.depth = 0
        self.own: weakref.WeakSet[Storage] = weakref.WeakSet()  # made in this call, so free to become batched

    def __enter__(self) -> None:
        self.parent, thread.mode = thread.mode, self
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        thread.mode, self.parent = self.parent, None
        self.depth -= 1

    def outside(self) -> contextlib.AbstractContextManager[None]:
        return changed(mode=self.parent)

    def batch_of(self, item: Any) -> Batch | None:
        batch = item._storage.unsettled if isinstance(item, Tensor) else None
        return batch if type(batch) is Batch and batch.level is self else None

    def wrap(self, whole: Tensor, layout: Layout | None = None) -> Tensor:
        """A batched tensor whose examples lie along the first dimension of `whole`."""
        layout = layout or whole._layout.viewed(whole.shape[1:], whole.stride()[1:])
        result = make_tensor(Storage(layout.span_bytes, None, 0, Batch(self, whole)), layout)
        result._counter = whole._counter or whole._storage
        return result

    def wrap_input(self, whole: Tensor) -> Tensor:
        result = self.wrap(whole)
        return tape.attach(result, _InputNode("vmap", (), (result._layout,))) if tape.is_tracked(whole) else result

    def whole(self, item: Any) -> Any:
        """Every example of a batched tensor. Anything else is itself."""
        batch = self.batch_of(item)
        return item if batch is None else batch.whole_batch(item, _has_history(item))

    def unwrap(self, x: Tensor) -> Tensor:
        """Every example of any tensor. It is called outside the level."""
        return self.whole(x) if self.batch_of(x) else x.expand(self.size, *x.shape)

    def transfer(self, x: Tensor, device: Device) -> Tensor:
        with self.outside():
            moved = transferred(self.whole(x) if self.batch_of(x) else alias(x), device)
            return self.wrap(laid_out(moved, x._layout.on(device)), x._layout.on(device)) if self.batch_of(x) else moved

    def adopt(self, storage: Storage) -> None:
        self.own.add(storage)
        if self.parent is not None:
            self.parent.adopt(storage)

    def execute(
        self, primitive: Primitive, inputs: Sequence[Any], params: Params, targets: Sequence[Tensor] = ()
    ) -> Any:
        batched = [self.batch_of(item) is not None for item in inputs]
        if not any(batched) and not any(map(self.batch_of, targets)):
            outputs = (self.parent or eager).execute(primitive, inputs, params, targets)
            self.own.update(output._storage for output in outputs)
            return outputs
        layouts = primitive.infer(described(inputs), params, [target._layout for target in targets])
        with self.outside():
            operands = [self.whole(item) for item in inputs]
            if targets and thread.grad_enabled:  # the tape must not save what is about to be overwritten
                written = {target._storage for target in targets}
                operands = [
                    x.clone() if isinstance(x, Tensor) and item._storage in written else x
                    for x, item in zip(operands, inputs)
                ]
            results = run_batched(primitive, operands, batched, params, layouts, self.size)
            for target, result in zip(targets, results):
                self._write(primitive.name, target, result)
            return [] if targets else [self.wrap(laid_out(x, layout), layout) for x, layout in zip(results, layouts)]

    def _write(self, op: str, target: Tensor, result: Tensor) -> None:
        batch = self.batch_of(target) or self._make_batched(op, target)
        taped = thread.grad_enabled and (tape.is_tracked(result) or _has_history(target))
        if taped and tape.is_tracked(batch.root) and not _has_history(target):
            raise NotImplementedError(
                f"vmap: {op} cannot write a tracked value into a detached tensor; clone() it first"
            )
        batch.whole_batch(target, taped).copy_(result)

    def _make_batched(self, op: str, target: Tensor) -> Batch:
        """Give each example its own copy of the target's storage, for all its aliases at once."""
        storage = target._storage
        if storage not in self.own:
            raise RuntimeError(
                f"vmap: {op} would write a value for each example into a tensor that is not batched, {target._layout}; "
                "use the op that makes a new tensor, or map over that tensor too"
            )
        if type(storage.unsettled) is not Batch:
            storage.settle()
        before = Storage(storage.size, storage.owner, storage.address, storage.unsettled)
        before.version = storage.version
        if self.parent is not None:
            self.parent.adopt(before)
        base = target if target._base is None else target._base
        flat = make_tensor(before, base._layout.packed((storage.size // base.itemsize,)))
        if tape.is_tracked(base):
            flat._base = make_tensor(before, base._layout, base._offset)
            tape.attach(flat._base, tape.IdentityNode(tape.edge_of(base), base._layout))
        with changed(grad_enabled=True):
            batch = storage.unsettled = Batch(self, flat.expand(self.size, -1).contiguous().clone())
        return batch

    def reserve_random(self, generator: Generator, count: int) -> Any:
        if self.randomness == "error":
            raise RuntimeError(
                "vmap: called random operation while in randomness error mode; pass randomness='same' or 'different'"
            )
        with self.outside():
            if self.randomness == "same":
                return generator._reserve(count)
            return self.wrap(arange(self.size, dtype=dtypes.int64) * count + generator._reserve(count * self.size))

    def apply_function(self, function: type[Function], args: tuple[Any, ...]) -> Any:
        if function.vmap is not Function.vmap and any(map(self.batch_of, args)):
            return self._by_its_own_rule(function, args)
        result, node = run_function(function, args, self._batched_copy)
        if node is not None:
            self._link_wholes(node, args, result if isinstance(result, tuple) else (result,))
        return result

    def _by_its_own_rule(self, function: type[Function], args: tuple[Any, ...]) -> Any:
        info = SimpleNamespace(batch_size=self.size, randomness=self.randomness)
        in_dims = tuple(0 if self.batch_of(item) else None for item in args)

        class WithRule(function):  # type: ignore[valid-type,misc]
            vmap = Function.vmap

            @staticmethod
            def forward(*values: Any) -> Any:
                with self.outside():
                    result, out_dims = function.vmap(info, in_dims, *map(self.whole, values[-len(args) :]))
                    pairs = zip(trees.leaves(result), trees.spread(out_dims, result) or ())
                    return trees.rebuilt(
                        result, [x if dim is None else self.wrap(x.movedim(dim, 0)) for x, dim in pairs]
                    )

        WithRule.__name__ = function.__name__
        return self.apply_function(WithRule, args)

    def _batched_copy(self, x: Tensor) -> Tensor:
        with self.outside():
            return self.wrap(self.unwrap(alias(x)).contiguous().clone())

    def _link_wholes(self, node: FunctionNode, args: Sequence[Any], outputs: Sequence[Any]) -> None:
        """`forward` ran off the tape, so the whole tensors get a node too, whose backward is the user's, batched."""
        if any(output is item for output in outputs for item in args if isinstance(item, Tensor)):
            raise NotImplementedError(f"vmap: {node.label} overwrites an input, which is not supported")
        batches = [self.batch_of(x) if tape.is_tracked(x) else None for x in outputs]
        was_batched = [self.batch_of(item) is not None for item in args]

        class Whole(Function):
            @staticmethod
            def forward(ctx: FunctionCtx, *inputs: Any) -> Any:
                ctx.set_materialize_grads(False)
                return tuple(batch and batch.root for batch in batches)

            @staticmethod
            def backward(ctx: FunctionCtx, *grads: Any) -> Any:
                node.check_saved()
                with self:
                    results = node.backward([None if grad is None else self.wrap_input(grad) for grad in grads])
                    results = [x if x is None else x.sum_to_size(like.shape) for x, like in zip(results, node.inputs)]
                wholes = [None if x is None else self.unwrap(x) for x in results]
                return tuple(x if x is None or kept else x.sum(0) for x, kept in zip(wholes, was_batched))

        Whole.__name__ = node.label
        with self.outside():
            roots = Whole.apply(*map(self.whole, args))
        for batch, root in zip(batches, roots):
            if batch is not None:
                batch.root = root
