"""Choosing a target, and building for processors other than this one."""

import re

import pytest
from support import targets
from support.processes import python

import coldpress as T
from coldpress._base import target
from coldpress._core import eager
from coldpress._runtime import native, pool, toolchain
from coldpress.models import LeNet


@pytest.mark.parametrize("name", targets.NATIVE)
def test_a_narrower_target_can_be_forced(name):
    code = (
        "from coldpress._base import target; print((T.ones(9, 9) @ T.ones(9, 9)).sum().item(), target.current().name)"
    )
    assert python(code, COLDPRESS_TARGET=name.upper()) == f"729.0 {name}"


def test_a_target_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setattr(target, "_current", None)
    monkeypatch.setenv("COLDPRESS_TARGET", "neon" if "sse" in targets.NATIVE else "avx2")
    with pytest.raises(ValueError, match=r"COLDPRESS_TARGET is .* runs only"):
        target.current()


@pytest.mark.parametrize(
    ("name", "instruction"), [("avx512", r"vfmadd\w+\s.*zmm"), ("avx2", r"vfmadd\w+\s.*ymm"), ("neon", r"fmla\s.*4s")]
)
def test_a_training_step_builds_for_each_processor_and_calls_no_library(name, instruction):
    with targets.using(name if name in targets.NATIVE else f"{name}-tiles" if name != "avx2" else targets.NAMES[0]):
        eager._programs.clear()
        T.nn.functional.cross_entropy(LeNet()(T.randn(2, 1, 28, 28)), T.tensor([0, 1])).backward()
        steps = {
            (s.kernel, s.signature, s.constants): s for program, _ in eager._programs.values() for s in program.steps
        }
    other = target.TARGETS[name]
    for step in steps.values():
        text = toolchain.assembly([step.trace(other)])
        assert not re.search(r"^\s+(callq?|bl|blr)\s", text, re.M)
        if step.kernel.name in ("matmul_kernel", "contraction_kernel"):
            assert re.search(instruction, text)
    runtime = toolchain.assembly([function.trace(other) for function in (*pool.FUNCTIONS, native.python_run)])
    assert re.search("rdtsc|cntvct_el0", runtime, re.I)  # clocks that a user's process may read
