"""Reverse-mode differentiation: the walk back along the tape."""

from __future__ import annotations

import collections
import functools
import heapq
import itertools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from .state import thread
from .tape import RETAIN, Extras, Node, edge_of, is_tracked, reachable
from .tape_shape import shape_of
from .tensor import Tensor, alias


class Follower(Protocol):
    """Is told how each `backward()` goes, so that it can send gradients to other processes meanwhile."""

    def before_backward(self) -> None: ...

    def gradient_ready(self, leaf: Tensor, grad: Tensor) -> None:
        """This is all that the pass will add to `leaf.grad`. It is not said in a record, or of a leaf with hooks."""

    def after_backward(self, leaf_ids: Collection[int] | None) -> None:
        """These leaves' `.grad` have changed; or with None, the pass failed."""


followers: weakref.WeakKeyDictionary[Follower, None] = weakref.WeakKeyDictionary()  # a set that keeps its order


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, dict):
        return list(items.values())
    return [items] if items is None or isinstance(items, Tensor) else list(items)


def _seeds(op: str, outputs: Sequence[Tensor], given: Any) -> list[Tensor | None]:
    grads = [None] * len(outputs) if given is None else _as_list(given)
    if len(grads) != len(outputs):
        raise RuntimeError(f"{op}: there are {len(outputs)} outputs but {len(grads)} gradients")
    for index, (output, grad) in enumerate(zip(outputs, grads)):
        if not isinstance(output, Tensor) or not (grad is None or isinstance(grad, Tensor)):
            raise TypeError(f"{op}: expected tensors, not {type(output).__name__} and {type(grad).__name__}")
        if not is_tracked(output):
            raise RuntimeError(f"{op}: element {index} of tensors does not require grad and does not have a grad_fn")
        if grad is None and output._layout.numel != 1:
            raise RuntimeError(
                f"{op}: grad can be implicitly created only for scalar outputs, not shape {tuple(output.shape)}"
            )
        if grad is None and output._layout.dtype.is_complex:
            raise RuntimeError(f"{op}: grad can be implicitly created only for real scalar outputs, not {output.dtype}")
        if grad is not None and grad.shape != output.shape:
            raise RuntimeError(
                f"{op}: the gradient has shape {tuple(grad.shape)}, but the output {tuple(output.shape)}"
            )
    return grads


def _key(edge: Any) -> Any:
    return edge if type(edge) is tuple else id(edge)


def _nodes_leading_to(roots: Sequence[Any], wanted: set[Any]) -> set[Node]:
    """The nodes that must run for gradients to reach the edges `wanted`."""
    useful: set[Node] = set()
    for node in sorted(reachable(roots), key=lambda node: node.sequence):
        if any(_key(edge) in wanted or (type(edge) is tuple and edge[0] in useful) for edge in node.edges):
            useful.add(node)
    return useful


def _refuse_nan(node: Node, results: Sequence[Any]) -> None:
    for index, (edge, grad) in enumerate(zip(node.edges, results)):
        if edge is not None and grad is not None and grad.isnan().any():
            call = node.with_extras().forward_stack
            place = f" It was called at {call[-1].filename}:{call[-1].lineno}: {call[-1].line}" if call else ""
            raise RuntimeError(f"Function '{node.name()}' returned nan values in its {index}th output.{place}")


