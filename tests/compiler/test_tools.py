"""`explain` and the profiler tell the truth, and change no result."""

import copy
import json
import linecache
import threading
from xml.etree import ElementTree

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import coldpress as T
from coldpress import nn, profiler
from coldpress._compiler import checking, history
from coldpress._core.state import thread
from coldpress._tools import timing

F = nn.functional


def source(origin):
    name, number = origin.rsplit(":", 1)
    return linecache.getline(__file__ if name.endswith("test_tools.py") else name, int(number))


def drawn_text(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def perceptron(depth=1):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(16, 16), nn.Tanh())), nn.Linear(16, 16))


def training_step(model):
    optimizer = T.optim.SGD(model.parameters(), 0.1)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def test_explain_calls_once_prints_and_returns_the_result(capsys):
    calls, x = [], T.randn(4, 3)

    def f(x, *, fn):
        calls.append(fn)
        return (x + fn).relu().sum()

    report = T.explain(f, x, fn=2)
    assert calls == [2] and T.allclose(report.result, (x + 2).relu().sum())
    assert capsys.readouterr().out == report.text + "\n" == f"{report}\n"
    assert "3 ops in 1 kernel" in report.text and "1 reduction" in report.text and "hoisted" not in report.text
    assert "(x + fn)" in source(report.text.split()[-1])
    assert "recorded no ops" in T.explain(x.t).text


@pytest.mark.parametrize("how", ["plain", "twin", "in place"])
def test_explain_takes_modules(how):
    model, x = perceptron().requires_grad_(False), T.randn(8, 16)
    expected = model(x)
    if how == "in place":
        model.compile()
    model = T.compile(model) if how == "twin" else model
    report = T.explain(model, x)
    assert T.allclose(report.result, expected, atol=1e-6)
    assert "1 epilogue" in report.text and "2 weights packed" in report.text
    assert ("reused" in T.explain(model, x).text) == (how != "plain")


def test_splits_name_their_lines_and_are_not_taken_for_recompiles():
    @T.compile
    def f(x):
        for _ in range(50):
            x = x * x.sum().item()
        return x.exp()

    for _ in range(2):
        text = T.explain(f, T.zeros(3)).text
        (split,) = [line for line in text.splitlines() if "split" in line]
        assert "50 times: Python needed a value" in split and ".item()" in source(split.split()[4].rstrip(","))
        assert "51 plans (3 different)" in text and "again" not in text


X, Y = T.ones(4, 4), T.ones(4, 4)
CHANGES = [
    (lambda x: x.exp(), [T.ones(64, 3)], [T.ones(17, 3)], "was float32 (64, 3) and is now float32 (17, 3), at "),
    (lambda x: x.exp(), [X], [X.double()], "was float32 (4, 4) and is now float64 (4, 4)"),
    (lambda x: x.exp(), [X], [X.t()], "had strides (4, 1) and now has (1, 4)"),
    (lambda x, n: x * n, [X, 2], [X, 2.5], "was a Python int and is now a Python float"),
    (lambda x, dim: x.sum(dim), [X, 0], [X, 1], "`dims` of sum was (0,) and is now (1,)"),
    (lambda x, up: (x + 1).exp() if up else (x + 1).log(), [X, 1], [X, 0], "another branch: the next op was exp"),
    (lambda x, y: x + y, [X, Y], [X, X], "`y` of add was a separate tensor and is now the same memory as `x` of add"),
    (lambda x, n: (x.exp() + x.log(), x.exp())[n], [X, 0], [X, 1], "was kept alive and is now dropped"),
    (lambda x, more: x.exp().log() if more else x.exp(), [X, 0], [X, 1], "now goes on with log"),
    (lambda x, more: x.exp().log() if more else x.exp(), [X, 1], [X, 0], "it ends sooner: log"),
    (lambda *xs: T.cat(xs), [X, Y], [X, Y, X], "cat had 2 inputs and now has 3"),
]


@pytest.mark.parametrize(("function", "before", "after", "reason"), CHANGES)
def test_why_it_was_compiled_again(function, before, after, reason):
    compiled = T.compile(function)
    assert "again" not in T.explain(compiled, *before).text
    assert reason in T.explain(compiled, *after).text
    assert "again" not in T.explain(compiled, *before).text


def test_numbers_that_stop_being_equal_are_a_reason():
    compiled = T.compile(lambda x, a, b: x * a + x * b)
    T.explain(compiled, X, 2.0, 2.0)
    report = T.explain(compiled, X, 2.0, 3.0)
    assert "now differ" in report.text and report.result[0, 0] == 5


