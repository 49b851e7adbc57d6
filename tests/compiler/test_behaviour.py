"""Python, autograd, errors and threads behave as in eager mode, and `check=True` says so."""

import concurrent.futures
import copy
import runpy

import pytest
from support.compiling import assert_same, compared, training_step

import coldpress as T
from coldpress import nn
from coldpress._compiler import history, planning
from coldpress._ops.elementwise import elementwise, only_float

F = nn.functional
pytestmark = pytest.mark.usefixtures("graphs")


class Clipped(T.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        ctx.save_for_backward(x)
        ctx.limit = limit
        return x.clamp(-limit, limit)

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0].abs() < ctx.limit) * 3, None


def reads_values(model, x, log):
    y = model(x)
    log.append(f"{y} {y.mean():.3f} {y.argmax().item()}")
    while y.abs().max() < 4:
        y = y * 2
    return y.sum()


def has_shapes_from_data(model, x, log):
    y = model(x)
    log.append((y.nonzero().shape, (y > 0).long().unique().tolist()))
    return y[y > 0].sum() + y[: int((x[0] > 0).sum())].sum()


def has_hooks(model, x, log):
    handles = [
        model[0].register_forward_hook(lambda module, inputs, out: out * 2),
        model[2].register_full_backward_hook(lambda module, inputs, outputs: log.append(outputs[0].tolist())),
    ]
    y = model(x)
    y.register_hook(lambda grad: grad * len(log))
    log.append(None)
    for handle in handles:
        handle.remove()
    return y.square().sum()


def has_a_function(model, x, log):
    return Clipped.apply(model(x), 0.1 * len(log) + 0.1).sum() + len(log.append(None) or log)


def catches_an_error(model, x, log):
    y = model(x)
    try:
        y = y.mul_(2) @ y
    except RuntimeError as error:
        log.append(str(error))
    return y.sum()


def nests(model, x, log):
    return T.compile(lambda y: T.compile(model)(y) * 2)(x).sum()


def penalises_a_gradient(model, x, log):
    (grad,) = T.autograd.grad(model(x).sum(), model[0].weight, create_graph=True)
    return grad.square().sum() + model(x).sum()


def small_model():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))


@pytest.mark.parametrize("backward", ["inside", "outside"])
@pytest.mark.parametrize(
    "forward",
    [reads_values, has_shapes_from_data, has_hooks, has_a_function, catches_an_error, nests, penalises_a_gradient],
)
def test_gradients_accumulate_as_in_eager_mode(forward, backward, graphs):
    def outcome(wrap):
        T.manual_seed(0)
        model, log, results = small_model(), [], []
        model[0].weight.register_hook(lambda grad: grad + 1)
        inner = wrap(forward) if backward == "outside" else forward

        def step(x):
            loss = inner(model, x, log)
            loss.backward(retain_graph=True)
            (loss * 2).backward()
            with pytest.raises(RuntimeError, match="second time"):
                loss.backward()
            return loss

        step = wrap(step) if backward == "inside" else step
        for _ in range(4):
            results += [step(T.randn(5, 4)), *(parameter.grad.clone() for parameter in model.parameters())]
        return results, log

    (got, got_log), (expected, expected_log) = outcome(T.compile), outcome(lambda function: function)
    assert_same(got, expected)
    assert got_log == expected_log and graphs["plan runs"] >= 2


