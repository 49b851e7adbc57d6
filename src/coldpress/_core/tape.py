"""The tape: what each differentiable op leaves behind for `backward`.

Writes through views: a view's history hangs on its base. Writing to a view gives the base a new node, and any other
view notices that its base's edge has changed and makes itself a new one.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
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

    __slots__ = ("__weakref__", "edges", "hooks", "label", "outputs", "saved", "sequence", "signature", "versions")

    def __init__(
        self, label: str, edges: Sequence[Any], outputs: tuple[Layout, ...], signature: Hashable | None = None
    ) -> None:
        self.label = label
        self.edges = edges
        self.outputs = outputs
        self.signature = signature  # all that `backward` depends on besides `saved`, if that can be said
        self.sequence = next(_sequence)  # edges always lead to lower numbers
        self.hooks: dict[int, dict[int, Any]] | None = None  # by output
        self.saved: Sequence[Any] = ()
        self.versions: Sequence[tuple[Tensor, int]] | None = ()  # of the saved tensors; None once they are freed

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        raise NotImplementedError

    def check_saved(self) -> None:
        if self.versions is None:
            raise RuntimeError(
                f"Trying to backward through the graph a second time: the values that {self.label} saved were freed. "
                "Pass retain_graph=True to the first backward(), or detach() what is carried between steps."
            )
        for tensor, version in self.versions:
            if (tensor._counter or tensor._storage).version != version:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an inplace operation: "
                    f"{self.label} saved a tensor {tensor._layout} at version {version}, and it is at version "
                    f"{tensor._version}. Use the op that makes a new tensor, or clone() it first."
                )

    def release(self) -> None:
        if self.versions:
            self.saved, self.versions = (), None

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


class OpNode(Node):
    __slots__ = ("recipe",)
    signature: tuple[Primitive, Params, tuple[Layout | None, ...]]

    def __init__(self, primitive: Primitive, inputs: Sequence[Any], params: Params) -> None:
        edges: list[Any] = []
        needs: list[bool] = []
        layouts: list[Layout | None] = []
        for item in inputs:
            edge = layout = None
            if isinstance(item, Tensor):
                layout = item._layout
                if item._base is None:
                    edge = (item._edge or item) if item._requires_grad else None
                elif is_tracked(item):
                    edge = edge_of(item)
            edges.append(edge)
            needs.append(edge is not None)
            layouts.append(layout)
        Node.__init__(self, primitive.name, edges, (), (primitive, params, tuple(layouts)))
        self.recipe = primitive.recipes.get(tuple(needs)) or primitive.recipe(tuple(needs))
        self.saved = [inputs[index] for index in self.recipe.saved_inputs]

    def finish(self, outputs: Sequence[Tensor]) -> None:
        """Save the outputs that the gradient needs, as aliases, since the outputs themselves will refer to us."""
        saved: Any = self.saved
        count = self.signature[0].differentiable_outputs
        self.outputs = (outputs[0]._layout,) if count == 1 else tuple(x._layout for x in outputs[:count])
        for _, index in self.recipe.outputs:
            saved.append(alias(outputs[index]))
        self.versions = [(item, (item._counter or item._storage).version) for item in saved if isinstance(item, Tensor)]

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        (primitive, params, layouts), recipe, saved = self.signature, self.recipe, iter(self.saved)
        known = dict(params, grad=grads[0], grads=grads, layouts=layouts)
        for name, count in recipe.inputs:
            known[name] = next(saved) if count is None else list(itertools.islice(saved, count))
        for name, index in recipe.outputs:
            taped = thread.grad_enabled and index < len(grads)
            known[name] = attach(alias(next(saved)), self, index) if taped else next(saved)
        results = [call and call[0](*[known[name] for name in call[1]]) for call in recipe.calls]
        return results if primitive.joint_gradient is None else results[0]


def attach(tensor: Tensor, node: Node, index: int = 0) -> Tensor:
    tensor._edge, tensor._requires_grad = (node, index), True
    return tensor


def record(primitive: Primitive, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]) -> None:
    if outputs[0]._layout.dtype.is_floating_point and primitive.differentiable:
        node = OpNode(primitive, inputs, params)
        node.finish(outputs)
        for index in range(len(node.outputs)):
            attach(outputs[index], node, index)


def prepare_write(primitive: Primitive, inputs: Sequence[Any], params: Params, target: Tensor) -> OpNode | None:
    base = target if target._base is None else target._base
    if base._requires_grad and base._edge is None:
        what = "a leaf Variable" if base is target else "a view of a leaf Variable"
        raise RuntimeError(
            f"{what} that requires grad is being used in an in-place operation; do it under coldpress.no_grad()"
        )
    if not target._layout.dtype.is_floating_point or not (primitive.differentiable or base._requires_grad):
        return None
    node = OpNode(primitive, inputs, params)
    overwritten = target._storage
    node.saved = [x.clone() if isinstance(x, Tensor) and x._storage is overwritten else x for x in node.saved]
    return node


def finish_write(node: OpNode, target: Tensor, was_read: bool) -> None:
    node.finish((target,))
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
    __slots__ = ()
    signature: tuple[ViewOp, Layout, tuple[Any, ...]]

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        op, source, arguments = self.signature
        return (op.gradient(grads[0], source, *arguments),)


class _RegionNode(Node):
    """Knows where a view lies in its base, whatever views led from one to the other."""

    def __init__(self, label: str, edges: Sequence[Any], output: Tensor, view: Tensor, base: Tensor) -> None:
        self.base, self.view = base._layout, view._layout
        self.skip = (view._offset - base._offset) // self.base.dtype.itemsize
        super().__init__(label, edges, (output._layout,), (label, self.base, self.view, self.skip))

    def blank_regions(self, like: Tensor) -> tuple[Tensor, Tensor, int]:
        """Flat zeros that hold both the base and the view, the base in them, and where the view starts."""
        itemsize, start = self.base.dtype.itemsize, max(0, -self.skip)
        size = max(self.base.span_bytes // itemsize, self.skip + self.view.span_bytes // itemsize) + start
        flat = like.new_zeros(size)
        return flat, flat.as_strided(self.base.shape, self.base.strides, start), start + self.skip


class StridedNode(_RegionNode):
    def __init__(self, view: Tensor, base: Tensor) -> None:
        super().__init__("as_strided", (base._edge or base,), view, view, base)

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
        super().__init__("copy_slices", (base._edge, (writer, 0)), base, view, base)

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        flat, base, start = self.blank_regions(grads[0])
        base.copy_(grads[0])
        region = flat.as_strided(self.view.shape, self.view.strides, start)
        written = region.clone()
        region.zero_()
        return base, written