def test_a_long_plan_is_short_in_print_and_shows_what_is_recomputed(tmp_path):
    step, x = training_step(perceptron(40)), T.randn(512, 16)
    assert "recomputed" not in T.explain(step, x).text
    budget = 640_000 + T._base.target.current().l2_bytes // 2  # a product packs into half of that cache
    report = T.explain(T.compile(step, memory_budget=budget), x)
    assert len(report.text.splitlines()) < 35 and len(report.full_text.splitlines()) > 200
    count = sum("recomputed " in line for line in report.full_text.splitlines()) - 1
    assert 0 < count <= 41 and f"recomputed to save memory: {count} kernels" in report.text
    report.save_svg(tmp_path / "plan.svg")
    assert (tmp_path / "plan.svg").read_text("utf-8").count('class="again"') == count + 1  # one is in the legend
    assert any("more kernels" in text for text in drawn_text(report._repr_svg_()))


def test_any_file_name_can_be_printed_and_drawn():
    function = eval(compile("lambda x: x.exp() + 1", '<a&"b>\x01\udcff.py', "eval"))
    report = T.explain(function, X)
    assert '<a&"b>\\x01\\udcff.py:1' in drawn_text(report._repr_svg_())


def test_watching_leaves_training_as_it_is():
    model, x = perceptron(), T.randn(8, 16)
    twin = copy.deepcopy(model)
    watched, plain = T.compile(training_step(model)), T.compile(training_step(twin))
    with profiler.profile() as p:
        losses = [watched(x), watched(x), T.explain(watched, x).result, watched(x)]
    losses += [T.explain(watched, x).result, watched(x)]
    assert all(T.equal(loss, plain(x)) for loss in losses)
    assert {row.category for row in p.kernels()} == {"eager", "compiled"}
    assert all("model(x)" in source(row.source) for row in p.kernels() if row.key == "mean")


@pytest.mark.parametrize("tool", ["explain", "profile"])
def test_checks_and_errors_get_through(tool, monkeypatch, planned):
    def watched(function, *args):
        if tool == "explain":
            return T.explain(function, *args).result
        with profiler.profile():
            return function(*args)

    compared = []
    monkeypatch.setattr(checking, "_compare", lambda *args: compared.append(args))
    pick = T.compile(lambda x, index: x[index] * 2, check=True)
    with pytest.raises(IndexError, match="test_tools"):
        watched(pick, X, T.tensor([9]))
    assert thread.mode is None and thread.watcher is None
    assert watched(pick, X, T.tensor([1])).sum() == 8 and compared


def test_packed_weights_are_not_packed_for_the_profile_and_are_never_stale():
    model, x = perceptron().requires_grad_(False), T.randn(8, 16)
    compiled = T.compile(model)
    for _ in range(2):
        compiled(x.clone())
    with profiler.profile() as p:
        compiled(x)
        assert "pack weights" not in p.table()
        model[0].weight.mul_(2)
        result = compiled(x)
    assert "pack weights" in p.table()
    assert T.allclose(result, model(x), atol=1e-6) and T.equal(compiled(x), result)


