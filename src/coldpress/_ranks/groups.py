"""Process groups, and joining the job."""

from __future__ import annotations

import datetime
import importlib.util
import itertools
import os
import pickle
import socket
from collections.abc import Iterable, Sequence
from typing import Any

from .._base import settings
from .._base.sizes import integer
from .._runtime import host, native
from . import environment
from .courier import Courier
from .errors import DistError
from .lanes import TAG_STEP, Lane
from .operations import Steps

_BACKENDS = ("mpi", "gloo", "nccl")
_courier: Courier | None = None
_meetings: Lane  # of all ranks, for making groups
_world: ProcessGroup | None = None


class ProcessGroup:
    """Some of the job's ranks. `init_process_group` and `new_group` make them."""

    __module__ = "coldpress.distributed"

    def __init__(self, courier: Courier, channel: Any, ranks: Sequence[int], backend: str, timeout: float) -> None:
        self._courier, self._channel, self._ranks = courier, channel, tuple(ranks)
        self._backend, self._timeout, self._place = backend, timeout, self._ranks.index(courier.rank)
        self._lane_numbers = itertools.count()
        self._lane = self._new_lane()

    def _new_lane(self) -> Lane:
        """All of its ranks must ask for lanes in the same order."""
        tag = next(self._lane_numbers) * TAG_STEP
        if tag > self._courier.largest_tag:
            raise DistError("this process group has served too many models; make another with new_group")
        return Lane(self._channel, self._ranks, self._place, tag)

    def rank(self) -> int:
        return self._place

    def size(self) -> int:
        return len(self._ranks)

    def __deepcopy__(self, memo: Any) -> ProcessGroup:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a process group cannot be saved; save the model's state_dict instead of the model")

    def __repr__(self) -> str:
        return f"<ProcessGroup of ranks {list(self._ranks)}>"


class _HasWorld(type):
    @property
    def WORLD(cls) -> ProcessGroup | None:
        return _world


class GroupMember(metaclass=_HasWorld):
    """`WORLD` is the group of all ranks. `NON_GROUP_MEMBER` is what `new_group` gives those that it leaves out."""

    NON_GROUP_MEMBER = -100


def is_available() -> bool:
    """Whether the `distributed` extra is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    return _world is not None


def member_of(op: str, group: Any) -> ProcessGroup | None:
    """The group that is meant, or None if this rank is not in it."""
    if _world is None:
        raise ValueError(f"{op}: Default process group has not been initialized; call init_process_group first")
    if group is None or isinstance(group, ProcessGroup):
        return group or _world
    if type(group) is int and group == GroupMember.NON_GROUP_MEMBER:
        return None
    raise TypeError(f"{op}: group must be a ProcessGroup, not {type(group).__name__}")


def own_group(op: str, group: Any) -> ProcessGroup:
    if (found := member_of(op, group)) is None:
        raise ValueError(f"{op}: rank {get_rank()} is not in the group")
    return found


def seconds_of(op: str, timeout: Any) -> float:
    if not isinstance(timeout, datetime.timedelta):
        raise TypeError(f"{op}: timeout must be a datetime.timedelta, not {type(timeout).__name__}")
    if timeout.total_seconds() <= 0:
        raise ValueError(f"{op}: timeout must be positive, not {timeout}")
    return min(timeout.total_seconds(), 1e9)


def _backend_of(op: str, backend: Any) -> str:
    """PyTorch also takes one for each device, as in "cpu:gloo,cuda:nccl"."""
    text = str(backend or "mpi").lower()
    if any(part.rpartition(":")[2] not in _BACKENDS for part in text.split(",")):
        raise ValueError(f"{op}: backend must be one of {', '.join(_BACKENDS)}, not {backend!r}")
    return text


def _introductions(what: str, facts: Any) -> Steps:
    """Every rank's facts, in order."""
    own = pickle.dumps(facts)
    lengths = yield from _meetings.greet(what, dict.fromkeys(_meetings.others, len(own)))
    heard: dict[int, Any] = {place: bytearray(length) for place, length in lengths.items()}
    yield [each for place in heard for each in (_meetings.receive(place, heard[place]), _meetings.send(place, own))]
    return [pickle.loads(heard.get(place, own)) for place in range(_meetings.size)]


def _meet(courier: Courier, what: str, facts: Any, timeout: float) -> tuple[Any, list[Any]]:
    """A new channel, and every rank's facts."""

    def steps() -> Steps:
        everyones = yield from _introductions(what, facts)
        return (yield from courier.copying(courier.channel)), everyones

    return courier.wait(courier.submit(_meetings, what, steps(), timeout))


def _require_as_started(courier: Courier, rank: int, world_size: int) -> None:
    started = environment.from_starter("WORLD_SIZE") or courier.size
    if started != courier.size:
        raise DistError(
            f"init_process_group: {started} processes were started, but MPI has joined {courier.size}. Use the mpiexec "
            "that belongs to the MPI library; under Slurm, say `srun --mpi=pmi2` for MPICH or `--mpi=pmix` for Open MPI"
        )
    stated = os.environ.get("WORLD_SIZE", "")
    wanted = int(stated) if world_size < 0 and courier.size == 1 and stated.isdecimal() else world_size
    if wanted not in (-1, courier.size):
        raise DistError(
            f"init_process_group: the world size is to be {wanted}, but MPI has started {courier.size}. In place of "
            f"torchrun or multiprocessing.spawn, use `coldpress launch -n {wanted} SCRIPT`"
        )
    if rank not in (-1, courier.rank):
        raise DistError(f"init_process_group: rank={rank} was given, but this process was started as {courier.rank}")


