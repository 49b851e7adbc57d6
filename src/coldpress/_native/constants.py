"""A model's weights and other constants, and what can be worked out from them before it ships."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.layout import Layout
from .._base.symbolic import symbols_of
from .._compiler.graph import Graph, Node, Use, Value
from .._core import eager
from .._core.tensor import Tensor, make_tensor, uninitialised
from .._kernel.kernel import Scalar
from .._ops.conversion import convert

_MOST_NEW_ELEMENTS = 1024  # that a stored result may have beyond its inputs'; a larger one is made at each run


def is_fixed(item: Any) -> bool:
    """Whether a number, a layout or a tuple of such follows no free size."""
    if isinstance(item, Layout):
        return is_fixed((*item.shape, *item.strides))
    return all(map(is_fixed, item)) if isinstance(item, tuple) else not symbols_of(item)


class Constants:
    """Each has a negative slot, which is the same in every graph of one export."""

    def __init__(self) -> None:
        self.tensors: dict[int, Tensor] = {}  # dense
        self.learned: set[int] = set()  # parameters and what is made of them, which may be stored in fewer bits
        self._slots: dict[Any, list[int]] = {}

    def _add(self, tensor: Tensor, is_learned: bool) -> int:
        slot = -1 - len(self.tensors)
        self.tensors[slot] = tensor
        self.learned.update([slot] * is_learned)
        return slot

    def slot_of(self, tensor: Tensor, is_learned: bool) -> int:
        """`tensor` must outlive this object."""
        if id(tensor) not in self._slots:
            plain = tensor.detach()
            self._slots[id(tensor)] = [self._add(plain if plain._layout.dense else plain.clone(), is_learned)]
        return self._slots[id(tensor)][0]

    def viewed(self, slot: int, layout: Layout, offset: int = 0) -> Tensor:
        return make_tensor(self.tensors[slot]._storage, layout, self.tensors[slot]._offset + offset)

    def _computed(self, node: Node, inputs: list[Any]) -> list[int]:
        key = node.primitive, node.params, repr(inputs), tuple(value.layout for value in node.outputs)
        if key not in self._slots:
            arguments = [self.viewed(*item) if type(item) is tuple else item for item in inputs]
            is_learned = any(type(item) is tuple and item[0] in self.learned for item in inputs)
            results = []
            for result, value in zip(eager.execute(node.primitive, arguments, node.params), node.outputs):
                if result._layout is not value.layout:  # it was written into a tensor that lies in another order
                    source, result = result, uninitialised(value.layout)
                    eager.execute(convert, [source], (("like", value.layout),), [result])
                results.append(self._add(result, is_learned))
            self._slots[key] = results
        return self._slots[key]

    def _known(self, item: Any, numbers: Mapping[int, Any]) -> Any:
        """NotImplemented unless it is the same at every run."""
        if type(item) is Use:
            is_constant = item.value.slot in self.tensors and is_fixed((item.layout, item.offset))
            return (item.value.slot, item.layout, item.offset) if is_constant else NotImplemented
        number = numbers[item.slot] if type(item) is Scalar else None
        return number if is_fixed(number) else NotImplemented

    def fold(self, graph: Graph) -> None:
        """A pass: nodes that read only constants become constants. A mere check stays, to fail when it is run."""
        folded: dict[Value, Value] = {}
        steps = []
        for node in graph.steps:
            node.replace_values(folded)
            inputs, layouts = [self._known(x, graph.numbers) for x in node.inputs], [v.layout for v in node.outputs]
            if (
                any(item is NotImplemented for item in inputs)
                or node.base is not None
                or not is_fixed((node.params, *layouts))
                or (node.primitive.checked and not layouts[0].numel)
                or layouts[0].numel > sum(use.value.layout.numel for use in node.uses()) + _MOST_NEW_ELEMENTS
            ):
                steps.append(node)
                continue
            for value, slot in zip(node.outputs, self._computed(node, inputs)):
                folded[value] = graph.inputs.setdefault(slot, (Value(value.layout, slot), 0))[0]
                graph.steady_slots |= {slot}
        graph.steps, graph.outputs = steps, {slot: folded.get(value, value) for slot, value in graph.outputs.items()}
