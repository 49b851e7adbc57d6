"""The shared edge cases, and models from other frameworks' files, on a GPU."""

import runpy

import numpy as np
import pytest
import torch
from support.gpus import OnDevice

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
