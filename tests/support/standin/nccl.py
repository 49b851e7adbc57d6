"""NCCL's calls as MPI's own collectives do them, on the stand-in's memory and in its streams' order."""

import ctypes
import os
import types

import numpy as np

from coldpress._base import dtypes
from coldpress._runtime.gpu import nccl

from . import driver

TYPES = {code: name[4:].lower() for name, code in nccl.CONSTANTS.items() if "nt" in name or "loat" in name}
communicators, grouped = {}, []


def array_at(address, count, code):
    kind = dtypes.to_numpy(dtypes.by_name(TYPES[code]))
    return np.frombuffer((ctypes.c_char * (count * kind.itemsize)).from_address(address), kind)


def ncclGetUniqueId(out):
    ctypes.memmove(out, os.urandom(128), 128)


def ncclCommInitRank(out, size, identity, rank):
    from mpi4py import MPI

    assert (MPI.COMM_WORLD.size, MPI.COMM_WORLD.rank) == (size, rank)
    assert len(set(MPI.COMM_WORLD.allgather(bytes(identity)))) == 1 and any(bytes(identity))
    out._obj.value = 8 + len(communicators)
    communicators[out._obj.value] = types.SimpleNamespace(mpi=MPI.COMM_WORLD.Dup(), stream=None)


def queued(body):
    def call(*arguments):
        communicator = communicators[arguments[-2].value]
        communicator.stream = driver.objects[arguments[-1]]
        driver.calls[body.__name__] += 1
        grouped.append((communicator.stream, lambda: body(communicator.mpi, *arguments[:-2])))

    return call


def ncclGroupEnd():
    works = [work for _, work in grouped]

    def together():
        for request in [work() for work in works]:
            request and request.Wait()

    if grouped:
        grouped[0][0].add(together)
    grouped.clear()


def reduced(mpi, source, count, code, op):
    values = np.stack(mpi.allgather(array_at(source, count, code).astype(np.float64)))
    return (values.sum, values.prod, values.max, values.min, values.mean)[op](0)


@queued
def ncclAllReduce(mpi, source, goal, count, code, op):
    array_at(goal, count, code)[:] = reduced(mpi, source, count, code, op)


@queued
def ncclReduceScatter(mpi, source, goal, count, code, op):
    assert goal == source + mpi.rank * array_at(goal, count, code).nbytes, "that is not NCCL's way to work in place"
    array_at(goal, count, code)[:] = reduced(mpi, source, count * mpi.size, code, op).reshape(mpi.size, -1)[mpi.rank]


@queued
def ncclAllGather(mpi, source, goal, count, code):
    assert source == goal + mpi.rank * count, "that is not NCCL's way to work in place"
    array_at(goal, count * mpi.size, code)[:] = np.concatenate(mpi.allgather(array_at(source, count, code)))


@queued
def ncclBroadcast(mpi, source, goal, count, code, root):
    array_at(goal, count, code)[:] = mpi.bcast(array_at(source, count, code), root)


@queued
def ncclSend(mpi, source, count, code, peer):
    return mpi.Isend(array_at(source, count, code), peer)


@queued
def ncclRecv(mpi, goal, count, code, peer):
    return mpi.Irecv(array_at(goal, count, code), peer)


def ncclCommGetAsyncError(handle, out):
    """The stand-in works only when it is waited for, and this is the call that a waiting rank makes."""
    if stream := communicators[handle.value].stream:
        stream.finish()


def ncclGroupStart():
    assert not grouped


def ncclCommDestroy(handle):
    del communicators[handle.value]


ncclCommAbort = ncclCommDestroy


def install():
    library = types.SimpleNamespace(**{name: globals()[name] for name in nccl.PROTOTYPES if name != "ncclReduce"})
    nccl.library = lambda: library
