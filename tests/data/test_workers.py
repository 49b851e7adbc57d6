"""Worker processes give the same batches, report every failure, and leave nothing behind."""

import errno
import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import coldpress as T
from coldpress.utils import data
from coldpress.utils.data._utils import channel

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")


class Calls:
    """Sample `i` is `function(i)`."""

    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


def loader(function, length=8, batch_size=None, **options):
    return data.DataLoader(Calls(function, length), batch_size, num_workers=2, **{"timeout": 60, **options})


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    gc.collect()
    assert not multiprocessing.active_children()


def test_batches_and_their_order_do_not_depend_on_the_workers():
    rows = data.TensorDataset(T.arange(23.0 * 9000).view(23, -1), T.arange(23))

    def epochs(**options):
        batches = data.DataLoader(rows, 4, True, generator=T.Generator().manual_seed(3), **options)
        return [[(x.sum().item(), y.tolist()) for x, y in batches] for _ in range(2)]

    assert epochs() == epochs(num_workers=3, prefetch_factor=1) == epochs(num_workers=2, persistent_workers=True)


@pytest.mark.parametrize("room", [True, False], ids=["shared memory", "no room"])
def test_any_batch_arrives_whole_and_owns_its_memory(room, monkeypatch):
    if not room:
        monkeypatch.setattr(channel.host, "anonymous_file", lambda: open("/dev/full", "r+b", buffering=0))  # noqa: SIM115
    big = T.arange(100_000.0).view(-1, 4)
    sample = [big, big.t(), big[5:7, ::2], big[:0], T.ones(2).bfloat16(), np.arange(6).reshape(2, 3).T, T.tensor(True)]
    for batch in loader(lambda i: [*sample, "x" * 300_000, None], 3, collate_fn=list):
        assert [x.tolist() for x in batch[:-2]] == [x.tolist() for x in sample] and batch[-2:] == ["x" * 300_000, None]
        assert not any(x._storage.is_shared() for x in batch[:5]) and batch[2]._storage.size == 16
        batch[5] += 1


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}])
def test_streams_interleave_as_in_pytorch(options):
    def batches(tools):
        class Stream(tools.IterableDataset):
            def __iter__(self):
                info = tools.get_worker_info()
                assert self in info.dataset.datasets and info.num_workers == 3
                return iter(range(100 * info.id, 100 * info.id + (5, 0, 12)[info.id]))

        stream = tools.DataLoader(Stream() + Stream(), num_workers=3, persistent_workers=True, **options)
        next(iter(stream))
        return [[np.array(batch).tolist() for batch in map(np.asarray, stream)] for _ in range(2)]

    assert batches(data) == batches(torch.utils.data) and data.get_worker_info() is None


@pytest.mark.parametrize("persistent", [False, True])
def test_random_numbers_differ_by_worker_and_epoch_and_follow_the_seed(persistent):
    def draws():
        T.manual_seed(5)
        noise = loader(
            lambda i: [T.rand(()).item(), random.random(), np.random.rand()], 4, persistent_workers=persistent
        )
        return [number for _ in range(2) for sample in noise for number in sample]

    assert len(set(first := draws())) == 24 and draws() == first


def test_persistent_workers_are_kept_and_set_up_once():
    calls = []
    batches = loader(lambda i: (i, os.getpid(), *calls), 6, persistent_workers=True, worker_init_fn=calls.append)
    first = list(batches)
    next(iter(batches))
    assert list(batches) == first and [(i, *ids) for i, _, *ids in first] == [(i, i % 2) for i in range(6)]


def test_without_in_order_a_slow_batch_holds_up_no_other():
    release = multiprocessing.Event()
    batches = iter(loader(lambda i: (i or release.wait(60)) and i, in_order=False, prefetch_factor=1))
    assert [next(batches) for _ in range(7)] == [1, 2, 3, 4, 5, 6, 7]
    release.set()
    assert list(batches) == [0]


def test_long_lists_of_indices_and_large_replies_do_not_deadlock():
    batches = data.DataLoader(range(600_000), 150_000, num_workers=1, collate_fn=list, timeout=60)
    assert [batch[-1] for batch in batches] == [149_999, 299_999, 449_999, 599_999]


def test_an_exception_keeps_its_type_and_traceback_and_the_pass_goes_on():
    class Awkward(Exception):
        def __init__(self, first, second):
            self.detail = first

    errors = [KeyError("key"), Awkward(1, 2), FileNotFoundError(errno.ENOENT, "gone")]

    def failing_sample(index):
        if index < len(errors):
            raise errors[index]
        return index

    batches, caught = iter(loader(failing_sample, 4)), []
    for error in errors:
        with pytest.raises(type(error), match=r"(?s)worker process \d\.\nOriginal Traceback.*failing_sample") as raised:
            next(batches)
        caught.append(raised.value)
    assert (caught[1].detail, caught[2].errno, list(batches)) == (1, errno.ENOENT, [3])
    del caught, raised


