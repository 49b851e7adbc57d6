"""Programs keep working, and stored files keep opening. Most samples are opened by their own subject's tests."""

import pickle
import platform
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support.wasm import needs_node, run_wasm

import coldpress as T
from coldpress.safetensors import load_file

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"
STORED = SAMPLES / "one-model-v1"
surface = runpy.run_path(str(ROOT / "tools" / "surface.py"))
# The model in STORED is relu(x @ WEIGHT.T + 1).
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
X = np.array([[1, 2, 3], [3, 2, 1], [0, 1, -1]], np.float32)
EXPECTED = np.maximum(X @ WEIGHT.T + 1, 0).tolist()


def test_nothing_public_is_gone():
    assert surface["broken"](surface["SNAPSHOT"].read_text("utf-8").splitlines()) == []


@pytest.mark.parametrize(
    "line",
    [
        "python coldpress.nn.Gone",
        "python coldpress.gone.module",
        "python coldpress.Tensor.gone",
        "python coldpress.nn.Linear (in_features, out_features, bias=, *, gone=)",
        "python coldpress.nn.Linear (out_features, in_features)",
        "python coldpress.nn.Linear (in_features, out_features=)",
        "python coldpress.nn.Linear (in_features)",
        "python coldpress.nn.Linear (in_features, out_features, **kwargs)",
        "subclass coldpress.nn.Linear coldpress.nn.Conv2d",
        "command train --gone",
        "command export --precision int3",
        "variable COLDPRESS_GONE",
        "extra gone",
        "c coldpress_gone",
    ],
)
def test_each_kind_of_removal_is_noticed(line):
    assert surface["broken"]([line, "python coldpress.nn.Linear (in_features, out_features)"]) == [line]


def test_every_sample_is_listed():
    listed = re.findall(r"`([^`]+)`", (SAMPLES / "README.md").read_text("utf-8"))
    assert {path for pattern in listed for path in SAMPLES.glob(pattern)} >= set(SAMPLES.iterdir()) - {
        SAMPLES / "README.md"
    }
    assert all(list(SAMPLES.glob(pattern)) for pattern in listed)


def with_weights(model, weights):
    model.load_state_dict(weights)
    return model


def fresh():
    return T.nn.Sequential(T.nn.Linear(3, 2), T.nn.ReLU())


OPENERS = {
    "legacy.pt": lambda path: with_weights(fresh(), T.load(path)),
    "whole.pt": lambda path: T.load(path, weights_only=False),
    "model.pickle": lambda path: pickle.loads(path.read_bytes()),
    "weights.safetensors": lambda path: with_weights(fresh(), load_file(path)),
    "model.onnx": T.load_model,
    "converted.py": lambda path: runpy.run_path(str(path))["Model"](),
    "x86-64.so": T.load_library,
}


@pytest.mark.parametrize("name", OPENERS)
def test_a_stored_model_gives_its_answers(name):
    if name.endswith(".so") and (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("it is for x86-64 Linux")
    assert OPENERS[name](STORED / name)(T.tensor(X)).tolist() == EXPECTED


@needs_node
def test_stored_webassembly_runs_with_todays_binding():
    assert run_wasm(STORED / "model.wasm", [[X]])[0][0].tolist() == EXPECTED


def test_a_pickled_estimator_predicts():
    estimator = pickle.loads((SAMPLES / "estimator-v1.pickle").read_bytes())
    assert estimator.predict([[-2.0, -2.0], [2.0, 2.0]]).tolist() == ["low", "high"]
