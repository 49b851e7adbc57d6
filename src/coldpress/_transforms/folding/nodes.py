"""The tape's nodes that lead into batches, between them and out of them.

Ordinary indexing would do, but its gradient fills a whole source with zeros for each use of a part.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.layout import Layout
from ..._core import tape
from ..._core.interop import copy_of_array
from ..._core.state import thread
from ..._core.tensor import Tensor
from ..._ops.creation import empty, zeros
from ..._ops.joining import stack

Grads = Sequence[Tensor | None]


class GivenNode(tape.Node):
    """Stacks ordinary tensors. Each is an edge; or for a row of a table, the table's edge, its layout and the row."""

    def __init__(self, sources: Sequence[tuple[Any, Layout | None, int]], whole: Layout) -> None:
        alike: dict[Any, list[int]] = collections.defaultdict(list)
        for number, (edge, table, _) in enumerate(sources):
            alike[number if table is None else edge if type(edge) is tuple else (id(edge),)].append(number)
        super().__init__("fold_inputs", [sources[numbers[0]][0] for numbers in alike.values()], (whole,))
        self.parts = [(sources[ours[0]][1], ours, [sources[n][2] for n in ours]) for ours in alike.values()]

    def backward(self, grads: Sequence[Any]) -> Grads:
        grad, results = grads[0], []
        for table, numbers, rows in self.parts:
            if table is None:
                results.append(grad[numbers[0]])
                continue
            found = grad.flatten(1) if grad.ndim > 1 else grad.unsqueeze(1)
            total = found.new_zeros(table.numel // found.shape[1], found.shape[1])
            goals, sources = (copy_of_array(np.array(each)).to(total.device) for each in (rows, numbers))
            total.index_add_(0, goals, found.index_select(0, sources))
            results.append(total.view(table.shape))
        return results


class PoolNode(tape.Node):
    """A pool's uses form a chain, down which one gradient for the whole pool is handed. This adds a group to it."""

    def __init__(self, before: Any, whole: Tensor, start: int, pool: Layout) -> None:
        super().__init__("fold_pool", (before, tape.edge_of(whole)), (pool,))
        self.rows = slice(start, start + len(whole))

    def backward(self, grads: Sequence[Any]) -> Grads:
        return grads[0], grads[0][self.rows]  # what comes before it in the chain never adds to these rows


class GatherNode(tape.Node):
    """Takes rows from a pool."""

    def __init__(self, before: Any, index: Tensor, pool: Layout, taken: Layout) -> None:
        super().__init__("fold_gather", (before,), (pool, taken))
        self.index = index

    def backward(self, grads: Sequence[Any]) -> Grads:
        pool, taken = grads
        if taken is None:
            return (pool,)
        pool = taken.new_zeros(self.outputs[0].shape) if pool is None else pool
        return ((pool.index_add if thread.grad_enabled else pool.index_add_)(0, self.index, taken),)


class ViewsNode(tape.Node):
    """Gives all the views of a group. Each is a layout and an offset within one row, and repeats no element."""

    def __init__(self, whole: Tensor, row: Layout, views: Sequence[tuple[Layout, int]], outputs: Any) -> None:
        super().__init__("fold_views", (tape.edge_of(whole),), outputs)
        self.count, self.row, self.views = len(whole), row, views

    def _region(self, flat: Tensor, layout: Layout, offset: int) -> Tensor:
        return flat.as_strided((self.count, *layout.shape), (self.row.numel, *layout.strides), offset)

    def backward(self, grads: Sequence[Any]) -> Grads:
        used = [(*view, grad) for view, grad in zip(self.views, grads) if grad is not None]
        row, (layout, _, grad) = self.row, used[0]
        if len(used) == 1 and layout.numel == row.numel and layout.contiguous and row.contiguous:
            return (grad.reshape(self.count, *row.shape),)
        uses = np.zeros(row.numel, np.int32)
        for layout, offset, _ in used:
            np.lib.stride_tricks.as_strided(uses[offset:], layout.shape, [4 * n for n in layout.strides])[...] += 1
        is_tiled = (uses == 1).all()
        flat = (empty if is_tiled else zeros)(self.count * row.numel, dtype=row.dtype, device=row.device)
        for layout, offset, grad in used:
            (Tensor.copy_ if is_tiled else Tensor.add_)(self._region(flat, layout, offset), grad)
        return (self._region(flat, row, 0),)


class RowsNode(tape.Node):
    """Gives a group's rows as tensors of their own."""

    def __init__(self, whole: Tensor, row: Layout) -> None:
        super().__init__("fold_results", (tape.edge_of(whole),), (row,) * len(whole))

    def backward(self, grads: Sequence[Any]) -> Grads:
        row = self.outputs[0]
        if thread.grad_enabled:
            nothing = zeros(row.shape, dtype=row.dtype, device=row.device)
            return (stack([nothing if grad is None else grad for grad in grads]),)
        whole = zeros((len(grads), *row.shape), dtype=row.dtype, device=row.device)
        for number, grad in enumerate(grads):
            if grad is not None:
                whole[number].copy_(grad)
        return (whole,)
