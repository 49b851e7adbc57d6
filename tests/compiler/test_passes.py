"""Each pass does what it says, and gives eager's values."""

import math
import threading

import pytest
from support.compiling import assert_same, compared, kinds_of, latest_plan, steps_of

import coldpress as T
from coldpress import nn
from coldpress._base import settings
from coldpress._compiler import plan
from coldpress.utils.checkpoint import checkpoint

F = nn.functional
pytestmark = pytest.mark.usefixtures("guarded", "graphs")
FLOATS = [T.float32, T.float64, T.float16, pytest.param(T.bfloat16, marks=pytest.mark.full)]
ROUNDING = {T.float32: 1e-5, T.float64: 1e-13, T.float16: 4e-3, T.bfloat16: 3e-2}


@pytest.fixture
def preparations(monkeypatch):
    """Grows by one each time that steady work is done."""
    done, real = [], plan.Derived.fresh

    def fresh(derived, state, *rest):
        done.extend([derived] * (derived.latest[0] != state))
        return real(derived, state, *rest)

    monkeypatch.setattr(plan.Derived, "fresh", fresh)
    return done


def count(name, compiled):
    return " ".join(steps_of(compiled)).split().count(name)


def test_dead_code_is_dropped_unless_it_can_fail():
    def function(x, index):
        (x @ x).exp()
        x[index]
        return x + 1

    compiled = compared(function, T.randn(3, 3), T.tensor([1]))
    assert len(steps_of(compiled)) == 2 and not count("matmul", compiled)
    with pytest.raises(IndexError):
        compiled(T.randn(3, 3), T.tensor([3]))


def test_a_common_subexpression_is_computed_once_but_results_never_alias():
    def function(x):
        first, second = x.exp(), x.exp()
        return (x @ x) * (x @ x), first, second

    compiled = compared(function, T.randn(5, 5))
    _, first, second = compiled(T.zeros(5, 5))
    first.add_(1)
    assert count("matmul", compiled) == 1 and second.eq(1).all()


def test_a_write_between_two_like_ops_keeps_them_apart():
    def function(x):
        first, second = x.exp(), x.exp()
        first[0] = 7
        before = x.sin()
        x[1] += 1
        return first + second + before - x.sin(), x

    compiled = compared(function, T.randn(3, 5))
    assert (count("exp", compiled), count("sin", compiled)) == (1, 2)


@pytest.mark.parametrize("pair", [(2.0, 3.0), (0.0, -0.0), (math.nan, math.nan)])
def test_numbers_that_were_equal_may_stop_being_so(pair, graphs):
    def function(x, a, b):
        return 1 / (x * a) + 1 / (x * b)

    compiled, x = compared(function, T.ones(3), 5.0, 5.0), T.ones(3)
    assert count("add", compiled) == 1 and latest_plan(compiled).equal_slots
    for numbers in ((4.0, 4.0), pair, (5.0, 5.0), pair):
        assert_same(compiled(x, *numbers), function(x, *numbers))
    assert graphs["plans"] == 2


def test_random_ops_are_not_common():
    compiled = T.compile(lambda: T.rand(50) - T.rand(50))
    assert all(compiled().ne(0).all() for _ in range(3))


def test_a_checkpoint_is_not_undone():
    def block(x):
        return x.flip(0).sin().flip(1).sin()

    def function(x):
        y = x
        for _ in range(8):
            y = checkpoint(block, y, use_reentrant=False)
        return T.autograd.grad(y.sum(), x)

    compiled = compared(function, T.randn(200, 200, requires_grad=True))
    assert count("sin", compiled) >= 8 * 2 + 5


def test_steady_work_is_done_once_and_again_at_each_change(preparations):
    def function(x, table, number):
        return x + (table * number).exp()

    table = T.randn(7)
    compiled = compared(function, T.randn(3, 7), steady=(table, 2.0))
    assert steps_of(compiled) == ["add"]
    for change, number, total in ((None, 2.0, 1), (table.neg_, 2.0, 2), (None, 2.0, 2), (None, 3.0, 3), (None, 3.0, 3)):
        change and change()
        x = T.randn(3, 7)
        assert_same(compiled(x, table, number), function(x, table, number))
        assert len(preparations) == total


