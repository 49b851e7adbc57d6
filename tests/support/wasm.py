"""Running exported WebAssembly under Node."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes  # noqa: F401, so that NumPy knows bfloat16
import numpy as np
import pytest

import coldpress

BINDING = Path(coldpress.__file__).parent / "_native" / "bindings" / "coldpress.mjs"
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node: apt-get install nodejs")
_KINDS = {"bool": "Uint8", "float16": "Uint16", "bfloat16": "Uint16", "int64": "BigInt64", "uint64": "BigUint64"}


def node(*arguments, cwd=None):
    """What it prints. A failure raises RuntimeError, with what it said."""
    done = subprocess.run(["node", *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=1200)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout


def run_wasm(path, cases):
    """The outputs for each list of input arrays, all from one instance."""
    with tempfile.TemporaryDirectory() as name:
        folder, listed = Path(name), []
        for number, inputs in enumerate(cases):
            listed.append([])
            for index, array in enumerate(map(np.asarray, inputs)):
                (folder / f"in-{number}-{index}").write_bytes(array.tobytes())
                kind = _KINDS.get(array.dtype.name, array.dtype.name.title())
                listed[-1].append({"kind": f"{kind}Array", "shape": array.shape})
        (folder / "cases.json").write_text(json.dumps(listed))
        results = json.loads(node(Path(__file__).with_name("run_wasm.mjs"), BINDING, path, folder))
        return [
            [
                np.fromfile(folder / f"out-{number}-{index}", each["dtype"]).reshape(each["shape"])
                for index, each in enumerate(outputs)
            ]
            for number, outputs in enumerate(results)
        ]
