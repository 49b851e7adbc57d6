"""The whole package on an emulated Arm processor: conda-forge's Python and the Arm wheels, under `qemu-user`."""

import fcntl
import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import arm_cases, zoos

import coldpress

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def arm():
    """The folder of an Arm Python, with the base install's packages in `site`."""
    if not (shutil.which("qemu-aarch64") and shutil.which("micromamba")):
        pytest.skip("this needs Debian's qemu-user, and micromamba")
    folder = zoos.environments_folder() / f"arm-{importlib.metadata.version('llvmlite')}"
    packages = [f"llvmlite=={importlib.metadata.version('llvmlite')}", "numpy", "ml_dtypes"]
    commands = [
        ["micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", "--platform", "linux-aarch64"],
        [sys.executable, "-m", "pip", "install", "--target", folder / "site", "--only-binary", ":all:", *packages],
    ]
    commands[0] += ["python=3.11", "sysroot_linux-aarch64=2.28", "libstdcxx"]
    commands[1] += ["--python-version=3.11", *(f"--platform=manylinux_2_{n}_aarch64" for n in (17, 27, 28))]
    with folder.with_name("arm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for command in [] if (folder / "site" / "llvmlite").exists() else commands:
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                shutil.rmtree(folder, ignore_errors=True)
                pytest.skip(f"an Arm Python could not be installed: {done.stderr[-300:]}")
    return folder


@pytest.mark.parametrize("features", ["", "dotprod,bf16"])
def test_neon_kernels_agree_with_this_processors(arm, features, tmp_path):
    paths = f"{arm / 'site'}:{Path(coldpress.__file__).parents[1]}"
    settings = {"PYTHONPATH": paths, "LD_LIBRARY_PATH": arm / "lib", "COLDPRESS_CACHE_DIR": tmp_path}
    command = [shutil.which("qemu-aarch64"), "-cpu", "max", "-L", arm / "aarch64-conda-linux-gnu" / "sysroot"]
    command += [part for name, value in settings.items() for part in ("-E", f"{name}={value}")]
    command += [arm / "bin" / "python3.11", "-P", arm_cases.__file__, tmp_path / "out.npz", features]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("neon"), done.stderr[-2000:]
    assert ("sdot" in done.stdout) == ("bfloat16" in done.stdout) == bool(features)
    with np.load(tmp_path / "out.npz") as got:
        for name, expected in arm_cases.results(only_dots="dotprod" in features).items():
            np.testing.assert_allclose(got[name], expected, 1e-4, 1e-4 * abs(expected).max(), err_msg=name)
