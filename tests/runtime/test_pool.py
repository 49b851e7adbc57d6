"""The thread pool."""

import itertools
import os
import threading

import numpy as np
import pytest
from support.kernels import launch
from support.processes import python

import coldpress as T
from coldpress._kernel import language as kl
from coldpress._runtime import host, native, pool

linux_only = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux's /proc")


def test_results_do_not_depend_on_the_number_of_threads(threads):
    def compute():
        T.manual_seed(0)
        x, weight = T.randn(9, 5, 20, 20, requires_grad=True), T.randn(37, 5, 3, 3, requires_grad=True)
        y = T.nn.functional.batch_norm(T.conv2d(x, weight, padding=1), None, None, training=True).flatten(1)
        z = y.t()[:700] @ y[:, :300]
        (z.softmax(1) * z).sum().backward()
        return [t.detach().numpy().tobytes() for t in (z, y.sum(), y.sum(0), x.grad, weight.grad)]

    results = []
    for count in (1, 2, 3, 7, 2):
        threads(count)
        assert T.get_num_threads() == count
        results.append(compute())
    assert all(result == results[0] for result in results)


def test_every_task_runs_once_whatever_the_paces(threads):
    @kl.kernel
    def count(out):
        for line, first, stop in kl.parallel_runs():
            for place in kl.range(first, stop):
                out[line, place] += 1

    threads(3)
    leads = [pool._SHARES + pool._LINE * index + pool._LEAD for index in range(3)]
    for shape, paces in itertools.product([(1, 2), (5, 7), (3, 4000)], itertools.permutations([-512, 0, 1024])):
        for word, lead in zip(leads, paces):
            native._state[word] = lead
        out = np.zeros(shape, np.int64)
        launch(count, out, grid=shape, work=1 << 30, in_bulk=True)
        assert (out == 1).all() and all(-512 <= native._state[word] <= 1024 for word in leads)


@pytest.mark.parametrize("count", [0, -1, 5000])
def test_an_impossible_count_is_refused(count):
    with pytest.raises(RuntimeError, match=f"between 1 and 1024, not {count}"):
        T.set_num_threads(count)


def test_flushing_denormals_reaches_every_thread_but_not_python(threads):
    threads(3)
    tiny = T.full((1 << 20,), 1e-40)
    assert (tiny * 2).min() > 0
    try:
        assert T.set_flush_denormal(True)
        assert not (tiny * 2).numpy().any() and np.float32(1e-40) * 2 > 0
    finally:
        T.set_flush_denormal(False)
    assert (tiny * 2).numpy().all()


def test_many_python_threads_may_enter_at_once(threads):
    threads(3)
    right = []

    def work(number):
        x = T.full((150, 150), float(number))
        right.append(all((x @ x).sum().item() == pytest.approx(150**3 * number**2) for _ in range(100)))

    workers = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for action in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            action(worker)
    assert right == [True] * 6


def test_a_fault_in_any_thread_is_reported_and_the_pool_goes_on(threads):
    threads(4)
    for place in (0, 100_000, 399_999):
        index = T.zeros(400_000, dtype=T.int64)
        index[place] = 9
        with pytest.raises(IndexError, match="index 9 is out of bounds"):
            T.ones(3)[index]
    assert T.ones(3)[index * 0].sum().item() == 400_000


@linux_only
def test_workers_start_sleep_and_leave():
    code = """
        import os, time
        count = lambda: len(os.listdir("/proc/self/task"))
        before = count()
        T.set_num_threads(4)
        x = T.ones(1 << 20)
        print(count() - before)
        time.sleep(0.5)
        start = time.process_time()
        time.sleep(0.3)
        print(time.process_time() - start < 0.05)
        T.set_num_threads(2)
        while count() - before > 1:
            x + x
    """
    assert python(code).split() == ["3", "True"]


def test_a_child_forked_while_other_threads_compute_and_compile_can_do_both(tmp_path):
    code = """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x = T.ones(300, 300)
        def busy():
            for dtype in (T.float64, T.int32, T.int16, T.float16) * 10_000:
                (x.to(dtype) @ x.to(dtype)).exp()
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(6):
            if not (child := os.fork()):
                os._exit(int((x @ x).sqrt().mean().item()))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert python(code, COLDPRESS_CACHE_DIR=str(tmp_path), COLDPRESS_NUM_THREADS="3").split() == ["17"] * 6


def test_a_child_is_free_of_what_other_threads_held_as_it_was_forked():
    code = """
        import gc, os, signal, threading, warnings
        from coldpress._compiler import history, recorder
        from coldpress._core.state import thread
        warnings.simplefilter("ignore", DeprecationWarning)
        x, holding, done = T.ones(3), threading.Event(), threading.Event()
        @T.compile
        def hold():
            doubled = x * 2
            with thread.mode.lock, history._collector_paused():
                holding.set(), done.wait()
        other = threading.Thread(target=hold)
        recorder.Record.flush, flush = lambda *_: None, recorder.Record.flush  # as if it recorded after the flush
        other.start(), holding.wait()
        child, recorder.Record.flush = os.fork(), flush
        if not child:
            signal.alarm(60)
            os._exit(int(x.numpy().sum()) + gc.isenabled())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
    """
    assert python(code) == "4"


@linux_only
def test_the_default_follows_affinity_and_the_environment(monkeypatch):
    for name in ("COLDPRESS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert (
        python("import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(T.get_num_threads())") == "1"
    )
    assert python("print(T.get_num_threads())", OMP_NUM_THREADS="5,2") == "5"
    assert python("print(T.get_num_threads())", OMP_NUM_THREADS="5", COLDPRESS_NUM_THREADS="3") == "3"


@pytest.mark.parametrize(("quota", "expected"), [("max", 16), ("-1", 16), ("250000", 3), ("1000", 1)])
def test_the_default_obeys_the_cgroups_quota(quota, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(10_000, 10_016), raising=False)
    monkeypatch.setattr(host.machine, "_cgroup_values", lambda *_: [[quota, "100000"]])
    assert host.usable_processors() == expected