def _settle_in(courier: Courier, homes: list[tuple[str, Any]]) -> None:
    """Do for a job that `mpiexec` or `srun` started what `coldpress launch` does: name the ranks, and share cores."""
    neighbours = [rank for rank, home in enumerate(homes) if home[0] == homes[courier.rank][0]]
    courier.neighbours = set(neighbours)
    local = {"LOCAL_RANK": neighbours.index(courier.rank), "LOCAL_WORLD_SIZE": len(neighbours)}
    for name, number in local.items():  # the starter knows best, since hosts may share a name
        os.environ[name] = str(number if (given := environment.from_starter(name)) is None else given)
    os.environ.update(RANK=str(courier.rank), WORLD_SIZE=str(courier.size))
    if settings.thread_count() is None and native.get_num_threads() == host.usable_processors():
        native.set_num_threads(max(1, host.usable_processors() // homes.count(homes[courier.rank])))


def _joined(timeout: float) -> Courier:
    global _courier, _meetings
    if _courier is None:
        _courier = courier = Courier(timeout)
        _meetings, parting = (Lane(courier.channel, range(courier.size), courier.rank, tag) for tag in (0, TAG_STEP))
        courier.leave_at_exit(lambda: parting.greet("exit"))
    return _courier


def abandon() -> None:
    """Let this rank exit without waiting for the others, which ends the job."""
    if _courier is not None and _courier.size > 1:
        _courier.abandon()


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Join the other processes that `coldpress launch`, `mpiexec` or `srun` started. A lone one is a group of one.

    MPI finds them, so `init_method` and `store` have no effect, and "gloo" means "mpi". With "nccl", tensors on CUDA
    go straight from GPU to GPU. A collective that gets no further for `timeout`, by default 30 minutes, raises and
    names the rank that it was waiting for.
    """
    global _world
    op = "init_process_group"
    if _world is not None:
        raise ValueError(f"{op}: trying to initialize the default process group twice")
    name = _backend_of(op, backend)
    seconds = environment.seconds(environment.TIMEOUT) if timeout is None else seconds_of(op, timeout)
    courier = _joined(seconds)
    _require_as_started(courier, integer(op, "rank", rank), integer(op, "world_size", world_size))
    cores = host.allowed_processors()
    channel, homes = _meet(courier, f"{op}({name})", (socket.gethostname(), cores), seconds)
    _settle_in(courier, homes)
    _world = ProcessGroup(courier, channel, range(courier.size), name, seconds)


def destroy_process_group(group: Any = None) -> None:
    """Leave the job's group, so that `init_process_group` can be called again. It waits for no other rank."""
    global _world
    if member_of("destroy_process_group", group) is _world:
        _world = None


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: datetime.timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
) -> Any:
    """A group of these ranks. Every rank of the job must call it with the same ones, even if it is not among them."""
    op, world = "new_group", own_group("new_group", None)
    members = sorted(world._ranks if ranks is None else (integer(op, "ranks", rank) for rank in ranks))
    if len(set(members).intersection(world._ranks)) != len(members):
        raise ValueError(f"{op}: ranks must be distinct, at least 0 and below {world.size()}, not {members}")
    name = world._backend if backend is None else _backend_of(op, backend)
    seconds = world._timeout if timeout is None else seconds_of(op, timeout)
    channel, _ = _meet(world._courier, f"{op}({members}, {name})", None, max(seconds, world._timeout))
    if world.rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    return ProcessGroup(world._courier, channel, members, name, seconds)


def get_rank(group: Any = None) -> int:
    """This process's number in the group, or -1 if it is not in it."""
    found = member_of("get_rank", group)
    return -1 if found is None else found.rank()


def get_world_size(group: Any = None) -> int:
    """How many ranks the group has, or -1 if this process is not in it."""
    found = member_of("get_world_size", group)
    return -1 if found is None else found.size()


def get_backend(group: Any = None) -> str:
    return own_group("get_backend", group)._backend


def get_process_group_ranks(group: Any = None) -> list[int]:
    return list(own_group("get_process_group_ranks", group)._ranks)


def place_of(op: str, group: ProcessGroup, name: str, rank: Any, group_rank: Any) -> int:
    """The place of a rank that is given by its number in the job, or else by its number in the group."""
    if rank is not None and group_rank is not None:
        raise ValueError(f"{op}: give {name} or group_{name}, not both")
    if rank is None and group_rank is None:
        raise ValueError(f"{op}: {name} must be given")
    known = group._ranks if group_rank is None else range(group.size())
    if (number := integer(op, name, rank if group_rank is None else group_rank)) not in known:
        raise ValueError(f"{op}: {name} is {number}, which is not part of the group, whose ranks are {list(known)}")
    return known.index(number)


def get_group_rank(group: Any, global_rank: int) -> int:
    return place_of("get_group_rank", own_group("get_group_rank", group), "global_rank", global_rank, None)


def get_global_rank(group: Any, group_rank: int) -> int:
    found = own_group("get_global_rank", group)
    return found._ranks[place_of("get_global_rank", found, "group_rank", None, group_rank)]
