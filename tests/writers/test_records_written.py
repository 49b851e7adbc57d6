"""Every op's record, written as ONNX and as Python, gives our results in ONNX Runtime and PyTorch, or is refused."""

import runpy

import onnxruntime
import pytest
import torch
from support.written import REAL, assert_gives, case

import coldpress
from coldpress._base import trees
from coldpress._capture.program import CaptureError
from coldpress._writers import python
from coldpress._writers.subjects import capture_module
from coldpress.safetensors import save_file

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning")]
onnxruntime.disable_telemetry_events()
BEYOND_THE_RUNTIME = ("to", "F.cross_entropy empty")  # it returns no bfloat16, and has no loss of nothing


@pytest.mark.parametrize("name", [name for name in REAL if name not in BEYOND_THE_RUNTIME])
def test_as_onnx(name):
    function, first, second = case(name)
    try:
        session = onnxruntime.InferenceSession(coldpress.onnx.export(function, tuple(first)).SerializeToString())
    except (CaptureError, onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented) as error:
        pytest.skip(str(error)[:110])
    assert_gives(
        session.run(None, {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), second)}), function, second
    )


@pytest.mark.parametrize("name", [name for name in REAL if "linalg" not in name][::4])
def test_as_python(name, tmp_path):
    function, first, second = case(name)
    try:
        program = capture_module(None, function, first, (), python.vocabulary)
        source, state = python.write_source(program, ["x"] * len(first), ())
    except CaptureError as error:
        pytest.skip(str(error)[:110])
    save_file(state, tmp_path / "net.safetensors")
    (tmp_path / "net.py").write_text(source.replace("import coldpress as torch", "import torch"))
    got = runpy.run_path(tmp_path / "net.py")["Model"]()(*(torch.tensor(x.numpy()) for x in second))
    assert_gives([each.resolve_conj().numpy() for each in trees.leaves(got)], function, second)