def test_what_only_seemed_steady_is_fused_after_all(graphs):
    def function(x, table):
        return (x * 2 + table.exp()).tanh()

    table = T.randn(7)
    compiled = compared(function, steady=(T.randn(3, 7), table))
    assert steps_of(compiled) == ["tanh"]
    for x in T.randn(20, 3, 7):
        assert_same(compiled(x, table), function(x, table))
    assert steps_of(compiled) == ["pointwise: mul add tanh"] and graphs["plans"] == 2


def network():
    model = nn.Sequential(nn.Conv2d(3, 10, 3), nn.BatchNorm2d(10), nn.ReLU(), nn.Flatten(), nn.Linear(90, 21))
    model(T.randn(4, 3, 5, 5) * 2 + 1)
    nn.init.normal_(model[1].weight), nn.init.normal_(model[1].bias)
    return model.eval()


def each_tensor(change):
    """A change for each weight and statistic, one at a time."""
    return lambda model: (change(x) for x in model.state_dict(keep_vars=True).values() if x.ndim)


def in_another_thread(x):
    other = threading.Thread(target=x.data.mul_, args=(1.5,))
    other.start()
    other.join()


def until_a_bad_index(x):
    with pytest.raises(IndexError):
        x[T.tensor([0, 99])] = 2.0


def through_a_kept_array(model):
    array = model[4].weight.detach().numpy()
    for _ in range(2):
        array *= 1.5
        yield


def through_a_borrowed_array(model):
    array = model[0].weight.detach().numpy().copy()
    model[0].weight.data = T.from_numpy(array)
    for _ in range(2):
        array *= 1.5
        yield


def by_training(model):
    optimizer = T.optim.SGD(model.parameters(), 0.1)
    for step in (optimizer.step, *[T.compile(optimizer.step)] * 2):
        with T.enable_grad():
            model(T.randn(2, 3, 5, 5)).square().mean().backward()
        yield step()


def by_changing_the_module(model):
    yield model.load_state_dict(network().state_dict())
    yield model.load_state_dict(network().state_dict(), assign=True)
    for index in (0, 1, 4):
        yield model.__setitem__(index, network()[index])
    yield setattr(model[1], "eps", 0.5)
    yield model.train()
    yield model.eval()


CHANGES = {
    "in place": each_tensor(lambda x: x.mul_(1.5)),
    "data": each_tensor(lambda x: x.data.mul_(1.5)),
    "view": each_tensor(lambda x: x.detach().view(-1)[-1:].add_(1)),
    "index": each_tensor(lambda x: x.__setitem__(T.tensor([0]), 2.0)),
    "failed": each_tensor(until_a_bad_index),
    "out": each_tensor(lambda x: T.mul(x.detach(), 1.5, out=x.detach())),
    "numpy": each_tensor(lambda x: x.detach().numpy().__imul__(1.5).sum()),
    "dlpack": each_tensor(lambda x: T.from_dlpack(x.detach()).mul_(1.5).sum()),
    "new data": each_tensor(lambda x: setattr(x, "data", x.data * 1.5)),
    "set": each_tensor(lambda x: x.set_(x.data * 1.5)),
    "random": each_tensor(lambda x: nn.init.uniform_(x, 0.5, 1)),
    "thread": each_tensor(in_another_thread),
    "kept array": through_a_kept_array,
    "borrowed array": through_a_borrowed_array,
    "optimizer": by_training,
    "module": by_changing_the_module,
}


@pytest.mark.parametrize("name", CHANGES)
@T.no_grad()
def test_folded_and_packed_weights_are_never_stale(name):
    model, x = network(), T.randn(2, 3, 5, 5)
    compiled = compared(lambda x: model(x), x, tolerance=1e-5)
    assert steps_of(compiled) == ["epilogue: convolution relu convert", "matmul"]
    last = model(x)
    for _ in CHANGES[name](model):
        for _ in range(2):  # once more with nothing changed, so that the weights are still taken for steady
            assert_same(compiled(x.clone()), model(x), 1e-5)
        assert not T.equal(last, last := model(x))