def test_an_exception_leaves_what_came_before_it_done():
    kept = []

    @T.compile
    def function(x):
        kept.append(x.add_(1) * 2)
        raise KeyError("mine")

    x = T.zeros(())
    for _ in range(3):
        with pytest.raises(KeyError, match="mine"):
            function(x)
    assert [y.item() for y in (*kept, x)] == [2, 4, 6, 3]


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
def test_accumulating_and_clipping_take_one_flush(clip, graphs):
    def outcome(wrap):
        T.manual_seed(0)
        model = small_model()
        optimizer = T.optim.AdamW(model.parameters())

        @wrap
        def step(x):
            for part in x.chunk(3):
                model(part).square().mean().backward()
            clip(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

        for _ in range(5):
            step(T.randn(6, 4))
        return list(model.parameters())

    assert_same(outcome(T.compile), outcome(lambda function: function))
    assert graphs["flushes"] == 5 and graphs["plan runs"] >= 3


@pytest.mark.parametrize("bad_step", [0, 3])
@pytest.mark.parametrize("replays", [0, 1])
def test_training_goes_on_after_a_bad_label(bad_step, replays, monkeypatch):
    monkeypatch.setattr(history, "REPLAYS_BEFORE_PLANNING", replays)
    models, x, labels = [model := small_model(), copy.deepcopy(model)], T.randn(5, 4), T.randint(3, (5,))
    for model, wrap in zip(models, (T.compile, lambda function: function)):
        step = wrap(training_step(model, T.optim.SGD(model.parameters(), 0.1, 0.9)))
        for number in range(6):
            if number == bad_step:
                with pytest.raises(IndexError):
                    step(x, labels + 3)
            step(x, labels)
    assert_same(*(model.parameters() for model in models))


def test_a_tensor_that_a_failure_left_half_written_cannot_be_read(planned):
    kept = []

    @T.compile
    def function(x, index):
        kept.append(T.zeros(3).add_(x))
        kept[0].add_(x[index])

    with pytest.raises(IndexError):
        function(T.ones(3), T.tensor([3]))
    with pytest.raises(RuntimeError, match="never computed"):
        kept[0].tolist()


def test_ops_that_numpy_computes_need_no_flush(graphs):
    def function(x):
        square = x @ x.mT + T.eye(5)
        values = T.linalg.eigvalsh(square) + T.linalg.solve(square, x[:, 0]) * 2
        spectrum = T.fft.rfft(values * 2) * 3
        return spectrum, T.autograd.grad(spectrum.abs().sum(), x)[0]

    compared(function, T.randn(5, 7, requires_grad=True))
    assert graphs["flushes"] == 2


@pytest.mark.parametrize("replays", [0, 9])
def test_an_op_that_numpy_refuses_names_its_line_and_stops_later_writes(replays, monkeypatch):
    monkeypatch.setattr(history, "REPLAYS_BEFORE_PLANNING", replays)
    before, after = T.zeros(2, 2), T.zeros(1)

    def function(x):
        before.add_(1)
        T.linalg.cholesky(x)
        after.add_(1)
        return before * 2

    compiled = T.compile(function)
    with pytest.raises(T.linalg.LinAlgError, match=rf"test_behaviour.py:{function.__code__.co_firstlineno + 2}"):
        compiled(-T.eye(2))
    assert (before.sum().item(), after.item()) == (4, 0)
    assert compiled(T.eye(2)).sum().item() == 16


def test_eight_threads_with_mixed_shapes_and_weights():
    models = [small_model() for _ in range(2)]

    def function(model, x):
        y = model(x)
        return y, T.autograd.grad(y.square().sum(), model[0].weight)[0]

    compiled = T.compile(function)
    cases = [(models[n // 7 % 2], T.randn(2 + n % 5 * 300, 4)) for n in range(400)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(compiled, *zip(*cases)))
    assert_same(results, [function(*case) for case in cases])


def convolutional():
    return nn.Sequential(nn.Conv1d(6, 8, 3), nn.BatchNorm1d(8), nn.Dropout(), nn.Flatten(), nn.Linear(48, 3))


def transformer():
    return nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), nn.Flatten(), nn.Linear(48, 3))


@pytest.mark.parametrize("make", [convolutional, transformer])
def test_checking_passes_real_steps_and_runs_python_once(make, graphs):
    model, calls = make(), []
    model.register_forward_hook(lambda *_: calls.append(None))
    step = T.compile(training_step(model, T.optim.Adam(model.parameters())), check=True)
    for _ in range(4):
        step(T.randn(5, 6, 8), T.randint(3, (5,)))
    with T.no_grad():
        T.compile(model.eval(), check=True)(T.randn(5, 6, 8))
    assert len(calls) == graphs["plan runs"] == 5


@pytest.mark.parametrize("dtype", [T.bfloat16, T.float16, T.complex64, T.int64, T.bool])
def test_checking_takes_every_type(dtype, graphs):
    def function(x):
        part = T.empty(2, 3, dtype=dtype)
        part[0] = x
        return x.mul_(x), part[0], x[:0] * 2, x[0] * 2

    x = (T.randn(3) * 3).to(dtype)
    assert_same(T.compile(function, check=True)(x.clone()), function(x.clone()))


@pytest.mark.parametrize("function", [lambda x: x.exp(), lambda x: x[1:].exp_().numel(), lambda x: x.bfloat16().exp()])
def test_checking_catches_a_broken_pass(function, monkeypatch):
    @elementwise(only_float)
    def _nearly_exp(x):
        return 1 + x

    def broken(graph):
        for node in graph.steps:
            node.primitive = _nearly_exp if node.primitive.name == "exp" else node.primitive

    monkeypatch.setattr(planning, "PASSES", (broken, *planning.PASSES))
    with pytest.raises(RuntimeError, match=r"result of exp at .*test_behaviour.py:\d+.* differs from eager"):
        T.compile(function, check=True)(T.ones(4))


@pytest.mark.full
@pytest.mark.parametrize("name", ["mlp", "lenet", "resnet18", "lstm", "gpt"])
def test_each_workloads_steady_step_is_one_flush(name, shared, graphs):
    workloads = runpy.run_path(str(shared("bench/workloads.py")))
    model, optimizer, inputs, targets = workloads[f"train_{name}"](T)
    step = T.compile(workloads["training_step"](T, model, optimizer))
    for _ in range(4):
        graphs.clear()
        step(inputs, targets)
    assert graphs == {"flushes": 1, "plan runs": 1}
