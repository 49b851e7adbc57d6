"""What `compile` promises, and the traps that other compilers fall into."""

import copy
import gc
import linecache
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.compiling import latest_plan, training_step

import coldpress as T
from coldpress import nn
from coldpress._compiler import history, recorder
from coldpress._core import engine
from coldpress._core.state import thread
from coldpress._runtime import linking, loader, program
from coldpress.models import LeNet

F = nn.functional


@pytest.mark.parametrize("make", [lambda p: T.optim.SGD(p, 0.01, 0.9, weight_decay=1e-3), T.optim.AdamW])
def test_a_steady_lenet_step_is_one_flush_and_one_native_call(make, monkeypatch):
    model = LeNet()
    twin = copy.deepcopy(model)
    step, eager = (
        T.compile(training_step(model, make(model.parameters()))),
        training_step(twin, make(twin.parameters())),
    )
    images, labels = T.randn(80, 1, 28, 28), T.randint(10, (80,))
    batches = list(zip(images.split(8), labels.split(8)))
    expected = [eager(*batch).item() for batch in batches]
    losses = [step(*batch).item() for batch in batches[:3]]

    calls = []
    for candidate in [item for item in gc.get_objects() if type(item) in (program.Program, linking.Linked)]:
        counted = lambda *words, real=candidate.call: calls.append(1) or real(*words)  # noqa: E731
        monkeypatch.setattr(candidate, "call", counted)
    monkeypatch.setattr(program.Builder, "finish", None)  # no new program may be needed
    history.counts.clear()
    losses += [step(*batch).item() for batch in batches[3:]]
    assert history.counts == {"flushes": 7, "plan runs": 7} and len(calls) == 7
    assert losses == expected
    monkeypatch.undo()
    assert all(T.equal(a, b) for a, b in zip(model.parameters(), twin.parameters()))


def test_the_plan_of_a_small_function(planned, monkeypatch):
    monkeypatch.setattr(history.Plan, "shed", lambda plan: None)

    @T.compile
    def function(x, weight, total):
        x.exp()
        hidden = (x @ weight * 2 + 1).relu()
        total[0] += hidden.sum()
        return hidden

    function(T.ones(3, 4), T.ones(4, 5), T.zeros(2))
    assert str(latest_plan(function).graph).splitlines() == [
        "input %0: float32[3, 4]",
        "input %1: float32[4, 5]",
        "input %2: float32[]",
        "epilogue:",
        "  %3: float32[3, 5] = matmul(%0, %1, None)",
        "  %4: float32[3, 5] = mul(%3, $4)",
        "  %5: float32[3, 5] = add(%4, $6)",
        "  %6: float32[3, 5] = relu(%5)",
        "%7: float32[] = sum(%6)",
        "pointwise:",
        "  %8: float32[] = add(%2, %7)",
        "  %9: float32[] = convert(%8)",
        "output %9, %6",
    ]


def test_an_update_is_one_kernel_for_each_parameter_and_needs_no_arena(planned):
    parameters = [nn.Parameter(T.randn(50, 7)) for _ in range(3)]
    for parameter in parameters:
        parameter.grad = T.randn(50, 7)
    step = T.compile(T.optim.Adam(parameters).step)
    step()
    step()
    assert (len(latest_plan(step).schedule.parts[0].kernels), latest_plan(step).schedule.arena_bytes) == (3, 0)


def test_the_arena_is_reused_along_a_chain(planned):
    @T.compile
    def chain(x):
        for _ in range(30):
            x = x.flip(0)
        return x

    assert T.equal(chain(T.arange(1024.0)), T.arange(1024.0))
    assert latest_plan(chain).schedule.arena_bytes == 2 * 4096


def test_a_record_is_replayed_once_and_then_planned():
    history.counts.clear()
    function = T.compile(lambda x, scale: x * scale + 1)
    assert [function(T.ones(1), scale).item() for scale in (1.0, 2.0, 3.0, 4.0)] == [2, 3, 4, 5]
    assert history.counts == {"flushes": 4, "replays": 1, "plans": 1, "plan runs": 3}


def test_new_shapes_compile_no_new_kernels_and_plans_are_bounded(planned):
    function = T.compile(lambda x: (x * 2 + 1).sum())
    function(T.ones(100))
    before = loader.counts.total()
    assert [function(T.ones(n)).item() for n in range(2, 300)] == [3 * n for n in range(2, 300)]
    assert loader.counts.total() == before
    gc.collect()
    assert len(function._history.planned) == 256