class _Walk:
    """One backward pass. Nodes run newest first, so each runs after all that use its outputs."""

    def __init__(self, retain_graph: bool, wanted: Sequence[Tensor] | None, fills_grad: bool) -> None:
        self.retain_graph, self.fills_grad = retain_graph, fills_grad
        self.wanted = None if wanted is None else {_key(edge_of(tensor)) for tensor in wanted}
        self.queue: list[tuple[int, Node]] = []
        self.waiting: dict[Node, list[Any]] = {}
        self.leaves: dict[int, list[Any]] = {}  # by id: the leaf, and its gradient so far
        self.results: dict[Any, Tensor] = {}
        # Storages that cannot become a `.grad` without being copied. Weakly, or they would last the whole pass.
        self.seen_outside: set[Any] = set()
        self.followers = list(followers) if followers and fills_grad else []

    def send(self, edge: Any, grad: Tensor) -> None:
        if type(edge) is tuple:
            node, index = edge
            layout = node.outputs[index]
            grads = self.waiting.get(node)
            if grads is None:
                grads = self.waiting[node] = [None] * len(node.outputs)
                heapq.heappush(self.queue, (-node.sequence, node))
        else:
            layout, index = edge._layout, 1
            grads = self.leaves.setdefault(id(edge), [edge, None])
        if grad._layout.shape != layout.shape:
            grad = grad.sum_to_size(layout.shape)
        if grad._layout.dtype is not layout.dtype:
            grad = (grad if layout.dtype.is_complex else grad.real).to(layout.dtype)
        grads[index] = grad if grads[index] is None else grads[index] + grad

    def through_hooks(self, hooks: dict[int, Any], grad: Tensor) -> Tensor:
        self.seen_outside.add(weakref.ref(grad._storage))
        for hook in [hook for key, hook in hooks.items() if key != RETAIN]:
            replacement = hook(grad)
            if replacement is not None:
                if not isinstance(replacement, Tensor) or (replacement.shape, replacement.dtype) != (
                    grad.shape,
                    grad.dtype,
                ):
                    raise RuntimeError(
                        f"a gradient hook must return None or a tensor like its argument, {grad._layout}"
                    )
                grad = replacement
                self.seen_outside.add(weakref.ref(grad._storage))
        if RETAIN in hooks and self.fills_grad and self.wanted is None and (tensor := hooks[RETAIN]()) is not None:
            self.accumulate(tensor, grad)
        return grad

    def run(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> None:
        plain = len(seeds) == 1 and seeds[0] is None and self.wanted is None and not self.retain_graph
        if not (
            plain and hasattr(thread.mode, "repeat") and not thread.grad_enabled and self.repeat_if_seen(outputs[0])
        ):
            self.propagate(outputs, seeds)
        for key, (leaf, grad) in self.leaves.items():
            if leaf._requires_grad and (self.wanted is None or key in self.wanted):
                self.results[key] = self.through_hooks(leaf._hooks, grad) if leaf._hooks else grad

    def repeat_if_seen(self, loss: Tensor) -> bool:
        """Offer the whole pass to the record as one entry. Returns False if it must be walked."""
        root = edge_of(loss)
        shape = shape_of(root) if type(root) is tuple else None
        if shape is None:
            return False
        saved: list[Any] = []
        for node in shape.nodes:
            node.check_saved()
            saved += node.saved

        def walk(operands: Sequence[Any]) -> list[Tensor | None]:
            values = iter(operands)
            for node in shape.nodes:
                node.saved = list(itertools.islice(values, len(node.saved)))
            self.propagate([loss], [None])
            return [self.leaves.get(id(leaf), (None, None))[1] for leaf in shape.leaves]

        grads = thread.mode.repeat(shape.key, saved, walk)
        for node in shape.nodes:
            node.release()
        self.leaves = {id(leaf): [leaf, grad] for leaf, grad in zip(shape.leaves, grads) if grad is not None}
        return True

    def propagate(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> None:
        roots = [edge_of(output) for output in outputs]
        useful = None if self.wanted is None else _nodes_leading_to(roots, self.wanted)
        to_come = None
        if self.followers and useful is None and thread.mode is None:
            to_come = collections.Counter(
                id(x) for node in reachable(roots) for x in node.edges if type(x) is not tuple
            )
        for output, edge, seed in zip(outputs, roots, seeds):
            if seed is not None:
                self.seen_outside.add(weakref.ref(seed._storage))
            self.send(edge, output.new_ones(output.shape) if seed is None else seed)
        while self.queue:
            node = heapq.heappop(self.queue)[1]
            grads = self.waiting.pop(node)
            for index, hooks in node.hooks.items() if node.hooks else ():
                if grads[index] is not None:
                    grads[index] = self.through_hooks(hooks, grads[index])
            if useful is not None:
                for index, grad in enumerate(grads):
                    if grad is not None and (node, index) in (self.wanted or ()):
                        self.results[node, index] = grad
                if node not in useful:
                    continue
            if node.extras is None and not node.calls_user:
                node.check_saved()
                results = node.backward(grads)
            else:
                results = self.run_watched(node, grads)
            if not self.retain_graph:
                node.release()
            for edge, grad in zip(node.edges, results):
                if edge is not None and grad is not None:
                    self.send(edge, grad)
            if to_come:
                self.tell_followers(node, to_come)

    def tell_followers(self, node: Node, to_come: collections.Counter[int]) -> None:
        for leaf in node.edges:
            if isinstance(leaf, Tensor):
                to_come[id(leaf)] -= 1
                if not (to_come[id(leaf)] or leaf._hooks or leaf._hooks_after_accumulating) and id(leaf) in self.leaves:
                    for follower in self.followers:
                        follower.gradient_ready(leaf, self.leaves[id(leaf)][1])

    def run_watched(self, node: Node, grads: Sequence[Any]) -> Sequence[Any]:
        """Run a node that has hooks, or the user's code, or its forward call's place for anomaly mode."""
        extras, given = node.extras or Extras(), grads
        for hook in list(extras.hooks_before.values()):
            grads = hook(tuple(grads)) or grads
        try:
            node.check_saved()
            results = node.backward(grads)
            if extras.forward_stack is not None and thread.anomaly_checks == (True,):
                _refuse_nan(node, results)
        except Exception as error:
            if extras.forward_stack is not None:
                error.add_note(f"The forward call of {node.name()} was:\n{''.join(extras.forward_stack.format())}")
            raise
        for hook in list(extras.hooks_after.values()):
            results = hook(tuple(results), tuple(grads)) or results
        self.seen_outside.update(weakref.ref(x._storage) for x in (*given, *grads, *results) if x is not None)
        return results

    def accumulate(self, tensor: Tensor, grad: Tensor) -> None:
        self.add_to_grad(tensor, grad)
        if tensor._hooks_after_accumulating:
            for hook in list(tensor._hooks_after_accumulating.values()):
                hook(tensor)

    def add_to_grad(self, tensor: Tensor, grad: Tensor) -> None:
        if tensor._grad is not None:
            tensor._grad = tensor._grad + grad if thread.grad_enabled else tensor._grad.add_(grad)
            return
        layout, storage = tensor._layout, grad._storage
        fits = grad._layout.dense and storage.size == grad._layout.span_bytes
        fits = fits and (grad._layout is layout or grad._layout.follows(layout.order))
        if fits and weakref.ref(storage) not in self.seen_outside and not thread.grad_enabled:
            self.seen_outside.add(weakref.ref(storage))
            tensor._grad = alias(grad)
        else:
            tensor._grad = grad._laid_out_like(layout.packed(order=layout.order))


def _differentiate(
    op: str, outputs: Any, given: Any, inputs: list[Tensor] | None, retain_graph: bool | None, create_graph: bool
) -> list[Tensor | None]:
    for index, tensor in enumerate(inputs or ()):
        if not is_tracked(tensor):
            raise RuntimeError(f"{op}: input {index} of the differentiated tensors does not require grad")
    if inputs == []:
        raise RuntimeError(f"{op}: inputs cannot be empty")
    if op == "backward" and getattr(thread.mode, "is_batching", False):
        raise RuntimeError("backward() cannot be called inside vmap; use func.grad or autograd.grad")
    outputs = _as_list(outputs)
    seeds = _seeds(op, outputs, given)
    walk = _Walk(create_graph if retain_graph is None else retain_graph, inputs, op == "backward")
    before, thread.grad_enabled = thread.grad_enabled, bool(create_graph)
    reached = None
    try:
        for follower in walk.followers:
            follower.before_backward()
        walk.run(outputs, seeds)
        if inputs is None:
            for key, found in walk.results.items():
                walk.accumulate(walk.leaves[key][0], found)
            reached = walk.results.keys()
            return []
        grads = [walk.results.get(_key(edge_of(tensor))) for tensor in inputs]
        for tensor, grad in dict(zip(inputs, grads)).items() if walk.fills_grad else ():
            if grad is not None:
                walk.accumulate(tensor, grad)
        reached = walk.results.keys()
        return grads
    finally:
        thread.grad_enabled = before
        for follower in walk.followers:
            follower.after_backward(reached)


def _leads_into(root: Any, numbers: Any) -> bool:
    """Whether the tape from `root` reaches a node whose number is in the range `numbers`."""
    edges, seen = [root], set()
    for edge in edges:
        if type(edge) is tuple and (node := edge[0]) not in seen and node.sequence >= numbers.start:
            if node.sequence in numbers:
                return True
            seen.add(node)
            edges += node.edges
    return False


def _as_compiled_if_forward_was(tensors: Any) -> Callable[..., Any]:
    """After a compiled forward pass, the backward pass gets a record and a plan of its own."""
    nodes, reference = thread.compiled_tape or ((), None)
    compiled = reference and reference()
    if compiled is None or not isinstance(tensors, Tensor) or not _leads_into(tensors._edge, nodes):
        return _differentiate
    thread.compiled_tape = None
    return functools.partial(compiled, _differentiate)


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Any = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf that they depend on, or only of `inputs`."""
    grad_tensors = grad_variables if grad_tensors is None else grad_tensors
    _as_compiled_if_forward_was(tensors)(
        "backward", tensors, grad_tensors, None if inputs is None else _as_list(inputs), retain_graph, create_graph
    )


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes."""
    grads = _differentiate("grad", outputs, grad_outputs, _as_list(inputs), retain_graph, create_graph)
    for index, found in enumerate(grads):
        if found is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {index} appears to not have been used in the graph; pass allow_unused=True to get None"
            )
    return tuple(grads)
