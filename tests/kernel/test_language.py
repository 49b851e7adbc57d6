"""The kernel language: its emitter and interpreter agree, and mistakes in a kernel are named."""

import numpy as np
import pytest
from support.kernels import launch

from coldpress._base import target
from coldpress._kernel import language as kl
from coldpress._kernel.interpreter import KernelError

both_ways = pytest.mark.parametrize("interpreted", ["0", "1"])


@kl.kernel
def row_energy(x, out):
    lanes = kl.target().lanes(x.dtype)
    for (row,) in kl.parallel():
        total = kl.Variable(0, x.dtype, lanes)
        for column in kl.range(0, x.shape[1], lanes):
            left = x.shape[1] - column
            value = x.at(row, column).load(lanes, count=left, stride=x.strides[1])
            total.value += kl.where(kl.lane_numbers(lanes) < left, value * value, 0)
        out[row] = kl.fold_lanes(total.value, lambda a, b: a + b)
        kl.show("row", row)


@both_ways
def test_loops_vectors_and_masks(interpreted, each_target, monkeypatch, capsys):
    monkeypatch.setenv("COLDPRESS_INTERPRET", interpreted)
    x, out = np.arange(63.0).reshape(21, 3).T, np.zeros(3)
    launch(row_energy, x, out, grid=(3,))
    assert out.tolist() == (x * x).sum(1).tolist()
    assert capsys.readouterr().out == ("row 0\nrow 1\nrow 2\n" if interpreted == "1" else "")


@kl.kernel
def transpose(x, out, *, size):
    for row, vector in enumerate(kl.transpose([x.at(row).load(size) for row in range(size)])):
        out.at(row).store(vector)


@both_ways
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("size", [2, 4, 8, 16])
def test_transposing_in_registers(size, dtype, interpreted, monkeypatch):
    monkeypatch.setenv("COLDPRESS_INTERPRET", interpreted)
    x = np.arange(size * size, dtype=dtype).reshape(size, size)
    out = np.zeros_like(x)
    launch(transpose, x, out, size=size)
    assert (out == x.T).all()


@kl.kernel
def count_to(out, stop):
    kl.check(kl.as_value(stop) >= 0, stop, 0)
    for position in kl.range(stop):
        out[position] = position


def test_a_size_is_a_constant_or_a_run_time_value_in_the_same_source():
    for stop in (5, kl.Fixed(5)):
        out = np.zeros(5, np.int64)
        program = launch(count_to, out, stop)
        assert out.tolist() == [0, 1, 2, 3, 4]
        assert ("loop 0, 5, 1" in str(program.steps[0].trace(target.current()))) == (type(stop) is kl.Fixed)


@both_ways
def test_a_failed_check_raises(interpreted, monkeypatch):
    monkeypatch.setenv("COLDPRESS_INTERPRET", interpreted)
    with pytest.raises(RuntimeError, match="count_to: a check failed, with values -4 and 0"):
        launch(count_to, np.zeros(1), -4)


def test_the_interpreter_quotes_the_line_that_goes_out_of_bounds(monkeypatch):
    monkeypatch.setenv("COLDPRESS_INTERPRET", "1")
    with pytest.raises(KernelError, match=r"bytes 24 to 32 of a buffer of 24 bytes\n.*out\[position\] = position"):
        launch(count_to, np.zeros(3), 4)


def breaks(x):
    for _ in kl.range(x.shape[0]):
        break


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x: 1 if x[0] > 0 else 2, TypeError, "use kl.where or kl.when"),
        (lambda x: x[0] + x.shape[0], TypeError, "float64 and coldpress.int64 do not mix"),
        (lambda x: x.at(0).load(4) + x.at(0).load(8), TypeError, "4 and 8 lanes"),
        (lambda x: x.shape[0] + 0.5, TypeError, "0.5 is not a value of"),
        (breaks, SyntaxError, "cannot leave a kernel's loop"),
    ],
)
def test_mistakes_are_named(body, error, message):
    with pytest.raises(error, match=message):
        launch(kl.kernel(body), np.zeros(8))


def test_a_users_kernel_is_never_stale():
    for number in (1, 2):
        out, namespace = np.zeros(1), {"number": number, "__name__": "user"}
        exec("def write(out):\n    out[0] = number", namespace)
        launch(kl.kernel(namespace["write"]), out)
        assert out[0] == number
