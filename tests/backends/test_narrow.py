"""Products of 8-bit integers and of bfloat16 numbers."""

import random

import numpy as np
import pytest
import torch
from support.seeds import seeds

import coldpress as T
from coldpress._base import target
from coldpress._core import eager
from coldpress._ops.convolution import Geometry
from coldpress._ops.quantized import quantized_layer
from coldpress._runtime import toolchain

pytestmark = pytest.mark.usefixtures("guarded")


def check_integers(rng, most=1):
    """Inputs reach both ends of their range, and weights the most that they may add up to."""
    rank, outputs, inputs = rng.choice([0, 1, 2, 2]), rng.choice([3, 16, 300][::most]), rng.choice([8, 36, 264][::most])
    kernel, stride, padding, dilation = (
        tuple(rng.randint(*r) for _ in range(rank)) for r in ((1, 3), (1, 2), (0, 2), (1, 2))
    )
    arrays = np.random.default_rng(rng.getrandbits(32))
    x = arrays.choice([-300.0, -7, 0, 1, 90, 300], (rng.choice([1, 7]), inputs, *[rng.randint(5, 9)] * rank))
    weight = arrays.choice([-32, 32, 3, -20], (outputs, inputs, *kernel)) * (2 if inputs % 8 else 1)
    zero, bias = float(rng.choice([0, 100])), arrays.integers(-9, 9, outputs)
    tensors = [T.tensor(x).float(), T.tensor(weight, dtype=T.int8), T.tensor(1.0), T.tensor(zero)]
    tensors += [T.full((outputs,), 0.5), T.tensor(bias).float()]
    got = quantized_layer(Geometry(stride, padding, dilation, 1), *tensors)
    operands = torch.tensor(np.clip(x + zero, 0, 255) - zero), torch.tensor(weight * 0.5), torch.tensor(bias * 1.0)
    plain = (
        getattr(torch, f"conv{rank}d")(*operands, stride, padding, dilation)
        if rank
        else torch.nn.functional.linear(*operands)
    )
    np.testing.assert_array_equal(got.numpy(), plain.numpy())


def check_halves():
    x, y, bias = (T.randint(-2, 3, shape).bfloat16() for shape in ((2, 19, 22), (37, 22), (37,)))
    assert T.equal(T.nn.functional.linear(x, y, bias).float(), x.float() @ y.float().t() + bias.float())
    assert T.equal((x @ x.mT).float(), x.float() @ x.float().mT)


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_integer_products_are_exact(seed, each_target, threads):
    threads(1 + seed % 3)
    check_integers(random.Random(seed))


def test_products_of_bfloat16(each_target):
    check_halves()


@pytest.mark.parametrize(
    "name, instructions", [("avx512", ["vpdpbusd", "vdpbf16ps"]), ("avx2", ["vpdpbusd"]), ("neon", ["sdot", "bfdot"])]
)
def test_dot_instructions_that_this_processor_may_lack(name, instructions, monkeypatch):
    """The interpreter gives the right values for them, and their machine code has the instruction."""
    other, before = target.with_features(target.TARGETS[name], target.OPTIONAL[name]), target.current()
    monkeypatch.setenv("COLDPRESS_INTERPRET", "1")
    target.use(other)
    try:
        check_integers(random.Random(2), 3)
        check_halves()
        steps = [step for program, _ in eager._programs.values() for step in program.steps]
        code = "".join(toolchain.assembly([step.trace(other)]) for step in steps if step.kernel.name == "narrow_kernel")
    finally:
        target.use(before)
    assert all(instruction in code for instruction in instructions)


@pytest.mark.parametrize("inputs", [12, 16])
def test_the_largest_inputs_never_overflow_what_quantize_makes(inputs, each_target):
    layer, x = T.nn.Linear(inputs, 64), T.ones(5, inputs)
    layer.weight.data[:32].abs_()
    small = T.quantize(layer, x)
    levels = (x * small.levels_per_unit).round()
    assert levels.min() == 255 and T.allclose(
        small(x), levels @ small.weight.float().t() * small.scale + small.bias, atol=1e-6
    )