def test_an_input_that_only_seemed_steady_stops_being_treated_so():
    function, x = T.compile(lambda x: ((x + 1).exp() * x).sum()), T.ones(5)
    function(x), function(x)
    assert any(latest_plan(function).derived)
    for value in range(6):
        assert function(T.full((5,), float(value))).item() == pytest.approx(5 * value * np.exp(value + 1))
    assert not any(latest_plan(function).derived) and len(function._history.planned) == 1


def test_python_runs_at_every_call(planned, capsys):
    settings = {"scale": 1}

    @T.compile
    def function(x):
        y = x * settings["scale"]
        print(y)
        return y + 1 if y.sum() > 3 else y - 1

    assert function(T.ones(2)).tolist() == [0, 0]
    settings["scale"] = 5
    assert function(T.ones(2)).tolist() == [6, 6]
    assert capsys.readouterr().out == "tensor([1., 1.])\ntensor([5., 5.])\n"


def test_a_breakpoint_sees_pending_values():
    code = "import coldpress as T\n@T.compile\ndef f(x):\n y = x * 2\n breakpoint()\n return y + 1\nprint(f(T.ones(2)))"
    command = [sys.executable, "-c", code]
    finished = subprocess.run(command, input="p y\ncontinue\n", capture_output=True, text=True, timeout=120)
    assert "tensor([2., 2.])" in finished.stdout and "tensor([3., 3.])" in finished.stdout


def test_random_numbers_are_the_same_as_eager(planned):
    def function(x):
        return F.dropout(x) + T.randn(x.shape) + T.randperm(50)

    results = []
    for candidate in (function, T.compile(function)):
        T.manual_seed(4)
        results.append([candidate(T.ones(50)).tolist() for _ in range(3)])
    assert results[0] == results[1] and results[0][0] != results[0][1] and planned["plans"] == 1


def test_a_backward_pass_is_skipped_only_when_all_that_decides_it_is_the_same(planned, monkeypatch):
    walks, propagate = [], engine._Walk.propagate
    monkeypatch.setattr(engine._Walk, "propagate", lambda *args: walks.append(1) or propagate(*args))
    array = np.ones(3, np.float32)

    def gradients(a, b, power=2.5, detach=False, flip=False, hook=False, change=False):
        a.grad = b.grad = None
        hidden = a * T.from_numpy(array)
        if hook:
            hidden.register_hook(lambda grad: grad * 3)
        square = T.outer(hidden.detach() if detach else hidden, b) ** power
        loss = (square.t() if flip else square)[0].sum() + a.sum()
        if change:
            hidden.add_(1)
        loss.backward()
        return [None if x.grad is None else x.grad.clone() for x in (a, b)]

    compiled, (a, b) = T.compile(gradients), (T.rand(3, requires_grad=True) for _ in range(2))
    cases = [{}, {"power": 3.5}, {"detach": True}, {"flip": True}, {"hook": True}, {"b": a}, {"b": b.detach()}]
    for case in cases * 2:
        for repeat in range(2):
            array += 1
            expected = gradients(**{"a": a, "b": b, **case})
            walks.clear()
            assert str(compiled(**{"a": a, "b": b, **case})) == str(expected)
            assert not repeat or len(walks) == ("hook" in case)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        compiled(a, b, change=True)


def test_a_shape_error_is_raised_at_its_line_and_can_be_caught(planned):
    @T.compile
    def function(x, y):
        doubled = x * 2
        with pytest.raises(RuntimeError, match="do not broadcast"):
            doubled.add(y, alpha=1)
        return doubled + 1, y * 3

    for _ in range(2):
        assert [r.tolist() for r in function(T.ones(2), T.ones(3))] == [[3, 3], [3, 3, 3]]


@pytest.mark.parametrize("replays", [0, 9])
def test_a_bad_index_names_its_line_and_stops_later_writes(replays, monkeypatch):
    monkeypatch.setattr(history, "REPLAYS_BEFORE_PLANNING", replays)
    before, after, kept = T.zeros(1), T.zeros(1), []

    @T.compile
    def function(index):
        before.add_(1)
        kept.append(T.arange(3)[index])
        after.add_(1)

    with pytest.raises(
        IndexError, match=rf"index 7 .* size 3\n.*test_compile.py:{function.__wrapped__.__code__.co_firstlineno + 3}"
    ):
        function(T.tensor([7]))
    assert (before.item(), after.item()) == (1, 0)
    with pytest.raises(RuntimeError, match="never computed"):
        kept[0].tolist()
    function(T.tensor([2]))
    assert (kept[1].item(), after.item()) == (2, 1)


