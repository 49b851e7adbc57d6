"""Einstein summation: operands are multiplied a pair at a time, each pair as one batched matrix product."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .._base.sizes import Shape, integer
from .._core.tensor import Tensor
from .expose import require_tensor

__all__ = ["einsum"]
Labels = tuple[Any, ...]  # letters; what "..." covers is numbered backwards from -1
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Labels

    def arranged(self, labels: Sequence[Any]) -> Tensor:
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return self.tensor if order == sorted(order) else self.tensor.permute(order)

    def keeping(self, wanted: Collection[Any], widens: bool = False) -> _Factor:
        """Summed over every other label. If it `widens`, integers add up as int64."""
        dims = [dim for dim, label in enumerate(self.labels) if label not in wanted]
        if not dims:
            return self
        total = self.tensor.sum(dims, dtype=None if widens else self.tensor.dtype)
        return _Factor(total, tuple(label for label in self.labels if label in wanted))


def _labels(term: str, covered: int) -> Labels:
    before, dots, after = term.partition("...")
    if strange := set(before + after) - set(_LETTERS):
        raise RuntimeError(f"einsum: subscripts must be letters, with at most one '...', but {term!r} has {strange}")
    return (*before, *(range(-covered, 0) if dots else ()), *after)


@functools.lru_cache(maxsize=1024)
def _parse(equation: str, ranks: Shape) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} has subscripts for {len(terms)} operands, but got {len(ranks)}")
    inputs = [_labels(term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks)]
    for term, labels, rank in zip(terms, inputs, ranks):
        if len(labels) != rank:
            raise RuntimeError(f"einsum: the subscripts {term!r} do not match an operand of {rank} dimensions")
    used = [label for labels in inputs for label in labels]
    right = right if arrow else "..." + "".join(letter for letter in _LETTERS if used.count(letter) == 1)
    output = _labels(right, len({label for label in used if isinstance(label, int)}))
    if len(set(output)) != len(output) or not set(output) <= set(used):
        raise RuntimeError(f"einsum: each output subscript of {equation!r} must appear once, and in some operand")
    return inputs, output


def _equation(sublists: Sequence[Any], has_output: bool) -> str:
    def letter(item: Any) -> str:
        if item is not Ellipsis and not 0 <= integer("einsum", "a subscript", item) < len(_LETTERS):
            raise ValueError(f"einsum: subscript {item} is not within the valid range [0, {len(_LETTERS)})")
        return "..." if item is Ellipsis else _LETTERS[item]

    terms = ["".join(map(letter, sublist)) for sublist in sublists]
    return f"{','.join(terms[:-1])}->{terms[-1]}" if has_output else ",".join(terms)


def _simplified(x: Tensor, labels: Labels, sizes: dict[Any, int]) -> _Factor:
    """With each label once and at its full size: repeats become diagonals, and what broadcasts is dropped."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second, *_ = (dim for dim, label in enumerate(labels) if label == repeated[0])
        if x.shape[first] != x.shape[second]:
            raise RuntimeError(f"einsum: subscript {repeated[0]} is repeated, but its sizes differ in {tuple(x.shape)}")
        x = x.diagonal(0, first, second)
        labels = (*(label for dim, label in enumerate(labels) if dim not in (first, second)), repeated[0])
    stretched = [dim for dim, label in enumerate(labels) if x.shape[dim] != sizes[label]]
    kept = tuple(label for dim, label in enumerate(labels) if dim not in stretched)
    return _Factor(x.squeeze(stretched) if stretched else x, kept)


def _multiplied(x: _Factor, y: _Factor, needed: set[Any], sizes: dict[Any, int]) -> _Factor:
    x, y = x.keeping({*needed, *y.labels}), y.keeping({*needed, *x.labels})
    shared = [label for label in x.labels if label in y.labels]
    batch, depth = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in factor.labels if label not in shared] for factor in (x, y))
    labels = (*batch, *rows, *columns)

    def grouped(factor: _Factor, *groups: list[Any]) -> Tensor:
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return factor.arranged([label for group in groups for label in group]).reshape(shape)

    left, right = grouped(x, batch, rows, depth), grouped(y, batch, depth, columns)
    if not depth:
        product = left * right
    elif rows or columns:
        product = left.bmm(right)
    else:  # a batch of dot products would leave a product's tiles all but empty
        product = (left * right.mT).sum(-1, dtype=left.dtype)
    return _Factor(product.reshape([sizes[label] for label in labels]), labels)


def _contracted(factors: list[_Factor], output: Labels, sizes: dict[Any, int]) -> _Factor:
    """Greedy: each step takes the pair that shrinks most, and outer products come last."""

    def needed_after(pair: tuple[int, int]) -> set[Any]:
        return {*output, *(label for n, factor in enumerate(factors) if n not in pair for label in factor.labels)}

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(factors[n].labels) for n in pair)
        size = math.prod(sizes[label] for label in (first | second) & needed_after(pair))
        return first.isdisjoint(second), size - sum(factors[n].tensor.numel() for n in pair)

    while len(factors) > 1:
        pair = min(itertools.combinations(range(len(factors)), 2), key=cost) if len(factors) > 2 else (0, 1)
        factors[pair[0]] = _multiplied(factors[pair[0]], factors[pair[1]], needed_after(pair), sizes)
        del factors[pair[1]]
    return factors[0].keeping(output, widens=True)


def einsum(*args: Any) -> Tensor:
    """Sums of products that an equation describes: `einsum("bij,bjk->bik", x, y)` is a batched matrix product.

    Each operand may instead be followed by a list of its subscripts as integers, with the output's list last.
    """
    if len(args) < 2:
        raise ValueError("einsum: give an equation and at least one operand, or operands and their subscript lists")
    if isinstance(args[0], str):
        equation, given = args[0], args[1] if len(args) == 2 and isinstance(args[1], (list, tuple)) else args[1:]
    else:
        has_output = len(args) % 2 == 1
        equation, given = _equation([*args[1::2], *args[-1:] * has_output], has_output), args[:-1:2]
    operands = [require_tensor("einsum", "each operand", item) for item in given]
    inputs, output = _parse(equation, tuple(x.ndim for x in operands))
    sizes: dict[Any, int] = {}
    for x, labels in zip(operands, inputs):
        for label, size in zip(labels, x.shape):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = "..." if isinstance(label, int) else label
                raise RuntimeError(
                    f"einsum: subscript {name} has sizes {sizes[label]} and {size}, which do not broadcast"
                )
    factors = [_simplified(x, labels, sizes) for x, labels in zip(operands, inputs)]
    return _contracted(factors, output, sizes).arranged(output)
