"""The tape: what each differentiable op leaves behind for `backward`.

Writes through views: a view's history hangs on its base. Writing to a view gives the base a new node, and any other
view notices that its base's edge has changed and makes itself a new one.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._base.layout import Layout
from .primitive import Params, Primitive
from .state import thread
from .tensor import Tensor, alias

if TYPE_CHECKING:
    from .dispatch import ViewOp

Edge = tuple["Node", int]
_sequence = itertools.count()


class Node:
    """One op on the tape. Each of `edges` leads to an input's node, or is a leaf itself, or is None."""

    hooks: dict[int, dict[int, Any]] | None = None  # by output

    def __init__(self, label: str, edges: Sequence[Any], outputs: Sequence[Layout]) -> None:
        self.label, self.edges, self.outputs = label, edges, outputs
        self.sequence = next(_sequence)  # edges always lead to lower numbers

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        raise NotImplementedError

    def release(self) -> None:
        """Drop what was saved."""

    def name(self) -> str:
        return f"{self.label[0].upper()}{self.label.title().replace('_', '')[1:]}Backward0"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


def is_tracked(item: Any) -> bool:
    if not isinstance(item, Tensor):
        return False
    base = item._base
    if base is None or base._storage is not item._storage:
        return item._requires_grad
    return base._requires_grad


def edge_of(tensor: Tensor) -> Any:
    """Where the gradient of a tracked tensor goes."""
    base = tensor._base
    if (
        base is not None
        and base._storage is tensor._storage
        and (tensor._edge is None or tensor._base_edge is not base._edge)
    ):
        tensor._edge, tensor._base_edge, tensor._requires_grad = (StridedNode(tensor, base), 0), base._edge, True
    return tensor._edge or tensor


def edges_of(inputs: Sequence[Any]) -> list[Any]:
    return [edge_of(item) if is_tracked(item) else None for item in inputs]


def check_unchanged(node: Node, versions: Sequence[tuple[Tensor, int]] | None) -> None:
    if versions is None:
        raise RuntimeError(
            f"Trying to backward through the graph a second time: the values that {node.label} saved were freed. "
            "Pass retain_graph=True to the first backward(), or detach() what is carried between steps."
        )
    for tensor, version in versions:
        if (tensor._counter or tensor._storage).version != version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"{node.label} saved a tensor {tensor._layout} at version {version}, and it is at version "
                f"{tensor._version}. Use the op that makes a new tensor, or clone() it first."
            )


class OpNode(Node):
    def __init__(
        self, primitive: Primitive, inputs: Sequence[Any], params: Params, target: Tensor | None = None
    ) -> None:
        """`target` is about to be overwritten, so what is saved from its storage is copied."""
        edges = edges_of(inputs)
        needs = tuple([edge is not None for edge in edges])
        self.primitive, self.recipe = primitive, primitive.recipes.get(needs) or primitive.recipe(needs)
        self.saved: dict[str, Any] = dict(params)
        self.saved["needs"] = needs
        self.saved["layouts"] = [item._layout if isinstance(item, Tensor) else None for item in inputs]
        self.versions: Any = []
        for name, place in self.recipe.inputs:
            item = inputs[place]
            self.saved[name] = (
                [self._keep(i, target) for i in item] if type(place) is slice else self._keep(item, target)
            )
        super().__init__(primitive.name, edges, ())

    def _keep(self, item: Any, target: Tensor | None = None) -> Any:
        if isinstance(item, Tensor):
            if target is not None and item._storage is target._storage:
                item = item.clone()
            self.versions.append((item, (item._counter or item._storage).version))
        return item

    def keep_outputs(self, outputs: Sequence[Tensor]) -> None:
        self.outputs = (outputs[0]._layout,)
        for name, index in self.recipe.outputs:
            self.saved[name] = self._keep(alias(outputs[index]))  # an alias, since the output itself refers to us

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        check_unchanged(self, self.versions)
        saved = {**self.saved, "grad": grads[0]}
        if thread.grad_enabled and (first := self.primitive.output_names[0]) in saved:
            saved[first] = attach(alias(saved[first]), self)
        results = [call and call[0](*[saved[name] for name in call[1]]) for call in self.recipe.calls]
        return results if self.primitive.joint_gradient is None else results[0]

    def release(self) -> None:
        if self.versions:
            self.saved, self.versions = {}, None


