"""What a file says of one tensor, and a constant's values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._formats.errors import InputError
from .. import arrays
from ..graph import Array
from ..limits import MAX_RANK, within
from .flatbuffers import Table
from .schema import INT4, TYPES

_INDEX_TYPES = {1: np.int32, 2: np.uint16, 3: np.uint8}


class Slot:
    def __init__(self, table: Table) -> None:
        self._table, self.name, self.buffer, self.code = (
            table,
            table.text(3),
            table.number(2, "I"),
            table.number(1, "b"),
        )
        if self.code not in TYPES:
            raise InputError(f"{self.name!r} has the type number {self.code}, which is not supported")
        self.dtype: np.dtype[Any] = np.dtype(TYPES[self.code])
        self.shape = arrays.checked_shape(self.name, table.vector(0)[: MAX_RANK + 1].clip(0))
        self.free = (table.vector(7)[:MAX_RANK] < 0).tolist() or [False] * len(self.shape)
        self.is_state = table.number(5, "?")
        self._grid = table.table(4) if self.dtype.kind in "iu" else None
        self.scales = self._grid.vector(2, np.float32) if self._grid else np.empty(0, np.float32)
        self.zeros = self._grid.vector(3, np.int64) if self._grid else np.empty(0, np.int64)
        if self._grid and self._grid.number(4, "B"):
            raise InputError(f"{self.name!r} is quantised in blocks or in a custom way, which is not supported")

    @property
    def grid(self) -> dict[str, Any]:
        """How a quantised value is stored; or nothing."""
        if not len(self.scales):
            return {}
        return {"scale": float(self.scales[0]), "zero_point": int(self.zeros[:1].sum()), "dtype": self.dtype}

    def values(self, data: Any) -> Array:
        """Whole, and in floats if it is quantised."""
        if self.dtype.kind == "O":
            return np.empty(0, object)
        sparsity = self._table.table(6)
        if self.code == INT4:
            pairs = np.frombuffer(data, np.int8)
            data = np.stack([pairs << 4 >> 4, pairs >> 4], 1).reshape(-1)[: math.prod(self.shape)]
        if sparsity is None:
            array = arrays.from_bytes(self.name, data, self.dtype, self.shape)
        else:
            array = self._densified(np.frombuffer(data, self.dtype), sparsity)
        if self._grid is None or not len(self.scales):
            return array
        axis = min(self._grid.number(6, "i"), array.ndim - 1)  # old converters gave a bias its kernel's axis
        along = (-1, *[1] * (array.ndim - axis - 1)) if len(self.scales) > 1 else ()
        zeros = self.zeros.reshape(along) if len(self.zeros) > 1 else self.zeros.sum()
        return np.asarray((array.astype(np.float32) - zeros.astype(np.float32)) * self.scales.reshape(along)).reshape(
            self.shape
        )

    def _densified(self, stored: Array, sparsity: Table) -> Array:
        """The tensor is cut into blocks. Each dimension, theirs too, is then stored whole or as compressed rows."""
        order, blocked, levels = sparsity.vector(0).tolist(), sparsity.vector(1).tolist(), sparsity.tables(2)
        within(len(levels), 2 * MAX_RANK, f"the number of dimensions of {self.name!r}")
        dense = arrays.filled(self.name, 0, self.dtype, self.shape).copy()
        places: list[Array] = []
        for level in levels:
            parents = len(places[0]) if places else 1
            if level.number(0, "b"):
                ends, indices = (level.table(i + 1).vector(0, _INDEX_TYPES[level.number(i, "B")]) for i in (2, 4))  # type: ignore[union-attr]
                counts: Array = np.diff(ends.astype(np.int64))
                within(int(np.abs(counts).sum()), len(indices), f"the number of indices of {self.name!r}")
            else:
                size = level.number(1, "i")
                within(parents * size, dense.size, f"the number of values of {self.name!r}")
                counts, indices = np.full(parents, size), np.tile(np.arange(size), parents)
            places = [*(place.repeat(counts) for place in places), indices.astype(np.int64)]
        by_dim = dict(zip(order, places))
        for inner, dim in enumerate(blocked, dense.ndim):
            by_dim[dim] = by_dim[dim] * levels[order.index(inner)].number(1, "i") + by_dim[inner]
        dense[tuple(by_dim[dim] for dim in range(dense.ndim))] = stored
        return dense
