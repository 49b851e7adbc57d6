"""ONNX's operators. Every node has the attribute `opset`, the version of its domain."""

from . import (
    attention,
    control,
    indexing,
    layers,
    pointwise,
    quantised,
    recurrent,
    reductions,
    resizing,
    shapes,
    signals,
)
from ._table import OPERATORS
