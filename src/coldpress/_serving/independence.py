"""Whether a model treats each row of a batch as if it were alone. In any doubt, it is taken not to.

Two tests must pass. One watches the ops: whatever is made from the inputs must grow in step with the batch, which rules
out sums over rows, products of rows and the picking of one, whatever the data. The other tries values, and finds what
mixes rows but keeps their number, such as a softmax along the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import eager
from .._core.interop import copy_of_array, peek
from .._core.primitive import Params, Primitive
from .._core.state import changed
from .._core.tensor import Tensor
from .signatures import Array

Model = Callable[[Sequence[Tensor]], list[Tensor]]
_ROWS = 3


class _Watcher:
    """A mode that notes the size of each operand that comes from the inputs."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._derived = {id(each._storage): each._storage for each in inputs}  # kept, so that no id is used again
        self.sizes: list[int] = []

    def adopt(self, storage: Any) -> None:
        pass

    def execute(
        self, primitive: Primitive, inputs: Sequence[Any], params: Params, targets: Sequence[Tensor] = ()
    ) -> Any:
        outputs = eager.execute(primitive, inputs, params, targets)
        if sizes := [x.numel() for x in inputs if isinstance(x, Tensor) and id(x._storage) in self._derived]:
            self.sizes += sizes
            self._derived |= {id(each._storage): each._storage for each in targets or outputs}
        return outputs


def _answers(model: Model, arrays: Sequence[Array]) -> list[Array]:
    return [peek(each).copy() for each in model([*map(copy_of_array, arrays)])]


def _sizes_for_a_row(model: Model, arrays: Sequence[Array]) -> list[float]:
    inputs = [*map(copy_of_array, arrays)]
    with changed(mode=(watcher := _Watcher(inputs))):
        model(inputs)
    return [size / len(arrays[0]) for size in watcher.sizes]


def _is_float(array: Array) -> bool:
    return array.dtype.kind in "fV"


def _drawn(example: Sequence[Array], chance: np.random.Generator, integers: range) -> list[Array]:
    def draw(array: Array) -> Array:
        shape = (_ROWS, *array.shape[1:])
        if _is_float(array):
            return chance.random(shape)
        return chance.integers(0, 2, shape) if array.dtype == bool else chance.choice(integers, shape)

    return [draw(array).astype(array.dtype) for array in example]


def are_close(first: Array, second: Array) -> bool:
    """As near as other kernels for the same sums come. Quantised results may be a step apart."""
    if first.shape != second.shape:
        return False
    if not _is_float(first):
        return bool((np.abs(first.astype(float) - second) <= (first.dtype.name in ("int8", "uint8"))).all())
    share = 2e-3 if first.dtype.itemsize > 2 else 5e-2
    first, second = first.astype(float), second.astype(float)
    scale = np.abs(first[np.abs(first) < 1e8]).max(initial=0)  # not of the numbers that stand for a mask
    return bool(np.isclose(first, second, share, share * scale, equal_nan=True).all())


def _why_not(model: Model, example: Sequence[Array], integers: range) -> str:
    chance = np.random.default_rng(0)
    batch = _drawn(example, chance, integers)
    together = _answers(model, batch)
    if any(each.shape[:1] != (_ROWS,) for each in together):
        return "an output does not have a row for each row of the inputs"
    if _sizes_for_a_row(model, batch) != _sizes_for_a_row(model, [each[:2] for each in batch]):
        return "it computes across the rows of a batch, or takes them one by one"
    for row, factor in enumerate((1, -1e4, 1e4)):
        others = [
            each * each.dtype.type(factor) if _is_float(each) else each for each in _drawn(example, chance, integers)
        ]
        for changed_rows, kept in zip(others, batch):
            changed_rows[row] = kept[row]
        # At one shape the same kernels run, so a row that stands alone is the same to the last bit.
        if any(new[row].tobytes() != old[row].tobytes() for new, old in zip(_answers(model, others), together)):
            return "a row's answer depends on the other rows"
        alone = _answers(model, [each[row : row + 1] for each in batch])
        if not all(are_close(one, old[row : row + 1]) for one, old in zip(alone, together)):
            return "a row's answer depends on its place in the batch"
    return ""


def why_unbatched(model: Model, example: Sequence[Array]) -> str:
    """Empty if rows are independent. The first axis of each of the example's arrays is free."""
    reason = ""
    for integers in (range(1, 100), range(2)):  # they may be indices, of unknown range
        try:
            return _why_not(model, example, integers)
        except (ValueError, IndexError, RuntimeError, TypeError) as error:
            reason = f"it could not be tried on a batch ({str(error)[:200]})"
    return reason
