"""The tape: what each differentiable op leaves behind for `backward`.

Writes through views: a view's history hangs on its base. Writing to a view gives the base a new node, and any other
view notices that its base's edge has changed and makes itself a new one.
"""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.frames import users_stack
from .._base.layout import Layout
from .handles import RemovableHandle
from .primitive import Params, Primitive
from .state import changed, thread
from .tensor import Tensor, alias

if TYPE_CHECKING:
    import traceback

    from .dispatch import ViewOp

Edge = tuple["Node", int]
next_sequence = itertools.count().__next__


@dataclasses.dataclass
class Extras:
    """What few nodes have."""

    forward_stack: traceback.StackSummary | None = None
    unpack: Callable[[Any], Tensor] | None = None
    hooks_before: dict[int, Any] = dataclasses.field(default_factory=dict)
    hooks_after: dict[int, Any] = dataclasses.field(default_factory=dict)
    metadata: dict[Any, Any] = dataclasses.field(default_factory=dict)


class _Packed(NamedTuple):
    contents: Any
    edge: Any


class Node:
    """One op on the tape. Each of `edges` leads to an input's node, or is a leaf itself, or is None."""

    __slots__ = (
        *("__weakref__", "edges", "extras", "hooks", "label", "outputs", "saved", "sequence", "signature", "versions"),
    )
    calls_user = False  # if so, the user's code may keep the gradients that go in and come out

    def __init__(
        self, label: str, edges: Sequence[Any], outputs: tuple[Layout, ...], signature: Hashable | None = None
    ) -> None:
        self.label = label
        self.edges = edges
        self.outputs = outputs
        self.signature = signature  # all that `backward` depends on besides `saved`, if that can be said
        self.sequence = next_sequence()  # edges always lead to lower numbers
        self.hooks: dict[int, dict[int, Any]] | None = None  # by output
        self.saved: Sequence[Any] = ()
        self.versions: Sequence[tuple[Tensor, int]] | None = ()  # of the saved tensors; None once they are freed
        self.extras = Extras(users_stack()) if thread.anomaly_checks else None

    def with_extras(self) -> Extras:
        self.extras = self.extras or Extras()
        return self.extras

    def keep(self, saved: Sequence[Any]) -> None:
        if thread.saving is None:
            self.saved = saved
            self.versions = [(x, (x._counter or x._storage).version) for x in saved if isinstance(x, Tensor)]
            return
        pack, self.with_extras().unpack = thread.saving
        with changed(saving=None, grad_enabled=False):
            self.saved = [
                _Packed(pack(x), edge_of(x) if is_tracked(x) else None) if isinstance(x, Tensor) else x for x in saved
            ]

    def unpacked(self) -> Sequence[Any]:
        if self.extras is None or (unpack := self.extras.unpack) is None:
            return self.saved
        return [_restored(unpack(x.contents), x.edge) if type(x) is _Packed else x for x in self.saved]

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
        if self.versions or (self.extras is not None and self.extras.unpack and self.saved):
            self.saved, self.versions = (), None

    def name(self) -> str:
        return f"{self.label[0].upper()}{self.label.title().replace('_', '')[1:]}Backward0"

    def __repr__(self) -> str:
        return f"<{self.name()}>"

    @property
    def next_functions(self) -> tuple[tuple[Any, int], ...]:
        """For each input, the node that its gradient goes to, and which of that node's outputs it is."""
        return tuple(
            edge if type(edge) is tuple else (edge if edge is None else _leaf_node(edge), 0) for edge in self.edges
        )

    @property
    def metadata(self) -> dict[Any, Any]:
        return self.with_extras().metadata

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs. What it returns replaces them."""
        return RemovableHandle(self.with_extras().hooks_before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this node runs. What it returns replaces `grad_inputs`."""
        return RemovableHandle(self.with_extras().hooks_after, hook)


class AccumulateGrad:
    """Stands for a leaf among `next_functions`."""

    next_functions = ()

    def __init__(self, variable: Tensor) -> None:
        self.variable = variable

    def name(self) -> str:
        return "AccumulateGrad"


_leaf_nodes: weakref.WeakValueDictionary[int, AccumulateGrad] = weakref.WeakValueDictionary()


def _leaf_node(leaf: Tensor) -> AccumulateGrad:
    return _leaf_nodes.setdefault(id(leaf), AccumulateGrad(leaf))


class IdentityNode(Node):
    __slots__ = ()

    def __init__(self, edge: Any, layout: Layout) -> None:
        super().__init__("alias", (edge,), (layout,), "alias")

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        return grads


def _restored(tensor: Any, edge: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"an unpack hook must return a tensor, not {type(tensor).__name__}")
    result = alias(tensor)
    return result if edge is None else attach(result, IdentityNode(edge, result._layout))


