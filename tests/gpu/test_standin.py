"""CUDA without a GPU. The other files run again in a process that has the stand-in, and these watch its calls."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import gpus

import coldpress as T
import coldpress.nn.functional as F
from coldpress._runtime.gpu import devices

HERE = Path(__file__).parent


@pytest.fixture
def calls(cuda):
    if not gpus.uses_standin:
        pytest.skip("it runs in the stand-in's process")
    from support.standin import driver

    driver.calls.clear()
    return driver.calls


@pytest.mark.skipif(gpus.uses_standin, reason="this is that process")
@pytest.mark.parametrize(
    "chosen",
    [
        ["-m", "not full", "test_cuda.py", "test_devices.py", "test_standin.py"],
        pytest.param(["."], marks=pytest.mark.full),
    ],
    ids=["quick", "full"],
)
def test_on_the_standin(chosen):
    pytest.importorskip("cuda.bindings.nvrtc")
    if not shutil.which("g++") or devices.count("cuda"):
        pytest.skip("it needs g++, and a machine without NVIDIA's driver")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not no_driver", *chosen]
    done = subprocess.run(command, cwd=HERE, env=os.environ | {gpus.STANDIN: "1"}, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-6000:] + done.stderr[-2000:]


def test_a_training_step_becomes_one_graph(calls):
    model = T.nn.Sequential(T.nn.Linear(6, 8), T.nn.ReLU(), T.nn.Linear(8, 3))
    batches = [(T.randn(5, 6), T.randint(3, (5,))) for _ in range(12)]
    start = {name: x.clone() for name, x in model.state_dict().items()}

    def losses(device):
        model.to(device).load_state_dict(start)
        optimizer = T.optim.Adam(model.parameters(), 0.1)

        @T.compile
        def step(x, y):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(x), y)).backward()
            optimizer.step()
            return loss

        for x, y in batches:
            calls.clear()
            yield step(x.to(device), y.to(device)).detach().cpu()

    gpus.assert_close([T.stack([*losses("cpu")])], [T.stack([*losses("cuda")])])
    assert (calls["cuGraphLaunch"], calls["cuLaunchKernel"], calls["cublas"], calls["cuMemAlloc"]) == (1, 0, 0, 0)


def test_memory_that_other_processes_hold(calls):
    with pytest.raises(T.cuda.OutOfMemoryError, match=r"CUDA out of memory: 0\.75 GiB"):
        T.empty(3 << 26, device="cuda")
    assert calls["cuMemAlloc"] == 2 and T.ones(1).cuda().item() == 1


@pytest.mark.parametrize(
    "setting, reason", [({"devices": 0}, "found no GPU"), ({"version": 12040}, "CUDA 12.4; update it")]
)
def test_a_driver_that_will_not_do(calls, monkeypatch, setting, reason):
    from support.standin import driver

    from coldpress._runtime.gpu import cuda

    monkeypatch.setattr(cuda, "device_names", cuda.device_names.__wrapped__)
    monkeypatch.setattr(devices, "opened", {})
    monkeypatch.setattr(devices, "count", devices.count.__wrapped__)
    monkeypatch.setattr(driver, "settings", driver.settings | setting)
    with pytest.raises(RuntimeError, match=reason):
        T.zeros(1).cuda()
    assert not T.cuda.is_available()


@pytest.mark.full
def test_cudnn_has_engines_for_half_precision(calls):
    if not T.backends.cudnn.enabled:
        pytest.skip("cuDNN is not installed")

    def convolve_and_attend(x, weight):
        heads = F.conv2d(x, weight, padding=1).flatten(2).mT.unflatten(2, (2, 32)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    gpus.check_against_cpu(
        "cuda", convolve_and_attend, T.randn(2, 16, 8, 16).half(), T.randn(64, 16, 3, 3).half() / 12, tolerance=2e-2
    )
    kinds = ("CONVOLUTION_FORWARD", "CONVOLUTION_BWD_DATA", "CONVOLUTION_BWD_FILTER", "SDPA_FWD", "SDPA_BWD")
    assert [calls[f"OPERATION_{kind}"] for kind in kinds] == [1] * 5
