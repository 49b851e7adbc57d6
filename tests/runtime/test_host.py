"""The native runtime, built for the systems that these tests cannot run on."""

import dataclasses
import re

import pytest

from coldpress._base.target import TARGETS
from coldpress._runtime import pool, toolchain
from coldpress._runtime.host import threads


@pytest.mark.parametrize(("name", "triple"), [("sse", "x86_64-pc-windows-msvc"), ("neon", "arm64-apple-darwin23.0.0")])
def test_the_pool_calls_only_what_its_system_has(name, triple):
    target = dataclasses.replace(TARGETS[name], triple=triple)
    text = toolchain.assembly([function.trace(target) for function in pool.FUNCTIONS])
    called = set(re.findall(r"(?:movabsq\s+\$|adrp\s+x\d+, _|\bbl?\s+_)([A-Za-z]\w+)", text))
    assert {x for x in called if not x.startswith("coldpress_")} == {*pool.MEMORY_SYMBOLS, *threads.symbols(target)}
    assert "PMCCNTR" not in text  # Arm's cycle counter, which a user's program may not read
