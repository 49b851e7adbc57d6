"""The C interface under misuse and strain. The checks are in `programs/robustness.c`."""

import os
import struct
from pathlib import Path

import pytest
from support import targets
from support.c_runner import compile_c, launcher, output_of, program

import coldpress as T
from coldpress import nn
from coldpress._native.weights import side_file

SOURCE = Path(__file__).with_name("programs") / "robustness.c"
SAMPLE = Path(__file__).parents[1] / "samples" / "library-v1.weights"
MISUSES = ["bad_inputs", "bad_arguments", "bad_indices", "bad_weights", "no_memory", "busy"]
STRAINS = ["edges", "no_allocation", "threads", "instances", "cycles"]


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.words = nn.Conv2d(3, 24, 3, 2), nn.Embedding(50, 24)
        self.attention = nn.MultiheadAttention(24, 2, batch_first=True)

    def forward(self, pictures, tokens):
        patches = self.patches(pictures).relu().flatten(2).mT
        states = self.attention(self.words(tokens), patches, patches, need_weights=False)[0]
        return states, patches.mean(1), tokens


def write_bad_weights(folder):
    content = (folder / "model.so.weights").read_bytes()
    files = {
        "empty": b"",
        "short": content[:20],
        "halved": content[: len(content) // 2],
        "longer": content + b"\n",
        "flipped": content[:-1] + bytes([content[-1] ^ 128]),
        "swapped": content[:64] + content[128:192] + content[64:128] + content[192:],
        "foreign": side_file(bytes(len(content) - 64)),
    }
    for name, damaged in files.items():
        (folder / name).write_bytes(damaged)
    (folder / "folder").mkdir()
    os.mkfifo(folder / "pipe")


def built(folder, target="host"):
    T.manual_seed(0)
    batch, length = T.export.Dim("batch", max=24), T.export.Dim("length", max=20)
    example, shapes = (T.randn(2, 3, 9, 9), T.randint(50, (2, 5))), [{0: batch}, {0: batch, 1: length}]
    T.export(Captioner(), example, folder / "model.so", target, shapes, side_file=True)
    write_bad_weights(folder)
    library = folder / "model.so", f"-I{folder}", f"-Wl,-rpath,{folder}"
    return compile_c(folder / "robustness", SOURCE, *library, arm=target == "aarch64")


@pytest.fixture(scope="module")
def robustness(tmp_path_factory):
    """Without AVX-512 or VNNI, which Valgrind lacks."""
    with targets.using(next(name for name in ("avx2", "sse", "neon") if name in targets.NATIVE), plain=True):
        return built(tmp_path_factory.mktemp("robustness"))


def under_valgrind(robustness, *arguments):
    options = "--leak-check=full", "--show-leak-kinds=all", "--errors-for-leak-kinds=all", "--error-exitcode=9"
    start = program("valgrind", "valgrind"), "-q", "--fair-sched=try", "--soname-synonyms=somalloc=nouserintercepts"
    return output_of(*start, *options, "--partial-loads-ok=no", robustness, *arguments, cwd=robustness.parent)


@pytest.mark.parametrize("scenario", [*MISUSES, *STRAINS, "forks"])
def test_a_scenario(scenario, robustness):
    assert output_of(robustness, scenario, cwd=robustness.parent) == ""


@pytest.mark.parametrize("cycles", [12, pytest.param(1000, marks=pytest.mark.full)])
def test_valgrind_finds_nothing_in_cycles_of_create_run_and_free(cycles, robustness):
    assert under_valgrind(robustness, "cycles", cycles) == ""


@pytest.mark.full
@pytest.mark.parametrize("scenario", MISUSES)
def test_valgrind_finds_nothing_in_a_misuse(scenario, robustness):
    assert under_valgrind(robustness, scenario) == ""


@pytest.mark.full
@pytest.mark.parametrize("target", ["host", "aarch64"])
def test_the_scenarios_with_other_kernels(target, tmp_path):
    start, robustness = launcher(target == "aarch64"), built(tmp_path, target)
    for scenario in [*MISUSES, "edges", "threads", "instances"]:
        assert output_of(*start, robustness, scenario, cwd=tmp_path) == ""


def test_the_weights_file_of_version_1(tmp_path):
    values = T.arange(20.0)
    T.export(lambda x: x * values, T.ones(20), tmp_path / "model.so", side_file=True)
    content = SAMPLE.read_bytes()
    magic, version, length, checksum, *spare = struct.unpack("<8s7Q", content[:64])
    assert (magic, version, length, spare) == (b"COLDWGHT", 1, len(content) - 64, [0] * 4)
    assert content[64:] == values.numpy().tobytes().ljust(128, b"\0")
    words = struct.unpack("<16Q", content[64:])
    assert checksum == sum((word ^ word >> 31) * (2 * place + 1) for place, word in enumerate(words)) % 2**64
    assert (tmp_path / "model.so.weights").read_bytes() == content
    assert T.equal(T.load_library(tmp_path / "model.so", SAMPLE)(T.ones(20)), values)
