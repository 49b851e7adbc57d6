import dataclasses
import importlib.util

import pytest
from support import gpus

import coldpress
from coldpress._runtime.gpu import devices, program

if gpus.uses_standin:
    from support import standin

    standin.install()


def present(kind):
    try:
        return coldpress.empty(0, device=kind).device
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["cuda"] if gpus.uses_standin else devices.KINDS)
def device(request, monkeypatch):
    """Each kind of GPU that is here. What a test builds for OpenCL must also compile for sm_80 and sm_90."""
    found, texts = present(request.param), []
    monkeypatch.setattr(coldpress.backends.cudnn, "allow_tf32", False)
    if found.type == "opencl" and importlib.util.find_spec("cuda") and not devices.count("cuda"):
        emit = program.emit_source

        def emit_both(function, *rest):
            twin = dataclasses.replace(function, target=dataclasses.replace(function.target, name="cuda"))
            texts.append(emit(twin, *rest).text)
            return emit(function, *rest)

        monkeypatch.setattr(program, "emit_source", emit_both)
    yield found
    if new := [text for text in dict.fromkeys(texts) if text not in compiled_for_cuda]:
        from coldpress._runtime.gpu import nvrtc

        compiled_for_cuda.update(new)
        for architecture in (80, 90):
            assert nvrtc.machine_code("\n".join(new), architecture).startswith(b"\x7fELF")


compiled_for_cuda = set()


@pytest.fixture
def cuda():
    return present("cuda")
