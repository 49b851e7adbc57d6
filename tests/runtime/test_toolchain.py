"""What compiling and loading leave behind."""

import ctypes
import platform

import pytest
from support.processes import python

from coldpress._base import target
from coldpress._runtime import toolchain

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc how much is allocated")


class HeapReport(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("allocated", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def bytes_lost_by_each(action, count):
    report = ctypes.CDLL(None).mallinfo2
    report.restype = HeapReport
    for number in range(count):
        action(number)
    before = report().allocated
    for number in range(count, 2 * count):
        action(number)
    return (report().allocated - before) / count


def scaling_by(factor):
    text = f"define float @scale(float %x) {{\n  %y = fmul float %x, {factor}.0\n  ret float %y\n}}"
    return toolchain.portable_object(text, target.current())


def test_unloaded_code_leaves_nothing_and_its_neighbours_still_run():
    kept, code = toolchain.load(scaling_by(3), ["scale"]), scaling_by(2)
    assert bytes_lost_by_each(lambda _: toolchain.load(code, ["scale"]), 1024) < 1000
    assert ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(kept["scale"])(5) == 15


def test_compiling_loses_little_more_than_the_pass_builder():
    assert bytes_lost_by_each(scaling_by, 256) < 3000


INTERRUPTING = """
import itertools, sys, threading
from coldpress._base import target
from coldpress._runtime import toolchain

def work():
    toolchain.load(toolchain.portable_object("define void @f() { ret void }", target.current()), ["f"])

def interrupt(frame, event, argument):
    if event in ("call", "c_return") and next(events) == moment:  # where Python looks for signals
        raise KeyboardInterrupt

work()
sys.unraisablehook = lambda _: None
for moment in itertools.count():
    events = itertools.count()
    try:
        sys.setprofile(interrupt)
        work()
        sys.setprofile(None)
    except BaseException:
        pass
    other = threading.Thread(target=work, daemon=True)
    other.start(), other.join(60)
    assert not other.is_alive(), moment
    if next(events) <= moment:
        break
print(moment)
"""


def test_ctrl_c_at_any_moment_leaves_other_threads_able_to_compile():
    assert int(python(INTERRUPTING)) > 100
