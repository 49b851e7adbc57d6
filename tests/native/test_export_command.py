"""`coldpress export`."""

import json
from pathlib import Path

import pytest
from support.commands import command
from support.libraries import assert_agree

import coldpress as T
from coldpress import nn

SAMPLES = Path(__file__).parents[1] / "samples"
RUNS = [
    pytest.param(run, id=run.name, marks=[] if run.name == "run-v1" else [pytest.mark.full])
    for run in sorted(SAMPLES.glob("run-v*"))
]


@pytest.mark.parametrize("run", RUNS)
def test_a_run_of_each_kind(run, tmp_path):
    result = command("export", run, "-o", tmp_path / "model.so", "--json")
    assert result.exit_code == 0 and not result.stderr, result.output
    described, model = json.loads(result.stdout), T.load_model(run)
    assert described["run"]["task"] == model.run.config["task"] and "batch" in described["sizes"]
    inputs = [x + T.rand_like(x) if x.is_floating_point() else x for x in model.run._task.example_inputs()[0]]
    with T.no_grad():
        assert_agree(T.load_library(tmp_path / "model.so")(*inputs), model(*inputs))
    assert command("export", run, "-o", tmp_path / "model.onnx").exit_code == 0


@pytest.fixture
def file(tmp_path):
    T.onnx.export(nn.Linear(40, 30), T.randn(2, 40), tmp_path / "net.onnx", dynamic_shapes=[{0: "rows"}])
    return tmp_path / "net.onnx"


def test_a_model_file(file, tmp_path):
    out, x = tmp_path / "net.so", T.randn(3, 40)
    result = command("export", file, "-o", out, "--max", "rows=3", "--precision", "float16", "--side-file")
    assert (
        "input input: float32 (rows, 40)" in result.stdout
        and "rows is from 1 to 3" in out.with_suffix(".h").read_text()
    )
    assert_agree(T.load_library(out)(x), T.load_model(file)(x), 1e-3)
    assert "(5, 40)" in command("export", file, "-o", out, "--fixed", "--shape", "5,40").stdout


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--max", "batch=3"], 1, "the free sizes are: rows"),
        (["--max", "rows"], 2, "as in batch=64"),
        (["--target", "wasm"], 1, "is written as .wasm"),
        (["-o", "net.onnx"], 1, "is the model that is being exported"),
        (["-o", "other.onnx", "--precision", "int8"], 1, "has no --target"),
    ],
)
def test_bad_options(options, code, message, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    result = command("export", file, "-o", "net.so", *options)
    assert result.exit_code == code and message in result.stderr and list(file.parent.iterdir()) == [file]


def test_names_stay_text_in_the_header(tmp_path):
    T.export(T.relu, T.ones(2), tmp_path / "m.so", input_names=["*/ #error ??/\n/*"], output_names=["值\0"])
    comment = (tmp_path / "m.h").read_text().partition("#ifndef")[0]
    assert comment.count("*/") == comment.count("/*") == 1 and "#" not in comment and "?" not in comment
    assert T.load_library(tmp_path / "m.so").output_names == ("值\0",)
