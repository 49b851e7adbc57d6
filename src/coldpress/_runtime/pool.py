"""The thread pool and the program runner, as native code that knows nothing of Python.

A step's tasks are dealt into one contiguous share for each thread, so that the same core meets the same data step
after step. A thread that finishes its share takes from the others. The caller therefore never waits for a worker that
is asleep or descheduled, only for tasks that have been started.

Pace: a step whose tasks are cheaper in bulk gives each thread its share whole, which leaves nothing to take. Cores
differ in speed, by design or because a hyperthread is busy, so shares are sized by each thread's pace in such steps.

Joining a job: EPOCH is odd while a job is open. A worker raises ACTIVE and then reads EPOCH again; the caller closes
EPOCH and then waits for ACTIVE to fall. Whichever comes first, the other sees it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .._base.dtypes import float64, int64
from .._kernel import language as kl
from .._kernel import system
from .._kernel.system import ADDRESS, atomic_add, atomic_load, atomic_swap, call
from .host import threads as host_threads

MAX_THREADS = 1024
_LINE = 16  # words; two cache lines, since processors fetch them in pairs

# The pool's state, in 64-bit words.
THREADS, FLUSH_DENORMAL = 0, 1
_BUSY, _EPOCH, _ACTIVE, _SLEEPERS, _JOB, _FAULT, _MUTEX, _WAKE, _SHARES = (_LINE * line for line in range(1, 10))
_KERNEL, _ARGUMENTS, _SCRATCH_BYTES, _WIDTH, _GRAIN = range(_JOB, _JOB + 5)
# Within a thread's share.
_CURSOR, _END, _ALIVE, _LEAD, _DONE, _FINISH, _POOL, _INDEX, _SCRATCH, _SCRATCH_SIZE, _HANDLE = range(11)
_USUAL_PACE = 1024  # a thread's pace is this plus its _LEAD
_TIMED_FROM = 32  # a step is long enough to time if it could keep this many threads busy

# A program is a header and then its steps. A step ends with its arguments, each a slot and a constant to add.
STEP_COUNT, SLOT_COUNT, MOST_ARGUMENTS, RELEASES_GIL, HEADER_WORDS = range(5)
# It runs once for each of its turns, and its last argument goes up by one each time.
_STEP_KERNEL, _STEP_TASKS, _STEP_THREADS, _STEP_IN_BULK, _STEP_SCRATCH = range(5)
_STEP_TURNS, _STEP_ARGUMENT_COUNT, STEP_WORDS = range(5, 8)
ZERO_SLOT, ARENA_SLOT, FIRST_SLOT = range(3)

_SPINS = 1 << 17  # a few milliseconds, which outlast the Python between two calls of a compiled model
_SPINS_PER_YIELD = 64
_PATIENT_SPINS = 1 << 12  # outlast most waits within a plan, where a yield could cost a whole time slice

MEMORY_SYMBOLS = ("malloc", "free")
C_SYMBOLS = (*MEMORY_SYMBOLS, *host_threads.POSIX_SYMBOLS)
STATE_SYMBOL = "coldpress_pool_state"


def state_words(threads: Any) -> Any:
    return _SHARES + _LINE * threads


STATE_WORDS = state_words(MAX_THREADS)


def _share(pool: kl.Pointer, thread_index: kl.Value) -> kl.Pointer:
    return pool + (_SHARES + _LINE * thread_index)


def _relax(spins: kl.Variable) -> None:
    """One turn of a spin loop. It yields now and then, in case the awaited thread needs this core."""
    system.pause()
    spins.value += 1
    with kl.when((spins.value > _PATIENT_SPINS) & (spins.value % _SPINS_PER_YIELD == 0)):
        host_threads.give_way()


@contextlib.contextmanager
def float_mode_of(pool: kl.Pointer) -> Iterator[None]:
    """Every thread computes in the pool's mode, and the caller's own is put back."""
    before, bits = system.float_mode(), system.flush_denormal_bits()
    wanted = (before & ~bits) | pool[FLUSH_DENORMAL] * bits
    with kl.when(wanted != before):
        system.set_float_mode(wanted)
    yield
    with kl.when(wanted != before):
        system.set_float_mode(before)


def clear(pool: kl.Pointer, threads: Any) -> None:
    """Make the state that of a pool with no workers."""
    for word in kl.range(_BUSY, state_words(threads)):
        pool[word] = 0
    host_threads.initialise(pool + _MUTEX, pool + _WAKE)


@system.function(int64)
def reset_pool() -> int:
    """At the start, and in the child after a fork."""
    clear(system.symbol(STATE_SYMBOL), MAX_THREADS)
    return 0


@system.function(int64, ADDRESS, int64, ADDRESS)
def run_tasks(pool: kl.Pointer, thread_index: kl.Value, scratch: kl.Pointer) -> int:
    width, grain, fault = pool[_WIDTH], pool[_GRAIN], system.stack(3)
    kernel, arguments = system.pointer(pool[_KERNEL]), system.pointer(pool[_ARGUMENTS])
    own, fault[0] = _share(pool, thread_index), 0
    for turn in kl.range(width):
        share = _share(pool, (thread_index + turn) % width)
        with kl.forever():
            kl.leave_if(atomic_load(share + _CURSOR) >= share[_END])
            first = atomic_add(share + _CURSOR, grain)
            kl.leave_if(first >= share[_END])
            stop = kl.minimum(first + grain, share[_END])
            system.call_kernel(kernel, arguments, first, stop, scratch, fault)
            own[_DONE], own[_FINISH] = own[_DONE] + stop - first, system.ticks()
            with kl.when(fault[0] != 0):
                with kl.when(atomic_swap(pool + _FAULT, 1) == 0):
                    pool[_FAULT + 1], pool[_FAULT + 2] = fault[1], fault[2]
                system.finish(0)
    return 0


def _await_job(pool: kl.Pointer, seen: kl.Value) -> kl.Value:
    """Spin briefly, then sleep, until the epoch is no longer `seen`."""
    spins = kl.Variable(0)
    with kl.forever():
        kl.leave_if(atomic_load(pool + _EPOCH) != seen)
        _relax(spins)
        with kl.when(spins.value > _SPINS), host_threads.holding(pool + _MUTEX):
            atomic_add(pool + _SLEEPERS, 1)
            with kl.when(atomic_load(pool + _EPOCH) == seen):
                host_threads.wait(pool + _WAKE, pool + _MUTEX)
            atomic_add(pool + _SLEEPERS, -1)
    return atomic_load(pool + _EPOCH)


@system.function(ADDRESS, ADDRESS)
def worker(share: kl.Pointer) -> kl.Pointer:
    """It owns the scratch memory that it is started with."""
    pool, thread_index = system.pointer(share[_POOL]), share[_INDEX]
    seen, scratch, scratch_bytes = kl.Variable(-1), kl.Variable(share[_SCRATCH]), kl.Variable(share[_SCRATCH_SIZE])
    with kl.forever():
        seen.value = epoch = _await_job(pool, seen.value)
        kl.leave_if(thread_index >= atomic_load(pool + THREADS))
        with kl.when((epoch & 1) == 1):
            atomic_add(pool + _ACTIVE, 1)
            with kl.when(atomic_load(pool + _EPOCH) == epoch), kl.when(thread_index < pool[_WIDTH]):
                needed = pool[_SCRATCH_BYTES]
                with kl.when(needed > scratch_bytes.value):
                    call("free", int64, system.pointer(scratch.value))
                    scratch.value = system.address_of(call("malloc", ADDRESS, needed + 64))
                    scratch_bytes.value = kl.where(scratch.value == 0, 0, needed)
                # A worker that is short of memory leaves its share to the others.
                with kl.when(needed <= scratch_bytes.value), float_mode_of(pool):
                    run_tasks(pool, thread_index, system.pointer((scratch.value + 63) & -64))
            atomic_add(pool + _ACTIVE, -1)
    call("free", int64, system.pointer(scratch.value))
    atomic_swap(share + _ALIVE, 0)
    return system.pointer(0)


def _started(pool: kl.Pointer, thread_index: kl.Value) -> kl.Value:
    share, entry = _share(pool, thread_index), system.symbol(worker.name)
    share[_POOL], share[_INDEX] = system.address_of(pool), thread_index
    atomic_swap(share + _ALIVE, 1)
    is_running = host_threads.start(share + _HANDLE, entry, share)
    with kl.when(~is_running):
        atomic_swap(share + _ALIVE, 0)
    return is_running


def start_workers(pool: kl.Pointer, threads: kl.Value, scratch_bytes: kl.Value) -> None:
    """For a pool that must not allocate later, and that `stop_workers` will end. It gets as many as can be had."""
    clear(pool, threads)
    pool[THREADS], pool[FLUSH_DENORMAL], count = threads, 0, kl.Variable(1)
    with kl.forever():
        kl.leave_if(count.value == threads)
        share, scratch = _share(pool, count.value), call("malloc", ADDRESS, scratch_bytes + 64)
        share[_SCRATCH], share[_SCRATCH_SIZE] = system.address_of(scratch), scratch_bytes
        kl.leave_if(share[_SCRATCH] == 0)
        with kl.when(~_started(pool, count.value)):
            call("free", int64, scratch)
            kl.leave_if(kl.as_value(True))
        count.value += 1
    atomic_swap(pool + THREADS, count.value)


def stop_workers(pool: kl.Pointer) -> None:
    threads = atomic_swap(pool + THREADS, 0)
    with host_threads.holding(pool + _MUTEX):
        atomic_add(pool + _EPOCH, 2)
        host_threads.wake_all(pool + _WAKE)
    for thread_index in kl.range(1, threads):
        host_threads.join(_share(pool, thread_index)[_HANDLE])
    host_threads.destroy(pool + _MUTEX, pool + _WAKE)


def _deal(pool: kl.Pointer, tasks: kl.Value, width: kl.Value) -> None:
    total, so_far, start = kl.Variable(width * _USUAL_PACE), kl.Variable(0), kl.Variable(0)
    for thread_index in kl.range(width):
        total.value += _share(pool, thread_index)[_LEAD]
    for thread_index in kl.range(width):
        share = _share(pool, thread_index)
        so_far.value += _USUAL_PACE + share[_LEAD]
        whole, part = tasks // total.value, tasks % total.value  # apart, so that nothing overflows
        stop = whole * so_far.value + (part * so_far.value + total.value // 2) // total.value
        share[_CURSOR], share[_END], share[_DONE] = start.value, stop, 0
        start.value = stop
        with kl.when((thread_index > 0) & (atomic_load(share + _ALIVE) == 0)), kl.when(_started(pool, thread_index)):
            host_threads.detach(share[_HANDLE])


def _learn_paces(pool: kl.Pointer, width: kl.Value, began: kl.Value) -> None:
    """Move each pace a quarter of the way to what was just seen, unless some thread took no part."""

    def rate(share: kl.Pointer) -> kl.Value:
        return share[_DONE].to(float64) / kl.maximum(share[_FINISH] - began, 1).to(float64)

    total, all_worked = kl.Variable(0.0), kl.Variable(True)
    for thread_index in kl.range(width):
        total.value += rate(_share(pool, thread_index))
        all_worked.value &= _share(pool, thread_index)[_DONE] > 0
    for thread_index in kl.range(kl.where(all_worked.value, width, 0)):
        share = _share(pool, thread_index)
        seen = (rate(share) / total.value * (width * _USUAL_PACE).to(float64)).to(int64)
        lead = kl.minimum(kl.maximum(seen, _USUAL_PACE // 2), 2 * _USUAL_PACE) - _USUAL_PACE
        share[_LEAD] += (lead - share[_LEAD]) // 4


@system.function(int64, ADDRESS, ADDRESS, ADDRESS, int64, ADDRESS, ADDRESS)
def run_job(
    pool: kl.Pointer, step: kl.Pointer, arguments: kl.Pointer, width: kl.Value, scratch: kl.Pointer, fault: kl.Pointer
) -> int:
    tasks = step[_STEP_TASKS]
    pool[_KERNEL], pool[_ARGUMENTS] = step[_STEP_KERNEL], system.address_of(arguments)
    pool[_SCRATCH_BYTES], pool[_WIDTH], pool[_FAULT] = step[_STEP_SCRATCH], width, 0
    in_bulk = step[_STEP_IN_BULK] != 0
    pool[_GRAIN] = kl.where(in_bulk, tasks, kl.maximum(tasks // (16 * width), 1))
    _deal(pool, tasks, width)
    began = system.ticks()
    atomic_add(pool + _EPOCH, 1)
    with kl.when(atomic_load(pool + _SLEEPERS) > 0), host_threads.holding(pool + _MUTEX):
        host_threads.wake_all(pool + _WAKE)
    run_tasks(pool, 0, scratch)
    atomic_add(pool + _EPOCH, 1)
    spins = kl.Variable(0)
    with kl.forever():
        kl.leave_if(atomic_load(pool + _ACTIVE) == 0)
        _relax(spins)
    with kl.when(in_bulk & (step[_STEP_THREADS] >= _TIMED_FROM)):
        _learn_paces(pool, width, began)
    for word in range(3):
        fault[word] = pool[_FAULT + word]
    return 0


def run_step(
    pool: kl.Pointer | None, step: kl.Pointer, arguments: kl.Pointer, scratch: kl.Pointer, fault: kl.Pointer
) -> None:
    """`step` is the first `STEP_WORDS` of one. There is no pool where there are no threads."""
    for turn in kl.range(step[_STEP_TURNS]):
        shared = kl.Variable(False)
        with kl.when(turn > 0):
            arguments[step[_STEP_ARGUMENT_COUNT] - 1] += 1
        if pool is not None:
            width = kl.minimum(step[_STEP_THREADS], pool[THREADS])
            # While another caller has the pool, this one works alone.
            with kl.when(width > 1), kl.when(atomic_swap(pool + _BUSY, 1) == 0):
                run_job(pool, step, arguments, width, scratch, fault)
                atomic_swap(pool + _BUSY, 0)
                shared.value = True
        with kl.when(~shared.value):
            system.call_kernel(system.pointer(step[_STEP_KERNEL]), arguments, 0, step[_STEP_TASKS], scratch, fault)


@system.function(int64, ADDRESS, ADDRESS, ADDRESS)
def run_program(program: kl.Pointer, slots: kl.Pointer, fault: kl.Pointer) -> kl.Value:
    """Returns 0, or the number of the step that failed, from 1. `slots` has room after it for a step's arguments."""
    pool, arguments = system.symbol(STATE_SYMBOL), slots + program[SLOT_COUNT]
    scratch = system.pointer(slots[ARENA_SLOT])  # an arena starts with the calling thread's scratch
    place, done = kl.Variable(HEADER_WORDS), kl.Variable(0)
    fault[0] = 0
    with float_mode_of(pool), kl.forever():
        kl.leave_if((done.value == program[STEP_COUNT]) | (fault[0] != 0))
        step = program + place.value
        for index in kl.range(step[_STEP_ARGUMENT_COUNT]):
            pair = step + (STEP_WORDS + 2 * index)
            arguments[index] = slots[pair[0]] + pair[1]
        run_step(pool, step, arguments, scratch, fault)
        place.value += STEP_WORDS + 2 * step[_STEP_ARGUMENT_COUNT]
        done.value += 1
    return kl.where(fault[0] != 0, done.value, 0)


WORKING = (run_tasks, worker, run_job)
FUNCTIONS = (reset_pool, *WORKING, run_program)
