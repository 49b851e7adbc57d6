"""`--device`."""

import json
import sys

import numpy as np
import pytest
from PIL import Image
from support import gpus, ranks, texts
from support.commands import command, trained

import coldpress

OWN = """
from coldpress import nn

def network():
    return nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1))
"""


def table(folder):
    rows = np.random.default_rng(0).normal(size=(90, 3))
    texts.write_rows(folder / "data.tsv", [[*map(str, row), str(row.sum())] for row in rows], "a\tb\tc\ttotal\n")
    return folder / "data.tsv", ()


def own_network(folder):
    (folder / "own.py").write_text(OWN)
    return table(folder)[0], ("--model", f"{folder / 'own.py'}:network")


def pictures(folder):
    chance = np.random.default_rng(0)
    for number in range(40):
        (folder / "data" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        pixels = chance.integers(0, 128, (16, 16, 3), np.uint8) + np.uint8(100 * (number % 2))
        Image.fromarray(pixels).save(folder / "data" / str(number % 2) / f"{number}.png")
    return folder / "data", ("--model", "lenet")


def model_file(folder):
    """Each colour has a mean of its own, as in a pretrained network."""
    nn, example = coldpress.nn, (coldpress.zeros(2, 3, 16, 16),)
    network = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 7 * 7, 2))
    coldpress.onnx.export(network.eval(), example, folder / "net.onnx", dynamic_shapes=({0: "batch"},))
    return pictures(folder)[0], ("--model", folder / "net.onnx")


def text(folder):
    texts.write_rows(folder / "data.tsv", texts.reviews(60), "text\tlabel\n")
    return folder / "data.tsv", ()


def pairs(folder):
    texts.write_rows(folder / "data.tsv", texts.dates(60), "source\ttarget\n")
    return folder / "data.tsv", ("--task", "pairs")


def tags(folder):
    texts.write_tagged(folder / "data.txt", texts.sentences(60))
    return folder / "data.txt", ()


def plain(folder):
    (folder / "data.txt").write_text("The quick brown fox jumps over the lazy dog.\n" * 60)
    return folder / "data.txt", ("--task", "plain")


@pytest.mark.full
@pytest.mark.parametrize("write", [table, own_network, pictures, model_file, text, pairs, tags, plain])
def test_a_run_learns_as_on_the_cpu_and_is_used_there(device, write, tmp_path):
    data, options = write(tmp_path)
    expected = trained(data, tmp_path / "expected", *options, "--epochs", 1)
    coldpress.cuda.reset_peak_memory_stats(device)
    before = coldpress.cuda.memory_allocated(device)
    got = trained(data, tmp_path / "run", *options, "--epochs", 1, "--device", device.type)
    assert coldpress.cuda.max_memory_allocated(device) > before
    assert got["test_loss"] == pytest.approx(expected["test_loss"], rel=2e-2)
    assert next(coldpress.load_model(tmp_path / "run").parameters()).is_cpu
    assert len(trained(data, tmp_path / "run", *options, "--epochs", 2, "--resume", "--device", device)["epochs"]) == 2


@pytest.mark.full
def test_workers_learn_as_on_the_cpu(device, tmp_path):
    if gpus.uses_standin:
        pytest.skip("its processes would not have the stand-in")
    data, options = pictures(tmp_path)
    losses = []
    for kind in ("cpu", device.type):
        words = "--data", data, "--out", tmp_path / kind, *options, "--epochs", 2, "--workers", 2, "--device", kind
        job = ranks.run(sys.executable, "-m", "coldpress", "train", *words)
        assert job.returncode == 0, job.stderr
        losses.append(json.loads((tmp_path / kind / "metrics.json").read_text())["test_loss"])
    assert losses[1] == pytest.approx(losses[0], rel=2e-2)


def test_a_style_is_learned_only_on_the_cpu(device, tmp_path):
    result = command("train", "--task", "style", "--data", "waves.jpg", "--out", tmp_path / "run", "--device", device)
    assert result.exit_code == 1 and "only on the CPU" in result.stderr and not (tmp_path / "run").exists()


@pytest.mark.parametrize("name, said", [("gpu", "'gpu' is not a device"), ("cuda:99", "'cuda:99' is not available")])
def test_a_device_that_is_not_there(name, said, tmp_path):
    result = command("train", "--data", tmp_path, "--out", tmp_path / "run", "--device", name)
    assert result.exit_code == 2 and said in result.output and not (tmp_path / "run").exists()
    assert said in command("serve", tmp_path, "--device", name).output


@pytest.mark.full
def test_bench(device):
    if gpus.uses_standin:
        pytest.skip("its processes would not have the stand-in")
    result = command("bench", "train_mlp", "--device", device, "--batches", 1, "--peers", "", "--rounds", 1, "--json")
    times = json.loads(result.stdout)["train_mlp"]
    assert times["coldpress"]["step"] > 0 and times["coldpress-compile"]["step"] > 0