def test_memory_shared_with_numpy_is_read_and_written_in_order(planned):
    owned, array, seen = T.ones(3), np.ones(3, np.float32), []

    @T.compile
    def function():
        early = owned * 2
        owned.numpy()[:] = 5
        T.from_numpy(array).add_(early)
        seen.append(array.tolist())
        return early, owned + 0

    assert [x.tolist() for x in function()] == [[2, 2, 2], [5, 5, 5]] and seen == [[3, 3, 3]]


def test_the_default_dtype_may_change_midway(planned):
    @T.compile
    def function(x):
        first = x / 3
        T.set_default_dtype(T.float64)
        try:
            return first, x / 3
        finally:
            T.set_default_dtype(T.float32)

    for _ in range(2):
        assert [y.item() for y in function(T.tensor(1))] == [np.float32(1 / 3), 1 / 3]


def test_a_compiled_module_is_the_same_module(planned):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU())
    compiled, x = T.compile(model), T.randn(5, 3)
    assert isinstance(compiled, nn.Sequential) and compiled[0] is model[0]
    assert list(compiled.state_dict()) == list(model.state_dict())
    compiled(x).sum().backward()
    assert planned["plan runs"] == 2 and model[1].num_batches_tracked.item() == 1
    grads = [parameter.grad for parameter in model.parameters()]
    model.zero_grad()
    model(x).sum().backward()
    assert all(T.equal(a, b.grad) for a, b in zip(grads, model.parameters()))
    compiled.eval()
    for clone in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        planned.clear()
        assert not model.training and T.equal(clone(x), model(x)) and planned["plan runs"] == 1
        assert clone[0].weight is not model[0].weight


def test_nested_functions_make_one_plan(planned):
    inner = T.compile(lambda x: x + 1)
    assert T.compile(mode="max-autotune")(lambda x: inner(inner(x)) * 2)(T.ones(())).item() == 6
    assert planned["flushes"] == 1


def test_a_long_record_is_flushed_in_parts(planned, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_RECORD_LENGTH", 100)

    @T.compile
    def count(x):
        for _ in range(1000):
            x = x + 1
        return x

    assert count(T.zeros(())).item() == 1000 and planned["flushes"] == 10 and planned["plans"] <= 2


def test_threads_share_one_compiled_function(planned):
    weight, results = T.randn(64, 64), {}

    def function(x):
        return (x @ weight).tanh() @ weight

    compiled = T.compile(function)

    def work(number):
        x = T.full((64, 64), number / 100)
        results[number] = all(T.equal(compiled(x), function(x)) for _ in range(50))

    workers = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            action(worker)
    assert results == dict.fromkeys(range(4), True)


def test_another_thread_sees_pending_results_and_cannot_spoil_pending_reads(planned):
    def elsewhere(action):
        other = threading.Thread(target=action)
        other.start()
        other.join()

    @T.compile
    def function(x, seen):
        first = x * 2
        elsewhere(lambda: seen.append(first.tolist()))
        second = x * 3
        elsewhere(x.zero_)
        return second

    seen = []
    assert function(T.ones(2), seen).tolist() == [3, 3] and seen == [[2, 2]]


def test_an_interrupt_at_any_line_leaves_every_tensor_usable(planned):
    x, kept = T.zeros(3), []

    @T.compile
    def function():
        kept.append(x.add_(1) * 2)

    function()
    for stop_at in range(1, 10_000):
        lines = iter(range(stop_at, -1, -1))

        def trace(frame, event, _, lines=lines):
            # CPython takes a signal only at a call or a loop, and discards one that a finaliser raises.
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
            if event == "line" and "(" in text and frame.f_code.co_name != "__del__" and not next(lines, 1):
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            function()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        before = x.tolist()
        function()
        assert kept[-1].tolist() == [2 * (value + 1) for value in before] and thread.mode is None
    assert stop_at > 50


def test_the_shared_edge_cases(shared):
    command = [sys.executable, shared("cases/run_edge_cases.py"), "--prefix", "case_compile"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
