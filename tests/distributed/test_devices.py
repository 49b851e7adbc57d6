"""The cases of `programs/devices.py`."""

import shutil

import pytest
from support import gpus, ranks

from coldpress._runtime.gpu import devices

CASES = ranks.cases_of("devices.py")


@pytest.mark.full
def test_on_opencl():
    if not devices.count("opencl"):
        pytest.skip("there is no OpenCL device")
    assert list(ranks.results("devices.py", 2)) == CASES


@pytest.mark.full
def test_on_the_standins_for_cuda_and_nccl():
    pytest.importorskip("cuda.bindings.nvrtc")
    if not shutil.which("g++") or devices.count("cuda"):
        pytest.skip("it needs g++, and a machine without NVIDIA's driver")
    assert list(ranks.results("devices.py", 2, env={gpus.STANDIN: "1"})) == CASES
