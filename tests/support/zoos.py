"""Models saved by the real frameworks, each of which is installed on demand in an environment of its own.

COLDPRESS_TEST_ENVIRONMENTS names the folder for those. One that is already in it, such as `mxnet`, is used as it is.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import coldpress
from coldpress._formats.errors import InputError

SAVERS = Path(__file__).parents[1] / "readers" / "savers"
_FROM_PIP = {
    "mxnet": ["mxnet==1.9.1", "numpy<1.24"],
    "paddle": ["paddlepaddle==3.3.1", "setuptools"],
    "tensorflow": ["tensorflow-cpu==2.21.0", "tf-keras==2.21.0", "keras==3.16.0", "ai-edge-litert==2.4.1"],
    "tensorflow-serving": ["tensorflow-serving-api==2.21.0"],
    "paddle2": ["paddlepaddle==2.6.2", "setuptools", "numpy<2"],
}
_FROM_CONDA = {"caffe": ["caffe"], "caffe2": ["pytorch=1.9.1=cpu_py38*", "protobuf", "future", "six", "numpy<1.23"]}
_FROM_CONDA |= {"jdk": ["openjdk>=22"], "julia": ["julia>=1.10"]}  # for the bindings


def _run(*command, **more):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(list(map(str, command)), env=clean, capture_output=True, text=True, timeout=1800, **more)


def _install(name, folder):
    if name in _FROM_PIP:
        steps = [[sys.executable, "-m", "venv", folder], [folder / "bin" / "pip", "install", "-q", *_FROM_PIP[name]]]
    elif tool := shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda"):
        steps = [[tool, "create", "-qy", "-p", folder, "--override-channels", "-c", "conda-forge", *_FROM_CONDA[name]]]
    else:
        pytest.skip(f"{name} comes from conda-forge, and neither micromamba nor conda is here")
    for step in steps:
        if (finished := _run(*step)).returncode:
            pytest.skip(f"{name} cannot be installed here: {finished.stderr[-300:]}")
    for library in folder.glob("lib/libopencv_*.so.4.5"):  # this Caffe was linked against an older OpenCV
        library.with_suffix(".2").symlink_to(library.name)


def environments_folder():
    default = Path(tempfile.gettempdir(), f"coldpress-environments-{os.getuid()}")
    root = Path(os.environ.get("COLDPRESS_TEST_ENVIRONMENTS", default))
    root.mkdir(parents=True, exist_ok=True)
    return root


def environment_with(name):
    root = environments_folder()
    folder, unfinished = root / name, root / f"{name}.unfinished"
    with open(root / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if unfinished.exists() or not folder.exists():
            unfinished.touch()
            shutil.rmtree(folder, ignore_errors=True)
            _install(name, folder)
            unfinished.unlink()
    return folder


def python_with(name):
    return sys.executable if name == "torch" else environment_with(name) / "bin" / "python"  # the tests have PyTorch


def run_script(environment, *arguments, cwd=None):
    finished = _run(python_with(environment), "-B", *arguments, cwd=cwd)
    assert finished.returncode == 0, finished.stderr[-2000:]
    return finished.stdout


def open_case(folder):
    """A saved case's model, its inputs, and the outputs that its framework gave."""
    stored = np.load(folder / "io.npz")
    inputs, outputs = ([stored[key] for key in sorted(stored) if key.startswith(side)] for side in ("in", "out"))
    model = coldpress.load_model(*(folder / name for name in json.loads((folder / "case.json").read_text())["load"]))
    return model, [coldpress.tensor(x) for x in inputs], outputs


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def check_case(folder, compiled=False):
    model, inputs, expected = open_case(folder)
    tolerance = json.loads((folder / "case.json").read_text()).get("tolerance", 2e-4)
    function = coldpress.compile(model) if compiled else model
    with coldpress.no_grad():
        for _ in range(3 if compiled else 1):
            results = as_tuple(function(*inputs))
    for name, got, wanted in zip(model.output_names, results, expected, strict=True):
        scale = np.abs(wanted[np.abs(wanted) < 1e30].astype(float)).max(initial=0)
        np.testing.assert_allclose(got.detach().numpy(), wanted, 1e-4, tolerance * scale, err_msg=name, strict=True)


def check_cases(folders):
    """Eagerly and compiled, reporting all that fail."""
    failures = {}
    for folder in folders:
        try:
            check_case(folder)
            check_case(folder, compiled=True)
        except (AssertionError, InputError) as error:
            failures[folder.name] = str(error)[:500]
    assert not failures


def save_and_check(environment, script, names, folder):
    run_script(environment, SAVERS / script, folder, *names)
    check_cases([folder / name for name in names])
