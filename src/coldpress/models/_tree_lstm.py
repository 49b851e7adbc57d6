"""The Tree-LSTM (Tai, Socher and Manning, 2015)."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import nn
from .._core.tensor import Tensor
from .._ops.creation import tensor
from .._ops.joining import cat
from .._ops.products import linear

State = tuple[Tensor, Tensor]


class Tree(NamedTuple):
    """A node that has both a value and children, as in a dependency tree."""

    value: Any
    children: Sequence[Any] = ()


class TreeLSTM(nn.Module):
    """An LSTM whose state at a node is made from the node's input and its children's states.

    The child-sum kind takes any number of children, in any order. The `binary` kind takes none or two, and has weights
    for each side. `encode` runs one tree, and `coldpress.fold(model.encode)` many.
    """

    def __init__(
        self, input_size: int, hidden_size: int, *, vocab_size: int | None = None, binary: bool = False
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.binary = input_size, hidden_size, binary
        self.embedding = None if vocab_size is None else nn.Embedding(vocab_size, input_size)
        sides = 2 if binary else 1
        # The gates are input, output and update; and apart from those, since leaves need none, the forget gates.
        self.input_gates, self.input_forget = (
            nn.Linear(input_size, 3 * hidden_size),
            nn.Linear(input_size, hidden_size, False),
        )
        self.child_gates = nn.Linear(sides * hidden_size, 3 * hidden_size, bias=False)
        self.child_forget = nn.Linear(sides * hidden_size, sides * hidden_size)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> State:
        """One step, for a batch of nodes: `x` is (N, input_size), and `h` and `c` are (N, children, hidden_size).

        Zeros stand for an input or a child that a node lacks. Returns `h` and `c`, of (N, hidden_size).
        """
        below = h.flatten(1) if self.binary else h.sum(1)
        i, o, u = (self.input_gates(x) + self.child_gates(below)).chunk(3, 1)
        forget = self.child_forget(below).view_as(c) if self.binary else self.child_forget(h)
        c = i.sigmoid() * u.tanh() + ((forget + self.input_forget(x).unsqueeze(1)).sigmoid() * c).sum(1)
        return o.sigmoid() * c.tanh(), c

    def _input(self, value: Any, words: nn.Module | None) -> Tensor:
        if isinstance(value, Tensor) and value.is_floating_point():
            return value.reshape(1, self.input_size)
        if words is None or not hasattr(value, "__index__"):
            wanted = "a tensor of floats, or with vocab_size a word's number"
            raise TypeError(f"TreeLSTM: a node's value must be {wanted}, not {value!r:.60}")
        return words(tensor([operator.index(value)], device=words.weight.device))

    def encode(self, tree: Any) -> State:
        """The root's `h` and `c`, of (hidden_size,). See `states` for what a tree is."""
        h, c = self.states(tree)[-1]
        return h[0], c[0]

    def states(self, tree: Any) -> list[State]:
        """Every node's `h` and `c`, of (1, hidden_size), with children before their parent and left before right.

        A tree is a leaf's value, a tuple or list of trees, or a `Tree`. A value is a vector, or a word's number.
        """
        nodes, waiting = [], [tree]
        while waiting:
            node = waiting.pop()
            value, children = (
                node if type(node) is Tree else (None, node) if isinstance(node, tuple | list) else (node, ())
            )
            if (value is None and not children) or (self.binary and len(children) not in (0, 2)):
                raise ValueError(f"TreeLSTM: a node has {len(children)} children{' and no value' * (value is None)}")
            nodes.append((value, len(children)))
            waiting += children
        # Looking a weight up in its module costs as much as recording an op does, so it is done once for the tree.
        input_weight, bias, child_weight = self.input_gates.weight, self.input_gates.bias, self.child_gates.weight
        forget_weights = self.child_forget.weight, self.child_forget.bias
        words = self.embedding
        states: list[State] = []
        unclaimed: list[State] = []
        for value, count in reversed(nodes):
            x = None if value is None else self._input(value, words)
            gates = None if x is None else linear(x, input_weight, bias)
            if count:
                (hs, cs), unclaimed[-count:] = zip(*unclaimed[-count:]), ()
                below = cat(hs, 1) if self.binary else sum(hs[1:], hs[0])
                gates = linear(below, child_weight, bias) if gates is None else gates + linear(below, child_weight)
            i, o, u = gates.chunk(3, 1)  # type: ignore[union-attr]
            c = i.sigmoid() * u.tanh()
            if count:
                own = None if x is None else self.input_forget(x)
                forgets = (
                    linear(below, *forget_weights).chunk(2, 1)
                    if self.binary
                    else [linear(h, *forget_weights) for h in hs]
                )
                for forget, earlier in zip(forgets, cs):
                    c = c + (forget if own is None else forget + own).sigmoid() * earlier
            states.append(state := (o.sigmoid() * c.tanh(), c))
            unclaimed.append(state)
        return states