def attach(tensor: Tensor, node: Node, index: int = 0) -> Tensor:
    tensor._edge, tensor._requires_grad = (node, index), True
    return tensor


def record(primitive: Primitive, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]) -> None:
    if outputs[0]._layout.dtype.is_floating_point and primitive.differentiable:
        node = OpNode(primitive, inputs, params)
        node.keep_outputs(outputs)
        attach(outputs[0], node)


def prepare_write(primitive: Primitive, inputs: Sequence[Any], params: Params, target: Tensor) -> OpNode | None:
    base = target if target._base is None else target._base
    if base._requires_grad and base._edge is None:
        what = "a leaf Variable" if base is target else "a view of a leaf Variable"
        raise RuntimeError(
            f"{what} that requires grad is being used in an in-place operation; do it under coldpress.no_grad()"
        )
    if not target._layout.dtype.is_floating_point or not (primitive.differentiable or base._requires_grad):
        return None
    return OpNode(primitive, inputs, params, target)


def finish_write(node: OpNode, target: Tensor, was_read: bool) -> None:
    node.keep_outputs((target,))
    base = target._base if target._base is not None and target._base._storage is target._storage else target
    before = base._edge
    attach(base, node if base is target and (was_read or before is None) else WriteNode(target, base, node))
    retainer = before[0].hooks.get(before[1], {}).pop(RETAIN, None) if before and before[0].hooks else None
    if retainer is not None:
        hooks_of(base)[RETAIN] = retainer


RETAIN = -1  # the key of the hook that `retain_grad` adds


def hooks_of(tensor: Tensor) -> dict[int, Any]:
    """The gradient hooks of a tracked tensor's present value."""
    edge = edge_of(tensor)
    if edge is tensor:
        tensor._hooks = {} if tensor._hooks is None else tensor._hooks
        return tensor._hooks
    node, index = edge
    node.hooks = node.hooks or {}
    return node.hooks.setdefault(index, {})


class ViewNode(Node):
    def __init__(self, op: ViewOp, x: Tensor, arguments: tuple[Any, ...], layout: Layout) -> None:
        self.op, self.source, self.arguments = op, x._layout, arguments
        super().__init__(op.name, (edge_of(x),), (layout,))

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        return (self.op.gradient(grads[0], self.source, *self.arguments),)


class _RegionNode(Node):
    """Knows where a view lies in its base, whatever views led from one to the other."""

    def locate(self, view: Tensor, base: Tensor) -> None:
        self.base, self.view = base._layout, view._layout
        self.skip = (view._offset - base._offset) // self.base.dtype.itemsize

    def blank_regions(self, like: Tensor) -> tuple[Tensor, Tensor, int]:
        """Flat zeros that hold both the base and the view, the base in them, and where the view starts."""
        itemsize, start = self.base.dtype.itemsize, max(0, -self.skip)
        size = max(self.base.span_bytes // itemsize, self.skip + self.view.span_bytes // itemsize) + start
        flat = like.new_zeros(size)
        return flat, flat.as_strided(self.base.shape, self.base.strides, start), start + self.skip


class StridedNode(_RegionNode):
    def __init__(self, view: Tensor, base: Tensor) -> None:
        self.locate(view, base)
        super().__init__("as_strided", (base._edge or base,), (view._layout,))

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        flat, base, start = self.blank_regions(grads[0])
        places = flat.new_ones(len(flat), dtype=int).cumsum(0) - 1
        flat.index_put_((places.as_strided(self.view.shape, self.view.strides, start),), grads[0], accumulate=True)
        for size, stride in zip(self.base.shape, self.base.strides):
            if stride == 0 and size > 1:  # elements that share memory share its gradient
                base = base / size
        return (base,)


class WriteNode(_RegionNode):
    def __init__(self, view: Tensor, base: Tensor, writer: Node) -> None:
        self.locate(view, base)
        super().__init__("copy_slices", (base._edge, (writer, 0)), (base._layout,))

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        flat, base, start = self.blank_regions(grads[0])
        base.copy_(grads[0])
        region = flat.as_strided(self.view.shape, self.view.strides, start)
        written = region.clone()
        region.zero_()
        return base, written
