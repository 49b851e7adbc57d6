"""The shared edge cases, and models from other frameworks' files, on a GPU."""

import json
import runpy

import numpy as np
import pytest
import torch
from support.gpus import OnDevice, assert_close

import coldpress

pytestmark = pytest.mark.full


def test_edge_cases(device, shared, monkeypatch):
    """But for those of a loader's workers, which stay on the CPU."""
    found = runpy.run_path(str(shared("cases/edge_cases.py")))
    cases = {name: case for name, case in found.items() if name.startswith("case_") and "loader" not in name}
    to_numpy, T = coldpress.Tensor.numpy, OnDevice(device)
    monkeypatch.setattr(coldpress.Tensor, "numpy", lambda x, force=False: to_numpy(x, force=True))
    monkeypatch.setattr(torch, "compile", lambda function: function)
    for name, case in cases.items():
        with device:
            got = case(T)
        for ours, theirs in zip(got, case(torch), strict=True):
            assert getattr(ours, "device", device) == device, name
            ours, theirs = (x.detach().tolist() if hasattr(x, "detach") else x for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=name)
    assert len(cases) > 25


def test_opened_models(device, shared):
    cases = sorted(shared("models").rglob("case.json"))
    for path in cases:
        case, arrays = json.loads(path.read_text()), np.load(path.with_name("io.npz"))
        inputs, expected = (
            [coldpress.tensor(arrays[key]) for key in sorted(arrays) if key.startswith(side)] for side in ("in", "out")
        )
        model = coldpress.load_model(*(path.with_name(name) for name in case["load"])).to(device)
        with coldpress.no_grad():
            found = model(*(x.to(device) for x in inputs))
        found = found if isinstance(found, tuple) else [found]
        assert {x.device for x in found} == {device}, path
        assert_close([x.double() for x in found], [x.double() for x in expected], case.get("tolerance", 1e-3))
    assert cases
