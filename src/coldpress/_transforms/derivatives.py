"""Derivatives as functions.

Forward mode needs no rules of its own. A backward pass is linear in its seed, `u -> J'u`, and gradients are written
in ordinary ops, so differentiating that pass with respect to `u` gives `v -> Jv` exactly.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._base import trees
from .._core import engine, tape
from .._core.state import changed, enable_grad, thread
from .._core.tensor import Tensor, alias
from .._ops.creation import eye
from .._ops.gradients import or_zeros
from .._ops.joining import stack
from .vmap import vmap


def _tensors(op: str, what: str, tree: Any, inexact: bool = True) -> list[Tensor]:
    items = trees.leaves(tree)
    for item in items:
        if not isinstance(item, Tensor):
            raise RuntimeError(
                f"{op}: {what} must be tensors, or tuples, lists or dicts of them, not {type(item).__name__}"
            )
        if inexact and not item.dtype._inexact:
            raise RuntimeError(f"{op}: {what} must be of a floating-point or complex type, not {item.dtype}")
    return items


def variable(x: Tensor) -> Tensor:
    """`x`, with a place of its own on the tape."""
    if tape.is_tracked(x) and thread.grad_enabled:
        return tape.attach(alias(x), tape.IdentityNode(tape.edge_of(x), x._layout))
    return alias(x).requires_grad_()


def pull_back(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], seeds: Sequence[Any], create_graph: bool
) -> list[Any]:
    """The inputs' gradients, or None for one that no output depends on. The tape is kept."""
    live = [(output, seed) for output, seed in zip(outputs, seeds) if tape.is_tracked(output)]
    if not live or not inputs:
        return [None] * len(inputs)
    roots, given = zip(*live)
    return list(engine.grad(roots, inputs, given, retain_graph=True, create_graph=create_graph, allow_unused=True))


class Linearization:
    """One call of a function on the tape, from which products with its Jacobian are taken."""

    def __init__(self, op: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool = False) -> None:
        self.op, self.primals = op, primals
        self.inputs = [variable(x) for x in _tensors(op, "the differentiated arguments", primals)]
        with enable_grad():
            self.result = func(*trees.rebuilt(primals, self.inputs))
        self.aux = None
        if has_aux:
            if not (isinstance(self.result, tuple) and len(self.result) == 2):
                raise RuntimeError(f"{op}: with has_aux=True, the function must return a pair (output, aux)")
            self.result, self.aux = self.result
        self.outputs = _tensors(op, "the function's results", self.result, inexact=False)
        self.is_nested = thread.grad_enabled and self._reaches_other_leaves()
        self._transposed: tuple[list[Tensor], list[Any]] | None = None

    def _reaches_other_leaves(self) -> bool:
        """If so, something outside may differentiate what we return."""
        roots = [tape.edge_of(x) for x in (*self.outputs, *trees.leaves(self.aux)) if tape.is_tracked(x)]
        nodes, own = tape.reachable(roots), set(map(id, self.inputs))
        edges = itertools.chain(roots, *(node.edges for node in nodes))
        ends_elsewhere = any(not node.edges for node in nodes)
        return ends_elsewhere or any(isinstance(edge, Tensor) and id(edge) not in own for edge in edges)

    def released(self, tree: Any) -> Any:
        """Results as the caller gets them: off our tape, unless it is part of theirs."""
        return tree if self.is_nested else trees.mapped(lambda x: alias(x) if isinstance(x, Tensor) else x, tree)

    def _creates_graph(self, vectors: Sequence[Any]) -> bool:
        return thread.grad_enabled and (self.is_nested or any(map(tape.is_tracked, vectors)))

    def _matching(self, what: str, vectors: Any, like: Sequence[Tensor]) -> list[Tensor]:
        items = _tensors(self.op, what, vectors, inexact=False)
        if [x.shape for x in items] != [x.shape for x in like]:
            got, expected = ([tuple(x.shape) for x in group] for group in (items, like))
            raise RuntimeError(f"{self.op}: {what} have shapes {got}, but must have {expected}")
        return items

    def backward(self, cotangents: Any) -> list[Tensor]:
        seeds = self._matching("the cotangents", cotangents, self.outputs)
        return or_zeros(pull_back(self.outputs, self.inputs, seeds, self._creates_graph(seeds)), self.inputs)

    def transpose(self) -> tuple[list[Tensor], list[Any]]:
        """Stand-in seeds, and the gradients as taped functions of them."""
        if self._transposed is None:
            seeds = [x.new_zeros(x.shape).requires_grad_(x.dtype._inexact) for x in self.outputs]
            with changed(transposing=True):
                self._transposed = seeds, pull_back(self.outputs, self.inputs, seeds, True)
        return self._transposed

    def forward(self, tangents: Any) -> list[Tensor]:
        vectors = self._matching("the tangents", tangents, self.inputs)
        seeds, grads = self.transpose()
        wanted = [seed for seed in seeds if seed.requires_grad]
        found = iter(pull_back(grads, wanted, vectors, self._creates_graph(vectors)))
        return or_zeros([next(found) if seed.requires_grad else None for seed in seeds], self.outputs)

    def jacobian(self, by_columns: bool, chunk_size: int | None = None) -> list[list[Tensor]]:
        """For each output and each input, a tensor of shape (*output.shape, *input.shape)."""
        if any(x.is_complex() for x in (*self.inputs, *self.outputs)):
            raise RuntimeError(f"{self.op}: the inputs and outputs must be real, but some are complex")
        if by_columns:
            self.transpose()
        varied = self.inputs if by_columns else self.outputs
        sizes = [x.numel() for x in varied]
        basis = [
            part.to(x.device, x.dtype).reshape(len(part), *x.shape)
            for part, x in zip(eye(sum(sizes)).split(sizes, 1), varied)
        ]
        product = self.forward if by_columns else self.backward
        blocks = [x.split(sizes) for x in vmap(product, randomness="same", chunk_size=chunk_size)(basis)]
        return [
            [
                (blocks[row][column].movedim(0, -1) if by_columns else blocks[column][row]).reshape(
                    (*y.shape, *x.shape)
                )
                for column, x in enumerate(self.inputs)
            ]
            for row, y in enumerate(self.outputs)
        ]

    def jacobian_by_rows(self) -> list[list[Tensor]]:
        """The same, with a backward pass for each element of the outputs, for functions that `vmap` cannot run."""
        blocks = []
        for y in self.outputs:
            seeds = eye(y.numel(), dtype=y.dtype, device=y.device).view(y.numel(), *y.shape)
            rows = [or_zeros(pull_back([y], self.inputs, [seed], self.is_nested), self.inputs) for seed in seeds]
            columns = [[row[place] for row in rows] for place in range(len(self.inputs))]
            shapes = [(*y.shape, *x.shape) for x in self.inputs]
            blocks.append(
                [(stack(parts) if parts else y.new_zeros(0)).reshape(shape) for parts, shape in zip(columns, shapes)]
            )
        return blocks


