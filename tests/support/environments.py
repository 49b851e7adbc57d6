"""Other frameworks, each in an environment of its own, which is built the first time that a test needs it.

They lie in `COLDPRESS_TEST_ENVIRONMENTS`, or else in the user's cache folder. `COLDPRESS_TEST_NAME_PYTHON` names the
interpreter of one that is ready, as in `COLDPRESS_TEST_TENSORFLOW_PYTHON`.
"""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAVERS = Path(__file__).parents[1] / "readers" / "savers"
HOME = Path(os.environ.get("COLDPRESS_TEST_ENVIRONMENTS") or Path.home() / ".cache" / "coldpress-tests")


@contextlib.contextmanager
def locked(path):
    """The tests may be running in several processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _run(command):
    own = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=own)


_failures = {}


def interpreter(name, pip=(), conda=(), repair=None):
    """Skips the test if the packages cannot be installed. `repair` is given the new environment's folder."""
    if ready := os.environ.get(f"COLDPRESS_TEST_{name.upper()}_PYTHON"):
        return Path(ready)
    folder = HOME / name
    python, receipt, wanted = folder / "bin" / "python", folder / "installed.txt", " ".join((*conda, *pip))
    if conda and not shutil.which("micromamba") and not receipt.exists():
        pytest.skip(f"{name} comes from conda-forge, and micromamba is not installed")
    with locked(folder):
        if name not in _failures and not (receipt.exists() and receipt.read_text() == wanted):
            shutil.rmtree(folder, ignore_errors=True)
            from_conda = ["micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", *conda]
            commands = [from_conda if conda else [sys.executable, "-m", "venv", folder]]
            commands += [[python, "-m", "pip", "install", *pip]] if pip else []
            if failed := next((done for done in map(_run, commands) if done.returncode), None):
                _failures[name] = failed.stderr.strip()[-300:]
            else:
                if repair:
                    repair(folder)
                receipt.write_text(wanted)
    if name in _failures:
        pytest.skip(f"{name} could not be installed: {_failures[name]}")
    return python


def save(python, script, folder, *names):
    """Run one of the savers, which makes a folder for each case."""
    done = _run([python, "-B", SAVERS / script, folder, *names])
    assert done.returncode == 0, done.stderr[-2000:]
