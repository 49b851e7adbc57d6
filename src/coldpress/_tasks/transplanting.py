"""Fitting another framework's network to new classes, by giving it a new last layer."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .. import nn
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._readers.graph import Graph, Node
from .._readers.loading import load_model, read_graph

_PRODUCT = re.compile(r"conv|gemm|matmul|^mul$|^fc|dense|linear|addmm|innerproduct|fully_?connected", re.I)


class Transplant(nn.Module):
    """`trunk`, averaged over any positions that it leaves, and then `head`."""

    def __init__(self, trunk: nn.Module, head: nn.Module, channels_last: bool) -> None:
        super().__init__()
        self.trunk, self.head, self.channels_last = trunk, head, channels_last

    def features(self, *inputs: Tensor) -> Tensor:
        features = self.trunk(*inputs)
        if features.ndim > 2:
            features = features.flatten(1, -2).mean(1) if self.channels_last else features.flatten(2).mean(2)
        return features

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head(self.features(*inputs))


def last_product(graph: Graph) -> tuple[Node, str] | None:
    """The last product or convolution on the way to the first output, and the value that flows into it."""
    flowing, sources = {each.name for each in graph.inputs}, []
    for node in graph.nodes:
        sources.append([name for name in node.inputs if name in flowing])
        if sources[-1]:
            flowing.update(node.outputs)
    value = graph.outputs[0]
    for node, taken in zip(reversed(graph.nodes), reversed(sources)):
        if taken and value in node.outputs:
            if len(taken) == 1 and _PRODUCT.search(node.operator.rpartition(".")[2] or node.operator):
                return node, taken[0]
            value = taken[0]
    return None


@no_grad()
def with_outputs(path: str, inputs: Sequence[Tensor], outputs: int | None, anew: bool = False) -> nn.Module:
    """The file's network. If it has another number of outputs, or if `anew`, its last layer is replaced."""

    def run(network: nn.Module) -> Tensor:
        try:
            return network(*inputs)
        except (InputError, TypeError) as error:
            shapes = " and ".join(str(tuple(each.shape)) for each in inputs)
            raise InputError(f"{path} does not take a batch of shape {shapes}: {error}") from None

    graph, _ = read_graph(path)
    channels_last = inputs[0].ndim == 4 and inputs[0].shape[-1] in (1, 3)
    whole = load_model(path, outputs=graph.outputs[0])
    result = run(whole)
    if outputs is None or (not anew and result.ndim == 2 and result.shape[1] == outputs):
        return whole
    if (last := last_product(graph)) is None:
        raise InputError(f"{path} gives shape {tuple(result.shape)}, and has no last layer to replace for {outputs}")
    fitted = Transplant(load_model(path, outputs=last[1]), nn.Identity(), channels_last)
    fitted.head = nn.Linear(run(fitted).shape[-1], outputs)
    return fitted
