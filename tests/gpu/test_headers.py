"""Our prototypes and numbers for NVIDIA's libraries are those in the headers that their wheels carry."""

import importlib
import re
from pathlib import Path

import pytest


def header(*names):
    pytest.importorskip("cuda.pathfinder")
    roots = pytest.importorskip("nvidia").__path__
    found = [next((path for root in roots for path in Path(root).glob(f"*/include/{name}")), None) for name in names]
    if None in found:
        pytest.skip("the cuda extra is not installed")
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", "".join(path.read_text() for path in found), flags=re.S)


def ours(name):
    return importlib.import_module(f"coldpress._runtime.gpu.{name}")


def letter(parameter):
    if re.search(r"\*|Handle_t|Stream_t|Comm_t|Descriptor_t", parameter):
        return "p"
    if "ncclUniqueId" in parameter:
        return ours("nccl").UniqueId
    return "z" if "size_t" in parameter else "l" if re.search("long long|int64_t", parameter) else "i"


def numbers_in(text):
    return {
        name: int(value, 0)
        for name, value in re.findall(r"(\w+)\s*(?:CUDNN_DEPRECATED_ENUM)?\s*=\s*(-?\d\w*)", text)
        if re.fullmatch(r"-?(0|[1-9]\d*|0x\w+)", value)
    }


HEADERS = {"cublas": ("cublas_api.h", "library_types.h"), "cudnn": ("cudnn_graph.h",), "nccl": ("nccl.h",)}


@pytest.mark.parametrize("library", HEADERS)
def test_prototypes_of_cuda_libraries(library):
    text = header(*HEADERS[library])
    for name, letters in ours(library).PROTOTYPES.items():
        parameters = re.search(rf"\b{name}\s*\(([^)]*)\)\s*;", text)[1].split(",")
        assert [letter(each) for each in parameters if each.strip() not in ("", "void")] == list(letters), name
    assert all(callable(getattr(ours(library).library(), name)) for name in ours(library).PROTOTYPES)


@pytest.mark.parametrize("library", HEADERS)
def test_constants_of_cuda_libraries(library):
    theirs, wanted = numbers_in(header(*HEADERS[library])), ours(library).CONSTANTS
    if library == "cudnn":
        tables = ours("cudnn_constants")
        if ours("cudnn").version() < 92900:
            pytest.skip("this cuDNN is older than its attention")
        wanted = {f"CUDNN_{name}": value for name, value in wanted.items()}
        wanted |= {f"CUDNN_BACKEND_{name}_DESCRIPTOR": value for name, value in tables.DESCRIPTORS.items()}
        wanted |= {f"CUDNN_TYPE_{name}": value for name, value in tables.KINDS.items()}
        wanted |= {f"CUDNN_ATTR_{name}": value for name, (value, _) in tables.ATTRIBUTES.items()}
    assert {name: theirs.get(name) for name in wanted} == wanted
