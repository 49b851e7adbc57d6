"""`coldpress convert` and `coldpress inspect`."""

import ast
import json
import runpy
from xml.etree import ElementTree

import onnx
import pytest
from support.commands import command
from support.models import SAMPLES, assert_same

import coldpress

CONVNET = SAMPLES / "onnx" / "convnet" / "model.onnx"


def run(*words, code=0):
    result = command(*words)
    assert result.exit_code == code, result.output
    return result.output


def test_inspect_counts_parameters_and_flops():
    report = json.loads(run("inspect", CONVNET, "--json", "--shape", "image=2x3x12x12"))
    convolution = report["layers"][1]
    assert (convolution["shapes"], convolution["parameters"]) == ([[2, 6, 6, 6]], 6 * 27 + 6)
    assert convolution["flops"] == 2 * (2 * 6 * 6 * 6) * 27
    assert report["parameters"] == sum(weight.numel() for weight in coldpress.load_model(CONVNET).parameters())


def test_inspect_lists_every_unsupported_operator_and_measures_what_comes_before(tmp_path):
    model = onnx.load(CONVNET)
    model.graph.node[2].op_type, model.graph.node[-1].op_type = "Odd", "Odder"
    onnx.save(model, tmp_path / "odd.onnx")
    text = run("inspect", tmp_path / "odd.onnx")
    assert "1x6x4x4" in text and "Unsupported operators: Odd x1, Odder x1" in text and "208 parameters" in text
    assert "Odd, Odder" in run("convert", tmp_path / "odd.onnx", "-o", tmp_path / "net.py", code=1)
    assert "(batch, 3, image_2, image_3)" in run(
        "convert", tmp_path / "odd.onnx", "--layer", "b", "-o", tmp_path / "b.onnx"
    )


def test_names_from_a_file_stay_text(tmp_path):
    model = onnx.load(CONVNET)
    nasty = [
        '"""\nraise SystemExit #',
        "self",
        "__class__.forward",
        "</text><script>",
        "class",
        "F",
        "\x1b[2J",
        "0",
        "π",
    ]
    names = [name for node in model.graph.node for name in (*node.input, *node.output)]
    renamed = {
        name: nasty[number % len(nasty)] + "_" * (number // len(nasty))
        for number, name in enumerate(dict.fromkeys(names))
    }
    for node in model.graph.node:
        node.input[:], node.output[:] = map(renamed.get, list(node.input)), map(renamed.get, list(node.output))
    for each in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        each.name = renamed[each.name]
    onnx.save(model, path := tmp_path / "net.onnx")
    assert "\x1b" not in run("inspect", path, "--draw", tmp_path / "net.svg") + run(
        "convert", path, "-o", tmp_path / "net.py"
    )
    assert not [each for each in ElementTree.parse(tmp_path / "net.svg").iter() if each.tag.endswith("script")]
    assert not [each for each in ast.walk(ast.parse((tmp_path / "net.py").read_text())) if isinstance(each, ast.Raise)]
    x = coldpress.randn(2, 3, 8, 8)
    assert_same(runpy.run_path(tmp_path / "net.py")["Model"]()(x), coldpress.load_model(CONVNET)(x))


def test_written_python_follows_the_mode(tmp_path):
    run("convert", CONVNET, "-o", tmp_path / "net.py")
    x, results = coldpress.randn(4, 3, 8, 8), []
    for model in (runpy.run_path(tmp_path / "net.py")["Model"](), coldpress.load_model(CONVNET)):
        coldpress.manual_seed(0)
        results.append([model.train()(x), model.norm_variance])
    assert_same(*results)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["convert", CONVNET, "-o", "net.txt"], "must end in .onnx or .py"),
        (["convert", CONVNET, "-o", CONVNET], "being converted"),
        (["convert", CONVNET, "-o", "net.py", "--shape", "1,5,8,8"], "has 5 channels"),
        (["inspect", CONVNET, "--shape", "picture=1,3,8,8"], "the inputs are image"),
        (["inspect", CONVNET, "--layer", "pool"], "the nearest are 'pooled'"),
        (["inspect", CONVNET, "--draw", "net.png"], "must end in .svg"),
        (["inspect", CONVNET, "--option", "mean=3"], "no option 'mean'"),
        (["inspect", "gone.onnx"], "does not exist"),
    ],
)
def test_mistakes_are_named(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in run(*words, code=1)
    assert not list(tmp_path.iterdir())