@T.no_grad()
def test_a_write_inside_the_function_is_seen_by_what_follows_it():
    def function(x, weight, rewrite):
        before = x @ weight
        if rewrite:
            before.sum().item()
            weight.data.neg_()
            weight.sum().item()
        return before, x @ weight

    compiled, weight = T.compile(function), T.randn(9, 40)
    for rewrite in (False, False, True, True, False, True):
        x = T.randn(5, 9)
        expected = function(x, weight.clone(), rewrite)
        assert_same(compiled(x, weight, rewrite), expected)


@T.no_grad()
def test_weights_are_prepared_once_for_all_shapes(preparations):
    model = network()
    compiled = T.compile(lambda x: model(x))
    for batch in (6, 6, 7, 7, 5, 5, 6, 7):
        x = T.randn(batch, 3, 5, 5)
        assert_same(compiled(x), model(x), 1e-5)
    packed = {entry.plans[live].derived[0] for entry, live in compiled._history.planned}
    assert len(packed) == 1 and packed < set(preparations) and len(preparations) == len(set(preparations))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("rank", "groups", "bias", "affine"), [(1, 1, False, False), (2, 2, True, True), (2, 6, False, True)]
)
@T.no_grad()
def test_batch_norm_folding(dtype, rank, groups, bias, affine):
    conv = getattr(nn, f"Conv{rank}d")(6, 6, 3, groups=groups, bias=bias)
    model = nn.Sequential(conv, getattr(nn, f"BatchNorm{rank}d")(6, affine=affine))
    x = T.randn(3, 6, *[5] * rank) + 1
    model(x)
    model.eval().to(dtype)
    compiled = compared(lambda x: model(x), x.to(dtype), tolerance=ROUNDING[dtype])
    assert dtype.itemsize == 2 or steps_of(compiled) == ["convolution"]


@T.no_grad()
def test_a_convolution_that_is_needed_itself_is_not_folded():
    conv, norm = network()[:2]
    compared(lambda x: (y := conv(x), norm(y)), T.randn(2, 3, 5, 5))


@pytest.mark.parametrize("dtype", FLOATS)
def test_pointwise_fusion_with_several_outputs_and_broadcasts(dtype):
    def function(x, row):
        total = x * row + 1
        return total, total.tanh() * x, total > 0

    for shape in ((3, 37), (0, 5), (1,), (5, 1, 9)):
        compiled = compared(function, T.randn(shape, dtype=dtype), T.randn(shape[-1], dtype=dtype))
        assert kinds_of(compiled) == ["pointwise"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["sum", "mean", "amax", pytest.param("prod", marks=pytest.mark.full)])
def test_reduction_fusion(name, dtype):
    for shape, dim in (((7, 37), 1), ((7, 37), 0), ((0, 37), 1), ((3, 5000), 1)):
        compiled = compared(
            lambda x, row: getattr(x * row + 1, name)(dim),
            T.randn(shape, dtype=dtype) / 9,
            T.randn(shape[1], dtype=dtype),
        )
        assert kinds_of(compiled) == ["reduction"]


def test_reductions_of_integers_and_of_nothing():
    def function(x):
        return (x > 0).sum(), (x.long() * 3).sum(0), (x + 1).mean(0), (x * 2).sum(dtype=T.float64)

    for x in (T.randn(9, 5) * 4, T.randn(5, 9).t(), T.randn(0, 5)):
        compared(function, x)


def test_a_reduction_does_not_take_an_input_that_is_needed():
    assert steps_of(compared(lambda x: (y := x.exp(), y.sum()), T.randn(9))) == ["exp", "sum"]


def dense(x, residual, weight, bias):
    hidden = F.linear(x, weight, bias)
    return hidden.relu() + residual


