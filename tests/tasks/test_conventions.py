"""What all the commands do alike, and `doctor`."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from support.commands import command
from support.processes import python

from coldpress._cli.main import main
from coldpress._tasks.jobs import SAMPLE_DATA
from coldpress._tools import doctor

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"
ONNX = SAMPLES / "one-model-v1" / "model.onnx"
each_command = pytest.mark.parametrize("name", main.commands)
# Each names something that is not there.
MISSING = {
    "convert": "gone.onnx -o out.py", "evaluate": "gone", "export": "gone.onnx -o out.so", "generate": "./gone.d/run",
    "features": "gone.onnx gone.png -o out.npz", "inspect": "gone.onnx", "launch": "-n 2 gone.py", "pin": "gone 1",
    "predict": "gone x.png", "run": "gone.py", "stylize": "gone.png --out out", "train": "--data gone --out out",
}  # fmt: skip


@each_command
def test_help_and_bad_usage(name):
    helped, misused = command(name, "-h"), command(name, *(() if name == "run" else ["--no-such-flag"]))
    assert helped.exit_code == 0 and helped.stdout.startswith("Usage: ") and not helped.stderr
    assert misused.exit_code == 2 and not misused.stdout and misused.stderr.splitlines()[-1].startswith("Error: ")


@pytest.mark.parametrize("name", MISSING)
def test_bad_input_is_one_line_that_names_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command(name, *MISSING[name].split())
    assert (result.exit_code, result.stdout) == (1, "") and re.fullmatch(r"Error: .*gone.*\n", result.stderr)
    assert not list(tmp_path.iterdir())


@each_command
def test_flags_are_spelled_alike(name):
    flags = {flag for each in main.commands[name].params for flag in each.opts}
    assert ("--out" in flags) == ("-o" in flags)
    assert "--json" in flags or name in ("launch", "run", "serve")


def test_nothing_prints_colour():
    sources = (path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    assert not any(re.search(r"\\(x1b|033)\[|click\.(secho|style)|colour=", source) for source in sources)


def test_help_loads_nothing_heavy():
    loaded = python("import sys, coldpress._cli.main; print(*sys.modules)").split()
    assert not {"llvmlite.binding", "PIL.Image", "tqdm", "packaging", "coldpress.nn", "coldpress._tasks"} & set(loaded)


@pytest.mark.parametrize(
    "arguments",
    [
        ("bindings", "c", "-o", "."),
        ("convert", ONNX, "-o", "net.py"),
        ("features", SAMPLES / "run-v1", SAMPLE_DATA / "bag.png", "-o", "out.npz"),
        ("stylize", SAMPLES / "run-v2-style", SAMPLE_DATA / "bag.png", "-o", "bag.png"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_json_lists_the_files_written(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command(*arguments, "--json")
    assert result.exit_code == 0 and sorted(json.loads(result.stdout)["files"]) == sorted(
        x.name for x in tmp_path.iterdir()
    )


def test_training_prints_only_its_result_as_json(tmp_path):
    result = command("train", "--data", SAMPLE_DATA, "--model", "lenet", "--epochs", 1, "-o", tmp_path, "--json")
    assert json.loads(result.stdout) == {"run": str(tmp_path), **json.loads((tmp_path / "metrics.json").read_text())}
    result = command("train", "--solver", SAMPLES / "recipe" / "sgd.prototxt", "-o", tmp_path / "caffe", "--json")
    assert Path(json.loads(result.stdout)["files"][-1]).is_file() and "Saved" in result.stderr


def test_doctor_reports_each_part():
    report = json.loads(command("doctor", "--json").stdout)
    assert report["processor"]["target"] in report["processor"]["targets"] and report["threads"]["count"] >= 1
    assert not report["failed"] and report["cache"]["bytes"] > 0 and report["gpus"].keys() == {"cuda", "opencl"}
    assert {"Processor", "Threads", "Cache", "GPUs", "Extras"} <= set(command("doctor").stdout.split())


def test_doctor_goes_on_past_what_is_broken(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("COLDPRESS_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(doctor.devices, "names", lambda kind: 1 / 0)
    result = command("doctor")
    assert result.exit_code == 1 and result.stderr == "Error: division by zero\n"
    assert "cannot be written" in result.stdout and "Extras" in result.stdout


def test_doctor_finds_what_an_extra_lacks():
    lines = (
        "click",
        "numpy<1; extra == 'a'",
        "no-such-package; extra == 'b'",
        "coldpress[a]; extra == 'b'",
        "tqdm; extra == 'c'",
    )
    requirements = list(map(doctor.Requirement, lines))
    assert [doctor._lacking(name, requirements) for name in "abc"] == [["numpy<1"], ["no-such-package", "numpy<1"], []]


def test_every_extra_that_an_error_names_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    text = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    named = {a or b for a, b in re.findall(r'required\([^()]*, "(\w+)"\)|coldpress\[(\w+)\]', text)}
    assert "serve" in named and named <= extras.keys()
