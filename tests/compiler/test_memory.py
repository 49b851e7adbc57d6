"""The arena, and `memory_budget`."""

import copy
import gc
import weakref

import pytest
from support.compiling import assert_same, compared, latest_plan, least_budget, training_step

import coldpress as T
from coldpress import nn
from coldpress._runtime.memory import OutOfMemoryError

pytestmark = pytest.mark.usefixtures("graphs")


def test_an_elementwise_step_overwrites_an_input_that_dies(guarded):
    def function(x):
        y = x.flip(0)
        for _ in range(5):
            y = y - y[:, :1].flip(0)
        return y[:1].clone()

    assert latest_plan(compared(function, T.randn(64, 64))).schedule.arena_bytes < 1.5 * 64 * 64 * 4


def test_an_input_that_is_read_in_another_order_is_not_overwritten(guarded):
    def function(x):
        y = x.flip(0)
        return (y + y.t()).flip(0), x.copy_(x.t() * 2)

    compared(function, T.randn(40, 40))


def test_a_partial_write_is_made_in_the_callers_memory(guarded):
    def function(cache, row):
        cache[3] = row
        cache[5] += row
        return cache

    assert latest_plan(compared(function, T.randn(64, 64), T.randn(64))).schedule.arena_bytes <= 64 * 4


@pytest.mark.parametrize("dtype", [T.bool, T.float16, T.float32])
def test_bytes_between_those_written_are_left_as_they_are(dtype, guarded):
    def function(x):
        view = x.view(dtype)
        view[1:3] = view[:2]
        view[-1] = 0
        return x

    compared(function, T.tensor([0x7C017C01, 0x7F817F81, -1, 0x7F800001] * 3, dtype=T.int32))


def test_results_outlive_later_calls():
    compiled = T.compile(lambda x: (x.flip(0) * 2).flip(0))
    results = [compiled(T.full((100,), float(n))) for n in range(5)]
    assert [result.tolist() for result in results] == [[2 * n] * 100 for n in range(5)]


def test_a_plan_keeps_no_tensor_alive_and_goes_with_its_function():
    weight = T.randn(9, 40)
    compiled = compared(lambda x, weight: x @ weight, T.randn(5, 9), steady=(weight,))
    result = compiled(T.randn(5, 9), weight)
    references = [weakref.ref(x._storage) for x in (weight, result)]
    del weight, result
    assert [reference() for reference in references] == [None, None]
    packed = weakref.ref(latest_plan(compiled).derived[0])
    del compiled
    gc.collect()
    assert packed() is None


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def convolutional():
    blocks = [Residual(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Dropout(0.2)) for _ in range(12)]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(8 * 16 * 16, 5)), (16, 8, 16, 16)


def transformer():
    layers = [nn.TransformerEncoderLayer(16, 2, 32, batch_first=True) for _ in range(6)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 16, 5)), (16, 32, 16)


def recurrent():
    return nn.Sequential(Recurrent(16, 16, 5, batch_first=True, dropout=0.2), nn.Flatten(), nn.Linear(96, 5)), (
        512,
        6,
        16,
    )


def trained(model, shape, budget):
    """The losses and the state after a few steps, and the size of the last step's arena."""
    T.manual_seed(1)
    model = copy.deepcopy(model)
    step = T.compile(training_step(model, T.optim.SGD(model.parameters(), 0.01, 0.9)), memory_budget=budget)
    losses = [step(T.randn(shape), T.randint(5, shape[:1])) for _ in range(3)]
    return [*losses, *model.state_dict().values()], latest_plan(step).schedule.arena_bytes


@pytest.mark.parametrize("make", [convolutional, transformer, recurrent])
def test_training_within_a_budget_gives_the_same_bits(make, guarded):
    model, shape = make()
    expected, most = trained(model, shape, 1 << 40)
    with pytest.raises(OutOfMemoryError) as caught:
        trained(model, shape, 0)
    least = least_budget(caught.value)
    assert least < 0.75 * most
    for budget in (least, (least + most) // 2):
        got, size = trained(model, shape, budget)
        assert size <= budget
        assert_same(got, expected)


@pytest.mark.parametrize("make", [lambda p: T.optim.SGD(p, 0.01, 0.9), T.optim.Rprop])
def test_an_impossible_budget_writes_nothing_and_the_least_then_works(make):
    (model, shape), labels = convolutional(), T.randint(5, (16,))
    twin, x = copy.deepcopy(model), T.randn(shape)
    step = training_step(model, make(model.parameters()))
    with pytest.raises(OutOfMemoryError, match="memory_budget=1,000 is too small") as caught:
        T.compile(step, memory_budget=1000)(x, labels)
    assert_same(model.state_dict().values(), twin.state_dict().values())
    for candidate in (
        T.compile(step, memory_budget=least_budget(caught.value)),
        training_step(twin, make(twin.parameters())),
    ):
        T.manual_seed(2)
        candidate(x, labels), candidate(x, labels)
    assert_same(model.state_dict().values(), twin.state_dict().values())


@pytest.mark.parametrize("budget", [-1, "1GB", True, float("nan"), float("inf")])
def test_a_budget_is_a_number_of_bytes(budget):
    with pytest.raises(ValueError, match="number of bytes"):
        T.compile(abs, memory_budget=budget)