@pytest.mark.parametrize("steady", [0, 2])
@pytest.mark.parametrize("dtype", FLOATS)
def test_matmul_epilogues(dtype, steady):
    for *rows, depth, columns in ((13, 7, 37), (2, 5, 1100, 19), (130, 3, 1100), (1, 4, 9), (5, 0, 3), (0, 4, 3)):
        shapes = (*rows, depth), (*rows, columns), (columns, depth), (columns,)
        inputs = [T.randn(shape, dtype=dtype) for shape in shapes]
        compiled = compared(dense, *inputs[: 4 - steady], steady=inputs[4 - steady :])
        assert kinds_of(compiled) == ["epilogue"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (z := x.mT @ y.mT, z.tanh(), z > 0),
        lambda x, y: (x @ y).view(2, 13, 13, 1) * x[:, :, :1, None],
        lambda x, y: (x @ y).view(26, 13) + x[0, :, 0],
        lambda x, y: (x @ y).view(2, 13, 13)[:, None] + y[:, None, :1],
        lambda x, y: (x @ y).double() + 1,
        lambda x, y: (x @ y) + (x @ y.flip(0)),
        lambda x, y: (x[..., :13] + x @ y, (x @ y.flip(0) * 2).sum()),
        lambda x, y: (x @ y.flip(0)).mT.contiguous(),
        lambda x, y: (z := x @ y) * z.mT,
        lambda x, y: (x[..., :13].add_(x @ y), x),
        lambda x, y: (z := x @ y * 2, z.copy_(z @ z + z)),
    ],
)
def test_epilogues_through_views_and_with_several_results(function):
    compared(function, T.randn(2, 13, 21), T.randn(2, 21, 13))


