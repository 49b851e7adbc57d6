"""Each language's binding, as `coldpress bindings` writes it: its example, and then its program in `programs`."""

import contextlib
import functools
import io
import os
import re
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.c_runner import BINDINGS, STRICT, output_of, program
from support.commands import command
from support.zoos import environment_with

import coldpress as T
from coldpress import nn
from coldpress._cli.bindings import _FILES
from coldpress._native import building

ROOT, PROGRAMS = Path(__file__).parents[2], Path(__file__).with_name("programs")
LINKED = "model.so", "-Wl,-rpath,$ORIGIN"
TYPES = "float32 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16"


class Cube(nn.Module):
    def __init__(self):
        super().__init__()
        self.hundreds = nn.Embedding.from_pretrained(100 * T.arange(5.0)[:, None])

    def forward(self, cube, index, scale):
        return cube[:, 1] * scale + self.hundreds(index), cube.sum(), cube[cube < 0]


def flipped(*pairs):
    return *(pair.flip(0) for pair in pairs), pairs[-2].float() + pairs[-1].float()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """cube.so has a prefix and a side file, and needs `reserve` for a large batch. later.so is a copy of it."""
    folder = tmp_path_factory.mktemp("libraries")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(str(ROOT / "examples" / "export_model.py"))
        (folder / "expected").write_text(printed.getvalue())
        patch.setattr(building, "_MOST_UNASKED_BYTES", 0)
        example, shapes = (T.ones(2, 2, 3), T.tensor([1, 2]), T.tensor(1.0)), ({0: "batch"}, {0: "batch"}, None)
        options = {"prefix": "mine", "side_file": True, "output_names": ["rows", "total", "negative"]}
        T.export(Cube(), example, "cube.so", dynamic_shapes=shapes, **options)
        T.export(flipped, tuple(T.zeros(2, dtype=getattr(T, name)) for name in TYPES.split()), "kinds.so")
    shutil.copy(folder / "cube.so", folder / "later.so")
    (folder / "truncated.so").write_bytes((folder / "model.so").read_bytes()[:9000])
    return folder


def copy_binding(language, folder="."):
    assert command("bindings", language, "-o", folder).exit_code == 0


# Each of these sets a language up in the current folder, and returns what runs a source file there.


def c():
    return lambda source: (
        output_of(program("gcc", "gcc"), *STRICT, "-std=c99", "-pedantic", source, *LINKED) + output_of("./a.out")
    )


def cpp():
    copy_binding("c++")
    compiler = (
        program("g++", "g++"),
        "-std=c++17",
        *STRICT,
        "-O0",
        "-pedantic",
        "-pthread",
        "-fsanitize=address,undefined",
    )
    return lambda source: output_of(*compiler, "-fno-sanitize-recover", source, *LINKED, "-ldl") + output_of("./a.out")


def python():
    copy_binding("python")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        Path(folder.name).symlink_to(folder)
    return functools.partial(output_of, sys.executable, "-S", "-E", "-B")


def _java(home, *options):
    def run(source):
        output_of(home / "bin" / "javac", "-Xlint:all,-options", "-Werror", *options, source)
        native = "--enable-native-access=ALL-UNNAMED", "-Djava.library.path=.", "-Xcheck:jni"
        return output_of(home / "bin" / "java", "-ea", *native, Path(source).stem)

    return run


def java():
    copy_binding("java")
    return _java(environment_with("jdk"), "--release", "22")


def java_jni():
    copy_binding("java-jni")
    home = Path(program("javac", "default-jdk-headless")).resolve().parents[1]
    includes = f"-I{home}/include", f"-I{home}/include/linux"
    output_of(
        program("gcc", "gcc"),
        *STRICT,
        "-shared",
        "-fPIC",
        *includes,
        "jni/coldpress_jni.c",
        "-ldl",
        "-o",
        "libcoldpress_jni.so",
    )
    return _java(home, "--release", "8")


def go():
    tool, offline = program("go", "golang-go"), os.environ | {"GOPROXY": "off"}
    copy_binding("go", "coldpress")
    output_of(tool, "mod", "init", "example")
    output_of(tool, "vet", "./coldpress", env=offline)
    return functools.partial(output_of, tool, "run", env=offline)


def r():
    copy_binding("r", "package")
    output_of(program("R", "r-base-core"), "CMD", "INSTALL", "--library=.", "package")
    return functools.partial(output_of, "Rscript", "--vanilla", env=os.environ | {"R_LIBS": os.getcwd()})


def julia():
    copy_binding("julia")
    return functools.partial(output_of, environment_with("julia") / "bin" / "julia", "--startup-file=no", "-t2", "-O0")


def matlab():
    copy_binding("octave")
    output_of(program("mkoctfile", "octave liboctave-dev"), "--mex", "-Wall", "-Werror", "coldpress_mex.c", "-ldl")
    return functools.partial(output_of, "octave-cli", "--norc", "--no-history")


QUICK = [(c, "c/main.c", None), (cpp, "cpp/main.cpp", "check.cpp"), (python, "python/main.py", "check.py")]
HEAVY = [
    (java, "java/Main.java", "Check.java"),
    (java_jni, "java/Main.java", "Check.java"),
    (go, "go/main.go", "check.go"),
    (r, "r/main.R", "check.R"),
    (julia, "julia/main.jl", "check.jl"),
    (matlab, "matlab/main.m", "check.m"),
]


@pytest.mark.parametrize(
    ("set_up", "example", "check"),
    [pytest.param(*each, id=each[0].__name__, marks=[pytest.mark.full] * (each in HEAVY)) for each in QUICK + HEAVY],
)
def test_a_language(set_up, example, check, libraries, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(libraries, tmp_path / "a földer"))
    run = set_up()
    printed = run(shutil.copy(ROOT / "examples" / example, "."))
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), np.loadtxt("expected"), atol=3e-6, strict=True)
    assert check is None or run(shutil.copy(PROGRAMS / check, ".")) == "checked\n"


def test_a_changed_file_is_replaced_only_on_request(tmp_path):
    arguments, header = ("bindings", "CPP", "-o", tmp_path / "new" / "folder"), tmp_path / "new/folder/coldpress.hpp"
    assert command(*arguments).output.splitlines()[-1] == str(header) and command(*arguments).exit_code == 0
    header.write_text("mine")
    header.with_name("coldpress.h").unlink()
    refusal = command(*arguments)
    assert refusal.exit_code == 1 and "--overwrite" in refusal.output
    assert header.read_text() == "mine" and not header.with_name("coldpress.h").exists()
    assert command(*arguments, "--overwrite").exit_code == 0 and "class Model" in header.read_text()
    assert command("bindings", "go", "-o", header).exit_code == 1
    assert re.search("'cobol' is not one of.*julia", command("bindings", "cobol").output)


def sources():
    return {name for folders in _FILES.values() for names in folders.values() for name in names}


def test_every_source_belongs_to_a_language():
    files = [path for path in BINDINGS.rglob("*") if path.is_file() and "__" not in str(path.relative_to(BINDINGS))]
    assert {str(path.relative_to(BINDINGS)) for path in files} == sources()


@pytest.mark.full
def test_the_wheel_holds_every_binding(tmp_path):
    output_of(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {f"coldpress/_native/bindings/{name}" for name in sources()} <= set(wheel.namelist())
