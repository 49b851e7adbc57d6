"""The job's ranks laid out as a grid, with a group along each of its lines."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._base.sizes import dimension, integers
from .._ranks import groups
from .._ranks.groups import ProcessGroup

__all__ = ["DeviceMesh", "init_device_mesh"]


class DeviceMesh:
    """`init_device_mesh` makes one. Indexing it by a dimension's name gives the mesh of this rank's line."""

    def __init__(self, device_type: str, lines: Sequence[ProcessGroup], names: Sequence[str] | None = None) -> None:
        if not all(isinstance(line, ProcessGroup) for line in lines):
            raise TypeError("DeviceMesh: make one with init_device_mesh")
        self.device_type, self._lines, self.mesh_dim_names = device_type, tuple(lines), names and tuple(names)
        self.shape, self.ndim = tuple(line.size() for line in lines), len(lines)

    def _index(self, mesh_dim: int | str | None) -> int:
        if isinstance(mesh_dim, str):
            if mesh_dim not in (self.mesh_dim_names or ()):
                raise KeyError(f"the mesh has no dimension {mesh_dim!r}; its names are {self.mesh_dim_names}")
            return list(self.mesh_dim_names or ()).index(mesh_dim)
        if mesh_dim is None and self.ndim > 1:
            raise RuntimeError(f"the mesh has {self.ndim} dimensions, so mesh_dim must be given")
        return dimension("DeviceMesh", mesh_dim or 0, self.ndim)

    def get_group(self, mesh_dim: int | str | None = None) -> ProcessGroup:
        return self._lines[self._index(mesh_dim)]

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        return self.get_group(mesh_dim).rank()

    def size(self, mesh_dim: int | None = None) -> int:
        return math.prod(self.shape) if mesh_dim is None else self.get_group(mesh_dim).size()

    def __getitem__(self, names: str | tuple[str, ...]) -> DeviceMesh:
        chosen = (names,) if isinstance(names, str) else names
        return DeviceMesh(self.device_type, [self.get_group(name) for name in chosen], chosen)

    def __repr__(self) -> str:
        return f"DeviceMesh({self.device_type!r}, shape={self.shape}, mesh_dim_names={self.mesh_dim_names})"


def init_device_mesh(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """All the ranks, in order, as a grid of `mesh_shape`. It calls `init_process_group` if that has not been called."""
    if not groups.is_initialized():
        groups.init_process_group()
    shape, size = integers("init_device_mesh", "mesh_shape", mesh_shape), groups.get_world_size()
    if math.prod(shape) != size or min(shape, default=0) < 1:
        raise RuntimeError(f"init_device_mesh: {size} ranks cannot make a grid of shape {shape}")
    if mesh_dim_names is not None and len(set(mesh_dim_names)) != len(shape):
        raise RuntimeError(f"init_device_mesh: {len(shape)} distinct names are needed, not {mesh_dim_names}")
    grid = np.arange(size).reshape(shape)
    lines = [line for dim, length in enumerate(shape) for line in np.moveaxis(grid, dim, -1).reshape(-1, length)]
    made = [groups.new_group(line.tolist()) for line in lines]
    return DeviceMesh(device_type, [each for each in made if isinstance(each, ProcessGroup)], mesh_dim_names)