@pytest.mark.parametrize("steady", [0, 2])
@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "groups", "dtype"),
    [
        (3, 37, 3, 1, T.float32),
        (70, 150, 3, 1, T.float32),
        (6, 18, 1, 3, T.float32),
        (9, 9, 3, 9, T.float32),
        (4, 5, 3, 1, T.float64),
        (4, 5, 3, 1, T.float16),
    ],
)
def test_convolution_epilogues(inputs, outputs, size, groups, dtype, steady):
    def function(x, plain, weight, bias):
        first = F.conv2d(x, weight, bias, padding=size // 2, groups=groups).relu()
        second = F.conv2d(x.flip(0), weight, None, padding=size // 2, groups=groups)
        return (second + first).relu(), F.conv2d(x * 2, weight, bias, 1, size // 2, 1, groups) + plain

    for batch in (3, 0):
        shapes = (batch, inputs, 7, 9), (batch, outputs, 7, 9), (outputs, inputs // groups, size, size), (outputs,)
        tensors = [T.randn(shape, dtype=dtype) for shape in shapes]
        compiled = compared(function, *tensors[: 4 - steady], steady=tensors[4 - steady :])
        assert groups == inputs or kinds_of(compiled).count("epilogue") >= 2


def test_convolutions_stay_channels_last_and_views_share_one_copy():
    def function(x, weight):
        hidden = F.conv2d(F.max_pool2d(F.conv2d(x, weight), 2), weight)
        return hidden[0].sum(), hidden[1].sum()

    assert count("convert", compared(function, T.randn(2, 4, 12, 12), T.randn(4, 4, 3, 3))) == 1


def causal(q, k):
    return T.ones(q.shape[-2], k.shape[-2], dtype=T.bool).tril()


def filled_in_place(q, k, v):
    scores = q @ k.mT
    scores *= 0.3
    return scores.masked_fill_(~causal(q, k), -math.inf).softmax(-1) @ v


STYLES = {
    "plain": lambda q, k, v: (q @ k.mT).softmax(-1) @ v,
    "scaled": lambda q, k, v: F.softmax(T.matmul(q, k.transpose(-2, -1)) / math.sqrt(7), dim=-1).matmul(v),
    "masked": lambda q, k, v: (q @ k.mT * 0.3).masked_fill(causal(q, k) == 0, -math.inf).softmax(-1) @ v,
    "in place": filled_in_place,
    "capped": lambda q, k, v: ((q @ k.mT).tanh() * 5 + k[..., None, :, 0]).softmax(-1) @ v,
    "no dropout": lambda q, k, v: F.dropout((q @ k.mT).softmax(-1), 0.1, False) @ v,
    "built in": F.scaled_dot_product_attention,
    "causal": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
}


def heads(batch=(2, 3), queries=29, keys=37, depth=7, width=19, **options):
    return [T.randn(*batch, *shape, **options) for shape in ((queries, depth), (keys, depth), (keys, width))]


@pytest.mark.parametrize("style", STYLES)
def test_attention_is_recognised(style):
    for inputs in (heads(), heads(()), heads((2,), 1, 5, 1, 1)):
        assert "attention" in kinds_of(compared(STYLES[style], *inputs, tolerance=1e-5))


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: T.einsum("bhqk,bhkd->bhqd", T.einsum("bhqd,bhkd->bhqk", q, k).softmax(-1), v),
        lambda q, k, v: (q @ k[:, :1].mT).softmax(-1) @ v[0],
        lambda q, k, v: (q[0] @ k[0].mT).softmax(-1) @ v,
        lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
        lambda q, k, v: (q @ k.mT).log_softmax(-1) @ v,
        lambda q, k, v: (q @ k.mT).softmax(-1).mT @ q,
        lambda q, k, v: (q @ k.mT).double().softmax(-1).float() @ v,
        lambda q, k, v: (s := q @ k.mT, s.softmax(-1) @ v),
        lambda q, k, v: (w := (q @ k.mT).softmax(-1), w @ v),
        lambda q, k, v: (w := (q @ q.mT).softmax(-1)) @ w,
        lambda q, k, v: (w := (q @ q.mT).softmax(-1)) @ w.mT,
        lambda q, k, v: ((s := q @ q.mT) + s.mT).softmax(-1) @ q,
        lambda q, k, v: q.copy_((q @ k.mT).softmax(-1) @ k),
        lambda q, k, v: F.scaled_dot_product_attention(q.repeat(1, 2, 1, 1), k, v, enable_gqa=True),
    ],
)
def test_what_resembles_attention(function):
    compared(function, *heads(), tolerance=1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_attention_of_any_size(dtype):
    for sizes in (((2,), 5, 4096, 3, 2), ((), 5, 4100, 3, 2), ((0,),), ((2,), 0), ((2,), 3, 0), ((2,), 3, 4, 0)):
        compared(F.scaled_dot_product_attention, *heads(*sizes, dtype=dtype), tolerance=ROUNDING[dtype])


def test_attention_with_steady_keys():
    q, k, v = heads()
    compiled = compared(STYLES["plain"], q, steady=(k, v), tolerance=1e-5)
    for changed in (k, v):
        changed.neg_()
        assert_same(compiled(q, k, v), STYLES["plain"](q, k, v), 1e-5)


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("additive", [False, True])
def test_attention_with_nan_and_rows_that_see_nothing(by_hand, additive):
    def function(q, k, v, mask):
        if not by_hand:
            return F.scaled_dot_product_attention(q, k, v, mask)
        return (q @ k.mT + mask if additive else T.where(mask, q @ k.mT, -math.inf)).softmax(-1) @ v

    (q, k, v), mask = heads(), T.rand(2, 1, 29, 37) > 0.3
    mask[0, 0, 3], q[1, 1, 5, 0], k[1, 2, 36, 0], v[1, 0, 0, 0] = False, math.nan, math.inf, math.nan
    mask = T.where(mask, 0.0, -math.inf) if additive else mask
    compiled = compared(function, q, k, v, mask, tolerance=1e-5)
    row = compiled(q, k, v, mask)[0, :, 3]
    assert "attention" in kinds_of(compiled) and (row.isnan() if by_hand else row == 0).all()


@pytest.mark.parametrize("style", ["masked", "causal"])
def test_attention_keeps_its_weights_for_the_backward_pass(style):
    def function(*inputs):
        return T.autograd.grad(STYLES[style](*inputs).square().sum(), inputs)

    assert "attention" in kinds_of(compared(function, *heads(requires_grad=True), tolerance=1e-5))


def everything(x, kernel, mean, weight):
    image = F.batch_norm(F.conv2d(x, kernel), mean, mean.exp()).relu()
    rows = (image.flatten(2) @ weight + 1).tanh()
    mixed = (rows @ rows.mT * 0.5).softmax(-1) @ rows
    return mixed, (rows * mixed).sum(1)


def check_everything(channels, columns):
    steady = T.randn(channels, 2, 2, 2), T.randn(channels), T.randn(6, columns) / 4
    kinds = kinds_of(compared(everything, T.randn(2, 2, 3, 4), steady=steady, tolerance=1e-5))
    assert kinds.count("epilogue") == 2 and {"attention", "reduction"} <= set(kinds)


def test_every_pass_at_each_vector_width(each_target):
    check_everything(37, 83)


def test_every_pass_on_several_threads(threads):
    threads(3)
    check_everything(301, 283)


def test_every_pass_under_the_interpreter(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("COLDPRESS_INTERPRET", "1")
            settings.changed()
            check_everything(3, 5)
    finally:
        settings.changed()