def test_a_plan_that_calls_numpy_may_share_packed_weights_with_one_that_does_not():
    model, x = nn.Linear(16, 16).requires_grad_(False), T.randn(16, 16)
    compiled = T.compile(lambda x, inverts: T.linalg.inv(model(x)) if inverts else model(x))
    for inverts in (False, False, True, True):
        compiled(x.clone(), inverts)
    model.weight.mul_(2)
    with profiler.profile():
        result = compiled(x, True)
    assert T.allclose(result, T.linalg.inv(model(x)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("compiles", [False, True])
def test_flops_of_products_and_convolutions_are_pytorchs(compiles, planned):
    def work(lib, x, w, up, m):
        y = lib.nn.functional.conv2d(x, w, stride=2, padding=1)
        y = lib.nn.functional.conv_transpose2d(y, up)
        return lib.autograd.grad(lib.nn.functional.linear(y, m), (x, w, up, m), lib.ones(2, 3, 5, 7))

    shapes = (2, 4, 8, 8), (6, 4, 3, 3), (6, 3, 2, 2), (7, 5)
    with FlopCounterMode(display=False) as counter:
        work(torch, *(torch.ones(shape, requires_grad=True) for shape in shapes))
    with profiler.profile() as p:
        (T.compile(work) if compiles else work)(T, *(T.ones(shape, requires_grad=True) for shape in shapes))
    rows = {row.key: row for row in p.key_averages() if row.key.startswith(("matmul", "convolution"))}
    unneeded = 2 * (2 * 3 * 5) * 5 * 7 * compiles  # a plan drops the product whose result nothing reads
    copied = 2 * 3 * 5 * 5 * compiles  # and the transposed convolution's epilogue lays out its result
    assert len(rows) == 4 + compiles
    assert sum(row.flops for row in rows.values()) == counter.get_total_flops() - unneeded + copied


def test_fused_attention_counts_its_products_and_not_its_scores_bytes(planned):
    q, k, v = T.randn(3, 2, 32, 16).unbind()
    with profiler.profile() as p:
        T.compile(lambda: (q @ k.mT).softmax(-1) @ v)()
    (row,) = (row for row in p.kernels() if row.key == "attention")
    assert row.flops == 2 * 32 * 32 * (4 * 16 + 1) and row.bytes == 4 * q.nbytes


def test_pytorchs_recipe_and_the_trace(tmp_path):
    @profiler.record_function("inner")
    def inner(x):
        return x @ x

    with profiler.profile(activities=[profiler.ProfilerActivity.CPU], record_shapes=True) as p:
        for size in (4, 8):
            x = T.ones(size, size)
            with profiler.record_function('outer "a"'):
                inner(x)
            p.step()
    rows = {row.key: row for row in p.key_averages()}
    assert rows['outer "a"'].cpu_time_total > rows["inner"].cpu_time_total > rows["matmul"].cpu_time_total
    assert sum(rows[key].self_cpu_time_total for key in ('outer "a"', "inner", "matmul")) == pytest.approx(
        rows['outer "a"'].cpu_time_total
    )
    assert rows["matmul"].count == 2 and "x @ x" in source(rows["matmul"].source)
    assert [row.input_shapes for row in p.key_averages(True) if row.key == "matmul"] == [[[4, 4]] * 2, [[8, 8]] * 2]
    table = p.key_averages().table(sort_by="cpu_time_total", row_limit=2).splitlines()
    assert len(table) == 5 and "GFLOP/s" in table[0] and "peak is" in table[-1]
    p.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0 for event in events)
    named = {event["name"]: event for event in events}
    assert named["ProfilerStep#1"]["ts"] < named["inner"]["ts"] < named["matmul"]["ts"]
    assert named["matmul"]["args"]["flops"] == 2 * 8**3 and 0 <= named["matmul"]["args"]["share of peak"] < 1


def test_a_long_profile_is_bounded_and_still_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "MAX_EVENTS", 10)
    monkeypatch.setattr(timing, "MAX_ROWS", 5)
    with profiler.profile() as p:
        for size in range(1, 31):
            X.flatten()[:size].exp()
    assert {row.key: row.count for row in p.key_averages()} == {"exp": 5, "(others)": 25}
    with pytest.warns(UserWarning, match="first 10 events"):
        p.export_chrome_trace(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 10


def test_profiles_go_with_vmap_threads_and_compiled_functions(planned):
    other, energy = threading.Thread(target=X.sin), T.compile(lambda x: (x * x).sum())
    x = T.ones(3, requires_grad=True)
    with profiler.profile() as p:
        assert T.vmap(T.exp)(X).shape == (4, 4)
        other.start()
        other.join()
        energy(x).backward()
    assert "exp" in p.table() and "sin" not in p.table()
    assert all(row.category == "compiled" for row in p.kernels() if row.key != "exp")

    @T.compile
    def f(x):
        y = x.sin()
        with profiler.profile() as inside:
            y = y.cos()
        return y.exp(), inside

    assert [row.key for row in f(X)[1].kernels()] == ["cos"]
    assert thread.mode is None and thread.watcher is None and history.counts["plans"]


def test_what_is_not_offered_is_refused_by_name():
    for name in ("schedule", "on_trace_ready", "profile_memory", "with_stack"):
        with pytest.raises(NotImplementedError, match=name):
            profiler.profile(**{name: True})
    with pytest.raises(NotImplementedError, match="CUDA"):
        profiler.profile(activities=[profiler.ProfilerActivity.CUDA])
    with profiler.profile(with_stack=False) as p, pytest.raises(RuntimeError, match="already running"):
        profiler.profile().start()
    with pytest.raises(ValueError, match="cuda_time_total"):
        p.table(sort_by="cuda_time_total")
    with pytest.raises(RuntimeError, match="inside a compiled function"):
        T.compile(T.explain)(T.exp, X)
    with pytest.raises(TypeError, match="function or a module"):
        T.explain(X)
