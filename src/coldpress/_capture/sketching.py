"""Running a model for its shapes and costs alone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.layout import Layout
from .._core import eager
from .._core.interop import from_numpy
from .._core.primitive import Params, Primitive
from .._core.state import changed
from .._core.storage import Storage
from .._core.tensor import Tensor, make_tensor
from .._tools.costs import cost_of_op

_MOVES = ("cat", "convert", "flip", "pad", "put", "stack", "take")
_MAX_COMPUTED = 16  # elements of a result; so few may be sizes or settings


def _zeros(layout: Layout) -> Tensor:
    """The system hands out zeroed pages only when they are touched."""
    return make_tensor(from_numpy(np.zeros(layout.span_bytes, np.uint8))._storage, layout)


class Sketch:
    """A mode in which large floating-point results are not computed, and are zero."""

    def __init__(self) -> None:
        self.flops = 0

    def adopt(self, storage: Storage) -> None:
        pass

    def execute(
        self, primitive: Primitive, inputs: Sequence[Any], params: Params, targets: Sequence[Tensor] = ()
    ) -> Any:
        kinds = [item._layout if isinstance(item, Tensor) else None if item is None else type(item) for item in inputs]
        layouts = primitive.infer(kinds, params, [target._layout for target in targets])
        read = [kind if isinstance(kind, Layout) else None for kind in kinds]
        self.flops += 0 if primitive.name in _MOVES else cost_of_op(primitive, params, read, layouts).flops
        touched = [layout for layout in (*read, *layouts) if layout is not None]
        if any(layout.numel > _MAX_COMPUTED and dtypes.category(layout.dtype) > 1 for layout in touched):
            return () if targets else [_zeros(layout) for layout in layouts]
        return eager.execute(primitive, inputs, params, targets)


@contextlib.contextmanager
def sketching() -> Iterator[Sketch]:
    sketch = Sketch()
    with changed(mode=sketch, grad_enabled=False):
        yield sketch