def test_failures_outside_a_sample_are_raised_too():
    with pytest.raises(ZeroDivisionError):
        list(loader(int, worker_init_fn=lambda number: 1 / 0))
    with pytest.raises(Exception, match="pickle"):
        list(loader(lambda i: lambda: i))


@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "memory ran out"),
        (lambda: os._exit(0), "exit code 0"),
        (lambda: sys.exit(3), "exit code 3"),
        (lambda: os._exit(4) if os.fork() else (time.sleep(3), os._exit(0)), "exit code 4"),
    ],
    ids=["killed", "silent", "exit", "with a child"],
)
def test_a_dead_worker_raises_even_while_another_is_awaited(die, message):
    batches = iter(loader(lambda i: die() if i else time.sleep(60), timeout=0))
    with pytest.raises(RuntimeError, match=f"exited unexpectedly.*{message}"):
        next(batches)
    assert not multiprocessing.active_children()
    with pytest.raises(RuntimeError, match="earlier error"):
        next(batches)


def test_a_timeout_stops_the_workers_and_the_loader_can_be_used_again():
    slow = multiprocessing.Value("i", 60, lock=False)
    batches = loader(lambda i: time.sleep(slow.value) or i, 2, timeout=1.5, persistent_workers=True)
    with pytest.raises(RuntimeError, match=r"timed out after 1\.5"):
        list(batches)
    slow.value = 0
    assert list(batches) == [0, 1]


def test_an_abandoned_pass_ends_its_workers():
    for _ in loader(lambda i: time.sleep(60 * i)):
        assert len(multiprocessing.active_children()) == 2
        break
    assert not multiprocessing.active_children()


@on_linux
def test_nothing_leaks_over_epochs():
    def usage():
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("memfd"), resident

    batches = loader(lambda i: np.full(1 << 18, i, np.float32), 16, 4)
    kept, before = list(batches), usage()
    for epoch in range(12):
        assert (next(iter(batches)) if epoch % 2 else list(batches)[-1])[1, -1] in (1, 13)
        before = usage() if epoch == 1 else before
    after = usage()
    assert after[:2] == before[:2] and after[2] - before[2] < 24 << 20 and kept[3][0, 0] == 12


def script(tmp_path, code, **options):
    (tmp_path / "program.py").write_text("import os, time, coldpress as T\n" + textwrap.dedent(code))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, tmp_path / "program.py"], **pipes, **options)


@pytest.mark.parametrize("how", ["killed", "Ctrl-C"])
def test_workers_end_with_their_parent(how, tmp_path):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def slow(batch):
            os.write(1, b"busy\\n")
            time.sleep(120)
        list(T.utils.data.DataLoader(range(9), num_workers=2, collate_fn=slow, multiprocessing_context="fork"))
    """
    with script(tmp_path, code, start_new_session=True) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == ["busy\n"] * 2
        parent.kill() if how == "killed" else os.killpg(parent.pid, signal.SIGINT)
        _, errors = parent.communicate(timeout=30)  # the pipes close when the last worker has gone
    assert errors.count("Traceback") == (how == "Ctrl-C")


def test_spawned_workers_and_processes(tmp_path):
    code = """
        def add(index, total, view):
            total[index] += 1 + index
            assert view[0] == total[1] or index == 0
        def fail(index):
            time.sleep(120) if index else 1 / 0
        if __name__ == "__main__":
            rows = T.utils.data.TensorDataset(T.arange(40_000).view(4, -1).share_memory_())
            batches = T.utils.data.DataLoader(rows, 2, num_workers=2, multiprocessing_context="spawn")
            total = T.zeros(2).share_memory_()
            T.multiprocessing.spawn(add, (total, total[1:]), 2)
            print([x[:, 0].tolist() for x, in batches], total.tolist())
            try:
                T.multiprocessing.spawn(fail, nprocs=2, start_method="fork")
            except T.multiprocessing.ProcessRaisedException as error:
                print("ZeroDivisionError" in str(error))
    """
    with script(tmp_path, code) as program:
        assert program.communicate(timeout=100) == ("[[0, 10000], [20000, 30000]] [1.0, 2.0]\nTrue\n", "")


def test_a_spawned_worker_that_cannot_start_does_not_hang(tmp_path):
    code = "list(T.utils.data.DataLoader(T.ones(1 << 20), num_workers=1, multiprocessing_context='spawn'))"
    with script(tmp_path, code) as program:
        assert "exited unexpectedly" in program.communicate(timeout=100)[1]


def test_a_compiled_function_sees_what_another_process_wrote(planned):
    shared = T.zeros(2).share_memory_()
    doubled = T.compile(lambda: shared * 2)
    assert shared.is_shared() and not shared.clone().is_shared() and doubled().tolist() == [0, 0]
    T.multiprocessing.start_processes(lambda index: shared.add_(1), start_method="fork")
    assert doubled().tolist() == [2, 2]
