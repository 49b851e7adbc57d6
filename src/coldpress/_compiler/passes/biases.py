"""On CUDA a bias is added after the vendor's call, so as a node of its own it can fuse with what follows."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.dtypes import arithmetic_type
from ..._kernel.language import Value as Element
from ..._ops.convolution import convolution
from ..._ops.elementwise import elementwise
from ..._ops.normalization import along_channels
from ..._ops.products import product
from ..graph import Graph, Node, Value, whole


@elementwise(lambda op, inputs: (arithmetic_type(inputs[0].dtype), inputs[0].dtype))
def _biased(total: Element, bias: Element) -> Element:
    return total + bias


def _parts(node: Node) -> Iterator[Node]:
    has_bias = node.primitive in (product, convolution) and node.inputs[2] is not None
    if not has_bias or (layout := node.outputs[0].layout).device.type != "cuda":
        yield node
        return
    (*factors, bias), total = node.inputs, Value(layout)
    if node.primitive is convolution:
        spread = along_channels(bias.layout.shape, bias.layout.strides[0], len(layout.shape))
        bias = bias._replace(layout=bias.layout.viewed(*spread))
    yield Node(node.primitive, node.params, [*factors, None], [total], node.origin)
    yield Node(_biased, (), [whole(total), bias], node.outputs, node.origin)


def split_biases(graph: Graph) -> None:
    graph.steps = [part for node in graph.steps for part in _parts(node)]
