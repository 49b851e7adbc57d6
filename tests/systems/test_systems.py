"""Each thing that is asked of the operating system. These run on every system, with only the base install."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from support.processes import python

import coldpress as T
from coldpress import multiprocessing
from coldpress._runtime import host
from coldpress._tasks.jobs import SAMPLE_DATA
from coldpress.utils.data import DataLoader, TensorDataset


def run(*arguments):
    command = [sys.executable, "-m", "coldpress", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_the_machine_is_described():
    assert 1 <= host.usable_processors() <= os.cpu_count() and host.usable_memory() > 1 << 28


def test_the_cache_is_in_the_users_folder(monkeypatch):
    monkeypatch.delenv("COLDPRESS_CACHE_DIR", raising=False)
    assert host.cache_folder().is_absolute() and "coldpress" in host.cache_folder().parts


def test_workers_start_sleep_wake_and_end():
    x, before = np.random.default_rng(0).standard_normal((300, 300), np.float32), T.get_num_threads()
    try:
        for count in (3, 3, 1, 4):
            T.set_num_threads(count)
            np.testing.assert_allclose((T.tensor(x) @ T.tensor(x)).numpy(), x @ x, atol=1e-3)
            time.sleep(0.05)
    finally:
        T.set_num_threads(before)


def test_a_second_process_compiles_nothing(tmp_path):
    code = """
        from coldpress._runtime import loader
        print(T.ones(3).exp().sum().item() > 8, loader.counts["compiled"] > 0)
    """
    answers = [python(code, COLDPRESS_CACHE_DIR=str(tmp_path / "缓存 é")) for _ in range(2)]
    assert answers == ["True True", "True False"]


def test_a_kernel_may_have_a_large_frame():
    import ctypes

    from coldpress._base import target
    from coldpress._base.dtypes import int64
    from coldpress._kernel import system
    from coldpress._runtime import toolchain

    @system.function(int64, int64)
    def deep(index):
        words = system.stack(4096)
        words[0], words[index] = 7, 8
        return words[0]

    library = toolchain.load(toolchain.object_code([deep.trace(target.current())]), [deep.name])
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library[deep.name])(4095) == 7


def test_a_folder_is_locked_until_its_block_ends(tmp_path):
    code = f"""
        import pathlib
        with T._runtime.host.locked(pathlib.Path({str(tmp_path)!r})) as is_ours:
            print(is_ours)
    """
    with host.locked(tmp_path) as is_ours:
        assert is_ours and python(code) == "False"
    assert python(code) == "True" and not list(tmp_path.iterdir())


def test_a_loaders_workers_send_large_batches():
    x = T.arange(8 * 20_000.0).reshape(8, -1)
    loader = DataLoader(TensorDataset(x), 2, num_workers=1, multiprocessing_context="spawn")
    assert T.equal(T.cat([batch for (batch,) in loader]), x)


def test_another_process_writes_to_shared_memory():
    x = T.ones(5000).share_memory_()
    process = multiprocessing.get_context("spawn").Process(target=T.Tensor.add_, args=(x, 2))
    process.start()
    process.join()
    assert process.exitcode == 0 and x.sum() == 15_000


def test_a_saved_file_is_replaced_while_its_tensors_live(tmp_path):
    T.save(T.ones(3), path := tmp_path / "weights.pt")
    first = T.load(path)
    T.save(first * 2, path)
    assert (first + T.load(path)).tolist() == [3, 3, 3]


@pytest.mark.full
def test_a_run_is_trained_resumed_and_used(tmp_path):
    options = "--data", SAMPLE_DATA, "--model", "lenet", "--out", tmp_path / "run é"
    for more in (("--epochs", 1), ("--epochs", 2, "--resume")):
        done = run("train", *options, *more)
        assert done.returncode == 0, done.stderr
    assert (
        json.loads(run("predict", tmp_path / "run é", SAMPLE_DATA / "trouser.png", "--json").stdout)["class"]
        == "Trouser"
    )


@pytest.mark.skipif(sys.platform != "win32", reason="they work elsewhere")
def test_what_windows_lacks_is_refused_plainly():
    for done in (run("serve", SAMPLE_DATA), run("launch", "-n", 2, __file__)):
        assert done.returncode == 1 and done.stderr.startswith("Error: ") and "WSL" in done.stderr
