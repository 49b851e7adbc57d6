"""Working in several processes, on one machine or many. `coldpress launch` starts them, and MPI connects them."""

import importlib as _importlib
import os as _os
import typing as _typing

from .._ranks.averaging import GradBucket
from .._ranks.collectives import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
)  # fmt: skip
from .._ranks.engines import ReduceOp
from .._ranks.errors import DistBackendError, DistError, DistNetworkError
from .._ranks.groups import (
    GroupMember,
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    init_process_group,
    is_available,
    is_initialized,
    new_group,
)  # fmt: skip
from .._ranks.letters import P2POp, batch_isend_irecv, irecv, isend, recv, send
from .._ranks.nccl_engine import is_nccl_available
from .._ranks.norms import global_mean
from .._ranks.objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)  # fmt: skip
from .._ranks.work import Future, Work
from .device_mesh import DeviceMesh, init_device_mesh

__all__ = [
    "Backend", "DeviceMesh", "DistBackendError", "DistError", "DistNetworkError", "Future", "GradBucket", "GroupMember",
    "P2POp", "ProcessGroup", "ReduceOp", "Work", "all_gather", "all_gather_into_tensor", "all_gather_object",
    "all_reduce", "all_to_all", "all_to_all_single", "barrier", "batch_isend_irecv", "broadcast",
    "broadcast_object_list", "destroy_process_group", "gather", "gather_object", "get_backend", "get_global_rank",
    "get_group_rank", "get_process_group_ranks", "get_rank", "get_world_size", "global_mean", "group",
    "init_device_mesh", "init_process_group", "irecv", "is_available", "is_gloo_available", "is_initialized",
    "is_mpi_available", "is_nccl_available", "is_torchelastic_launched", "isend", "monitored_barrier", "new_group",
    "recv", "recv_object_list", "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter", "scatter_object_list",
    "send", "send_object_list",
]  # fmt: skip

group = GroupMember
is_gloo_available = is_mpi_available = is_available


class Backend:
    """The names that `init_process_group` takes."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"


def is_torchelastic_launched() -> bool:
    """Whether `coldpress launch` started this process."""
    return "TORCHELASTIC_RUN_ID" in _os.environ


if _typing.TYPE_CHECKING:
    from . import algorithms, checkpoint, fsdp, optim
else:

    def __getattr__(name):
        if name in ("algorithms", "checkpoint", "fsdp", "optim"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