def reachable(roots: Sequence[Any]) -> set[Node]:
    """Every node that the edges `roots` lead to."""
    found: set[Node] = set()
    stack = [edge[0] for edge in roots if type(edge) is tuple]
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += [edge[0] for edge in node.edges if type(edge) is tuple]
    return found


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
        if saved:
            self.keep(saved)

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        (primitive, params, layouts), recipe, saved = self.signature, self.recipe, iter(self.unpacked())
        conjugates = False
        if primitive.host is not None or self.outputs[0].dtype.is_complex:
            if not primitive.takes_complex and any(
                x is not None and x.dtype.is_complex for x in (*layouts, *self.outputs)
            ):
                raise NotImplementedError(f"the gradient of {primitive.name} is not supported for complex tensors")
            conjugates = primitive.holomorphic
            grads = _conjugated(grads) if conjugates else grads
        known = dict(params, grad=grads[0], grads=grads, layouts=layouts)
        for name, count in recipe.inputs:
            known[name] = next(saved) if count is None else list(itertools.islice(saved, count))
        for name, index in recipe.outputs:
            taped = thread.grad_enabled and index < len(grads)
            known[name] = attach(alias(next(saved)), self, index) if taped else next(saved)
        results = [call and call[0](*[known[name] for name in call[1]]) for call in recipe.calls]
        results = results if primitive.joint_gradient is None else results[0]
        return _conjugated(results) if conjugates else results


def _conjugated(grads: Sequence[Any]) -> list[Any]:
    return [None if grad is None else grad.conj() for grad in grads]


def attach(tensor: Tensor, node: Node, index: int = 0) -> Tensor:
    tensor._edge, tensor._requires_grad = (node, index), True
    return tensor


def record(primitive: Primitive, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]) -> None:
    if outputs[0]._layout.dtype._inexact and primitive.differentiable:
        node = OpNode(primitive, inputs, params)
        node.finish(outputs)
        for index in range(len(node.outputs)):
            attach(outputs[index], node, index)


def refuse_write_to_leaf(target: Tensor) -> Tensor:
    """Returns the tensor whose history a write to `target` changes."""
    base = target if target._base is None else target._base
    if base._requires_grad and base._edge is None:
        what = "a leaf Variable" if base is target else "a view of a leaf Variable"
        raise RuntimeError(
            f"{what} that requires grad is being used in an in-place operation; do it under coldpress.no_grad()"
        )
    return base


def prepare_write(primitive: Primitive, inputs: Sequence[Any], params: Params, target: Tensor) -> OpNode | None:
    base = refuse_write_to_leaf(target)
    if not target._layout.dtype._inexact or not (primitive.differentiable or base._requires_grad):
        return None
    node = OpNode(primitive, inputs, params)
    overwritten = target._storage
    node.saved = [x.clone() if isinstance(x, Tensor) and x._storage is overwritten else x for x in node.saved]
    return node


def finish_write(node: OpNode, target: Tensor, was_read: bool) -> None:
    node.finish((target,))
    rebase(target, node, 0, was_read)


def rebase(target: Tensor, node: Node, index: int, was_read: bool) -> None:
    """Make an output of `node` the history of `target`, which it has overwritten."""
    base = target._base if target._base is not None and target._base._storage is target._storage else target
    before = base._edge
    if base is target and (was_read or before is None):
        attach(base, node, index)
    else:
        attach(base, WriteNode(target, base, (node, index)))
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
        self.base, self.view = (x._layout.as_real() if x.is_complex() else x._layout for x in (base, view))
        self.skip = (view._offset - base._offset) // self.base.dtype.itemsize
        self.base_is_complex, self.view_is_complex = base.is_complex(), view.is_complex()
        super().__init__(label, edges, (output._layout,), (label, base._layout, view._layout, self.skip))

    def blank_regions(self, like: Tensor) -> tuple[Tensor, Tensor, int]:
        """Flat zeros that hold both the base and the view, the base in them, and where the view starts.

        They are real, since only one of the two may be complex.
        """
        itemsize, start = self.base.dtype.itemsize, max(0, -self.skip)
        size = max(self.base.span_bytes // itemsize, self.skip + self.view.span_bytes // itemsize) + start
        flat = like.new_zeros(size)
        return flat, flat.as_strided(self.base.shape, self.base.strides, start), start + self.skip


def _in_parts(grad: Tensor) -> Tensor:
    return grad._view_as_real() if grad.is_complex() else grad


def _joined(parts: Tensor, is_complex: bool) -> Tensor:
    return parts[..., 0]._with_imaginary(parts[..., 1]) if is_complex else parts


class StridedNode(_RegionNode):
    def __init__(self, view: Tensor, base: Tensor) -> None:
        super().__init__("as_strided", (base._edge or base,), view, view, base)

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        grad = _in_parts(grads[0])
        flat, base, start = self.blank_regions(grad)
        if self.view.may_repeat():
            places = flat.new_ones(len(flat), dtype=int).cumsum(0) - 1
            flat.index_put_((places.as_strided(self.view.shape, self.view.strides, start),), grad, accumulate=True)
        else:
            flat.as_strided(self.view.shape, self.view.strides, start).copy_(grad)
        for size, stride in zip(self.base.shape, self.base.strides):
            if stride == 0 and size > 1:  # elements that share memory share its gradient
                base = base / size
        return (_joined(base, self.base_is_complex),)


class WriteNode(_RegionNode):
    def __init__(self, view: Tensor, base: Tensor, writer: Edge) -> None:
        super().__init__("copy_slices", (base._edge, writer), base, view, base)

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        grad = _in_parts(grads[0])
        flat, base, start = self.blank_regions(grad)
        base.copy_(grad)
        region = flat.as_strided(self.view.shape, self.view.strides, start)
        written = region.clone()
        region.zero_()
        return _joined(base, self.base_is_complex), _joined(written, self.view_is_complex)