def _of_arguments(
    op: str, func: Callable[..., Any], argnums: Any, args: tuple[Any, ...], kwargs: dict[str, Any], has_aux: bool
) -> Linearization:
    """Its `primals` hold one item: the chosen argument, or a tuple of those chosen."""
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not (
        isinstance(numbers, tuple)
        and numbers
        and all(isinstance(n, int) and -len(args) <= n < len(args) for n in numbers)
    ):
        raise RuntimeError(f"{op}: argnums={argnums!r} does not pick among {len(args)} positional arguments")
    places = [number % len(args) for number in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"{op}: argnums={argnums} names an argument twice")

    def partial(chosen: Any) -> Any:
        replaced = dict(zip(places, (chosen,) if isinstance(argnums, int) else chosen))
        return func(*[replaced.get(place, item) for place, item in enumerate(args)], **kwargs)

    chosen = args[places[0]] if isinstance(argnums, int) else tuple(args[place] for place in places)
    return Linearization(op, partial, (chosen,), has_aux)


def _like(func: Callable[..., Any], derived: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(func, updated=())(derived)


def grad_and_value(func: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns `(gradient, value)`, or `(gradient, (value, aux))`."""

    def derived(*args: Any, **kwargs: Any) -> Any:
        call = _of_arguments("grad", func, argnums, args, kwargs, has_aux)
        if not isinstance(call.result, Tensor) or call.result.ndim or call.result.is_complex():
            found = call.result._layout if isinstance(call.result, Tensor) else type(call.result).__name__
            raise RuntimeError(f"grad: the function must return a real scalar tensor, not {found}; see vjp and jacrev")
        (gradient,) = trees.rebuilt(call.primals, call.backward(call.result.new_ones(())))
        return gradient, call.released((call.result, call.aux) if has_aux else call.result)

    return _like(func, derived)


def grad(func: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the gradient of `func`'s scalar result with respect to the arguments `argnums`."""
    both = grad_and_value(func, argnums, has_aux)

    def derived(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return _like(func, derived)


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from cotangents of that result to the primals' gradients."""
    call = Linearization("vjp", func, primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        with changed(grad_enabled=thread.grad_enabled if create_graph is None else create_graph):
            return trees.rebuilt(primals, call.backward(cotangents))

    return call.released(call.result), pull, *[call.released(call.aux)] * has_aux


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative along `tangents`. With `strict`, a constant result is an error."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise RuntimeError("jvp: primals and tangents must be tuples, with one item for each argument")
    call = Linearization("jvp", func, primals, has_aux)
    if strict and not all(map(tape.is_tracked, call.outputs)):
        raise RuntimeError("jvp: with strict=True, every output must depend on the inputs")
    derivative = trees.rebuilt(call.result, call.forward(tangents))
    return call.released(call.result), derivative, *[call.released(call.aux)] * has_aux


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents to its derivative along them."""
    call = Linearization("linearize", func, primals)
    return call.released(call.result), lambda *tangents: trees.rebuilt(call.result, call.forward(tangents))


def _jacobian_of(op: str, func: Callable[..., Any], argnums: Any, has_aux: bool, **options: Any) -> Callable[..., Any]:
    def derived(*args: Any, **kwargs: Any) -> Any:
        call = _of_arguments(op, func, argnums, args, kwargs, has_aux)
        rows = [trees.rebuilt(call.primals[0], row) for row in call.jacobian(**options)]
        jacobian = trees.rebuilt(call.result, rows)
        return (jacobian, call.released(call.aux)) if has_aux else jacobian

    return _like(func, derived)


def jacrev(
    func: Callable[..., Any], argnums: Any = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that returns the Jacobian, found a row at a time. It suits few outputs."""
    return _jacobian_of("jacrev", func, argnums, has_aux, by_columns=False, chunk_size=chunk_size)


def jacfwd(
    func: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """A function that returns the Jacobian, found a column at a time. It suits few inputs. `func` runs once."""
    if randomness == "different":
        raise NotImplementedError("jacfwd: randomness='different' is not supported")
    return _jacobian_of("jacfwd", func, argnums, has_aux, by_columns=True)


def hessian(func: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives."""
    return jacrev(jacrev(func, argnums), argnums)
