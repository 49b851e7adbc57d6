"""Folders of pictures, CIFAR, the user's own networks, and what every run has: resuming, a report and logs."""

import copy
import csv
import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.commands import command, files_at_most, trained

import coldpress
from coldpress import nn
from coldpress._cli.progress import TrainingDisplay
from coldpress._tasks import run_folders, runs
from coldpress._tasks.jobs import SAMPLE_DATA
from coldpress._tasks.pictures.cifar import find_cifar
from coldpress._tasks.pictures.customs import form_of_file
from coldpress._tasks.pictures.finding import find_pictures
from coldpress._tasks.schedule import Schedule, batches
from coldpress._tasks.splitting import split
from coldpress._tasks.task import Request

SAMPLES = Path(__file__).parents[1] / "samples"
COLOURS = {"=red <b>": (200, 60, 60), "green": (60, 200, 60), "蓝": (60, 60, 200)}
NETWORK = """
import coldpress as torch
from coldpress import nn

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4)
        self.drop, self.out = nn.Dropout(0.2), nn.Linear(4 * 7 * 7, num_classes)

    def forward(self, x):
        x = self.drop(self.norm(self.conv(x)).relu())
        return self.out(x.view(x.size(0), -1))

class Branchy(Net):
    def forward(self, x):
        return super().forward(x if x.sum() > -1e9 else -x)

def soft(n_classes):
    return nn.Sequential(Net(n_classes), nn.Softmax(1))

ten = Net(10)
"""


def painted(folder, count=20, side=16):
    chance = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = np.clip(colour + chance.normal(0, 40, (side, side, 3)), 0, 255).astype("u1")
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return painted(tmp_path_factory.mktemp("pictures") / "colours")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "mine.py"
    path.write_text(NETWORK)
    return path


@pytest.fixture(scope="module")
def run(data, network, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "own"
    assert trained(data, out, "--model", f"{network}:Net", "--epochs", 6, "--lr", 0.02)["test_accuracy"] == 1
    return out


def answers(*arguments):
    return [json.loads(line) for line in command("predict", *arguments, "--json").stdout.splitlines()]


def test_a_folder_trains_with_no_options_but_its_faults_are_named(tmp_path):
    data = painted(tmp_path / "data")
    (data / "green" / "cut.JPG").write_bytes(b"\xff\xd8\xff\xe0 not much")
    (data / "green" / "photo.heic").write_bytes(b"ftypheic")
    (data / "green" / "._0.png").write_bytes(b"resource fork")
    shutil.copy(data / "green" / "0.png", data / "loose.png")
    result = command("train", "--data", data, "--out", tmp_path / "run", "--epochs", 8)
    for words in (
        "classifying 62 pictures into 3 classes",
        "convnet",
        "cut.JPG",
        "photo.heic",
        "loose.png",
        "Skipped 3",
    ):
        assert words in result.stdout
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["skipped"], metrics["test_accuracy"]) == (3, 1)
    assert metrics["examples"] == {"train": 42, "validation": 6, "test": 12}
    assert len((tmp_path / "run" / "skipped.txt").read_text().splitlines()) == 3


@pytest.mark.parametrize(
    ("places", "classes", "parts"),
    [
        (["all/photos/a", "all/photos/b/more"], ["a", "b"], [0, 0]),
        (["Train/a", "Train/b", "valid/a", "test/b"], ["a", "b"], [0, 0, 1, 2]),
        (["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/a"], ["a", "b"], [0, 0, 2]),
        (["bus", "train", "test tube"], ["bus", "test tube", "train"], [0, 0, 0]),
    ],
)
def test_folders_as_people_lay_them_out(places, classes, parts, tmp_path):
    for place in places:
        (tmp_path / place).mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / place / "x.png")
    (tmp_path / places[0] / "loop").symlink_to(tmp_path)
    found = find_pictures(Request(tmp_path))
    assert (found.classes, sorted(found.parts)) == (classes, parts)


@pytest.mark.parametrize(
    ("keep", "message"), [("green", "have no classes"), ("green/0.png", "is one picture"), ("", "only the class")]
)
def test_pictures_without_two_classes(keep, message, data, tmp_path):
    shutil.copytree(data / "green", tmp_path / "data" / "green")
    result = command("train", "--data", tmp_path / "data" / keep, "--out", tmp_path / "a" / "run")
    assert result.exit_code == 1 and message in result.stderr and not (tmp_path / "a").exists()


@pytest.mark.parametrize("cell", ["{}.png", "{}", "C:\\photos\\images\\{}.png"])
def test_pictures_labelled_by_a_table(cell, data, tmp_path):
    (tmp_path / "images").mkdir()
    rows = [("name", "colour")]
    for number, file in enumerate(sorted(data.glob("*/*.png"))):
        shutil.copy(file, tmp_path / "images" / f"{number}.png")
        rows.append((cell.format(number), file.parent.name))
    (tmp_path / "labels.csv").write_text("".join(f"{a},{b}\n" for a, b in [*rows, ("lost.png", "green")]), "utf-8")
    for place in (tmp_path, tmp_path / "labels.csv"):
        faults = []
        found = find_pictures(Request(place, task=None if "png" in cell else "pictures", skip=faults.append))
        assert [found.classes[label] for label in found.labels] == [name for _, name in rows[1:]]
        assert len(faults) == 1 and "line 62: no pictures" in faults[0]
    assert trained(tmp_path, tmp_path / "run", "--target", "colour", "--epochs", 1)["skipped"] == 1


def test_cifar_in_each_of_its_forms(tmp_path):
    pixels, labels = np.random.default_rng(0).integers(0, 256, (6, 3072), "u1"), [0, 1, 1, 0, 1, 0]
    pickled, binary = tmp_path / "a" / "cifar-10-batches-py", tmp_path / "b"
    for folder in (pickled, binary):
        folder.mkdir(parents=True)
    for name, rows in (("data_batch_1", slice(4)), ("test_batch", slice(4, 6))):
        (pickled / name).write_bytes(pickle.dumps({b"data": pixels[rows], b"labels": labels[rows]}, 2))
        (binary / f"{name}.bin").write_bytes(np.column_stack((labels[rows], pixels[rows])).astype("u1").tobytes())
    (pickled / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"cat", b"dog"]}, 2))
    (binary / "batches.meta.txt").write_text("cat\ndog\n\n")
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(pickled, pickled.name)
    for found in map(find_cifar, (pickled, pickled.parent, binary, tmp_path / "cifar.tar.gz")):
        assert (found.classes, found.labels.tolist(), found.parts.tolist()) == (
            ["cat", "dog"],
            labels,
            [0] * 4 + [2] * 2,
        )
        assert (found.pixels.transpose(0, 3, 1, 2).reshape(6, -1) == pixels).all()
    (pickled / "test_batch").write_bytes(pickle.dumps(os.system))
    with pytest.raises(ValueError, match="test_batch is truncated or damaged"):
        find_cifar(pickled)


def test_splits_are_in_proportion_and_keep_repeats_together():
    labels, keys = ["a"] * 150 + ["b"] * 50, [number // 2 for number in range(200)]
    parts = split(200, 0, labels, keys)
    assert [len(part) for part in parts] == [140, 20, 40] and sorted(np.concatenate(parts)) == list(range(200))
    assert all(len({keys[n] for n in part}) * 2 == len(part) for part in parts)
    assert sum(labels[n] == "b" for n in parts[2]) == 10
    assert split(200, 1, labels, keys)[2].tolist() != parts[2].tolist()


def test_no_batch_is_of_one_and_the_rate_ends_at_zero():
    class Nine(list):
        lengths = None

    assert [len(each) for each in batches(Nine(range(9)), 4, np.random.default_rng(0))] == [4, 5]
    schedule = Schedule.over(10, 100)
    early = schedule.wound_down(20)
    assert (schedule.factor(99), early.epochs, early.factor(200), early.factor(230)) == (1, 23, schedule.factor(200), 0)


def test_a_run_of_the_users_network_opens_without_the_code(run, data, network):
    stored = answers(run, data / "green")
    assert len(stored) == 20 and {each["class"] for each in stored} == {"green"}
    from_code = answers(run, data / "green", "--model", f"{network}:Net")
    assert [each["probability"] for each in stored] == pytest.approx([each["probability"] for each in from_code], 1e-5)
    model = copy.deepcopy(coldpress.load_model(run))
    assert model(coldpress.zeros(5, 3, 16, 16)).shape == (5, 3) and not model.training
    picture = data / "蓝" / "3.png"
    given = [picture, str(picture), Image.open(picture), picture.read_bytes(), np.asarray(Image.open(picture))]
    assert [each["class"] for each in model.run.predict(given)] == ["蓝"] * 5


def test_a_network_that_cannot_be_stored_is_asked_for(data, network, tmp_path):
    result = command("train", "--data", data, "--out", tmp_path, "--model", f"{network}:Branchy", "--epochs", 1)
    assert result.exit_code == 0 and "cannot be stored in the run" in result.stdout
    assert "give --model" in command("predict", tmp_path, data / "green").stderr
    assert len(answers(tmp_path, data / "green", "--model", f"{network}:Branchy")) == 20


def test_a_network_may_end_in_softmax(data, network, tmp_path):
    assert trained(data, tmp_path, "--model", f"{network}:soft", "--epochs", 6, "--lr", 0.02)["test_loss"] < 0.5


@pytest.mark.parametrize(
    ("name", "message"),
    [(":ten", "the data needs 3 outputs"), (":Nett", "it defines Net, Branchy"), ("", ":NAME"), (":torch", "a module")],
)
def test_a_network_that_does_not_fit(name, message, data, network, tmp_path):
    result = command("train", "--data", data, "--out", tmp_path, "--model", f"{network}{name}")
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize("option", ["--model", "--pretrained"])
def test_another_frameworks_network_gets_a_new_last_layer(option, data, tmp_path):
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 7), nn.Softmax(1)
    example = coldpress.zeros(2, 3, 16, 16)
    coldpress.onnx.export(nn.Sequential(*layers), example, tmp_path / "net.onnx", dynamic_shapes=[{0: "batch"}])
    metrics = trained(data, tmp_path / "run", option, tmp_path / "net.onnx", "--epochs", 12, "--lr", 0.03)
    (tmp_path / "net.onnx").unlink()
    assert metrics["test_accuracy"] == 1 and answers(tmp_path / "run", data / "green" / "1.png")[0]["class"] == "green"


def test_a_files_pixels_can_be_described(data, tmp_path):
    layers = nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    example = coldpress.zeros(2, 3, 16, 16)
    coldpress.onnx.export(nn.Sequential(*layers), example, tmp_path / "net.onnx", dynamic_shapes=[{0: "batch"}])
    options = "--model", tmp_path / "net.onnx", "--mean", "0.5,0.5,1", "--std", 2, "--bgr"
    trained(data, tmp_path / "run", *options, "--epochs", 1)
    form = runs.read_config(tmp_path / "run")["preprocessing"]
    assert (form["mean"], form["std"], form["bgr"]) == ([127.5, 127.5, 255], [510] * 3, True)
    assert len(trained(data, tmp_path / "run", *options, "--epochs", 2, "--resume")["epochs"]) == 2
    refusal = command("train", "--data", data, "--out", tmp_path / "no", "--scale", 255)
    assert "--scale is only for another framework's file" in refusal.stderr


@pytest.mark.parametrize(("white", "reason", "std"), [(255, "fits its first batch norm", 1), (4, "is assumed", 58)])
def test_a_files_batch_norm_tells_its_scale(white, reason, std, data, tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3, momentum=1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    pixels = np.stack([Image.open(file) for file in data.glob("*/*.png")]).transpose(0, 3, 1, 2) / np.float32(255)
    example = coldpress.tensor(white * pixels - (white == 4) * 2)
    network(example)
    coldpress.onnx.export(network.eval(), example, tmp_path / "net.onnx", dynamic_shapes=[{0: "batch"}])
    options = "train", "--data", data, "--model", tmp_path / "net.onnx", "--epochs", 1, "--out"
    assert reason in command(*options, tmp_path / "run").stdout
    assert np.mean(runs.read_config(tmp_path / "run")["preprocessing"]["std"]) == pytest.approx(std, abs=0.5)
    assert "Pixels: 16x16, RGB; bytes less 0, over 255" in command(*options, tmp_path / "told", "--scale", 1).stdout


def test_a_network_that_scales_its_pixels_gets_them_as_they_are(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        'layer { name: "data" type: "MemoryData" top: "data" transform_param { mean_value: 99 } '
        "memory_data_param { batch_size: 1 channels: 3 height: 16 width: 16 } } "
        'layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }'
    )
    model = coldpress.load_model(tmp_path / "net.prototxt", outputs="out")
    form = form_of_file(model, "net", 224)
    assert (form.shape, form.mean, form.std, form.bgr) == ((3, 16, 16), 0, 1, True)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "caffe/mtcnn-onet/det3.prototxt",
        "keras/resnet8/pretrainedResnet.h5",
        "tflite/resnet8/pretrainedResnet.tflite",
        "paddle/mobilenet-v3-json/model.json",
        "mxnet/mtcnn-rnet/det2-symbol.json",
    ],
)
def test_published_networks_are_fine_tuned(name, shared, tmp_path):
    data = painted(tmp_path / "data", side=40)
    metrics = trained(data, tmp_path / "run", "--pretrained", shared("models") / name, "--epochs", 1)
    assert metrics["test_accuracy"] > 0.6
    assert len(answers(tmp_path / "run", data)) == 60
    quantised = shared("models/tflite/wake-words-int8/vww_96_int8.tflite")
    assert "quantised" in command("train", "--data", data, "--out", tmp_path / "no", "--model", quantised).stderr


def test_one_picture_in_any_form(run, data):
    file, predict = data / "green" / "0.png", coldpress.load_model(run).run.predict
    with Image.open(file) as image:
        assert predict(np.asarray(image)) == predict(file.read_bytes()) == predict(image)
        assert [each["class"] for each in predict(np.stack([image, image]))] == ["green"] * 2


def test_the_stored_run_opens_and_goes_on(data, network, tmp_path):
    """It was stopped in its third epoch of six."""
    out = shutil.copytree(SAMPLES / "run-v2-pictures", tmp_path / "run")
    assert answers(out, data / "green" / "0.png")[0]["class"] == "green"
    result = command("train", "--resume", out, "--data", data, "--model", f"{network}:Net")
    assert "Going on from step 14." in result.stdout and "accuracy 100.00%" in result.stdout.splitlines()[-3]


def test_an_earlier_run_can_be_fine_tuned(data, tmp_path):
    metrics = trained(data, tmp_path, "--pretrained", SAMPLES / "run-v1", "--epochs", 1)
    assert metrics["test_accuracy"] > 0.4 and len(answers(tmp_path, data)) == 60


def test_predictions_as_a_table_and_as_csv(run, data):
    picture = data / "=red <b>" / "0.png"
    assert command("predict", run, picture, "--format", "table").stdout.split()[:3] == ["file", "class", "probability"]
    (row,) = csv.DictReader(io.StringIO(command("predict", run, picture, "--csv").stdout))
    assert row["class"] == "'=red <b>" and 0.5 < float(row["probability"]) <= 1
    assert command("predict", run, picture, "--csv", "--json").exit_code == 2


def test_evaluating(run, data, tmp_path):
    held_out, whole = (json.loads(command("evaluate", run, *more, "--json").stdout) for more in ([], [data]))
    assert (held_out["examples"], held_out["accuracy"], whole["examples"]) == (12, 1, 60)
    assert whole["classes"][1] == {"class": "green", "examples": 20, "precision": 1, "recall": 1}
    shutil.copytree(data / "green", tmp_path / "蓝")
    assert json.loads(command("evaluate", run, tmp_path, "--json").stdout)["accuracy"] == 0
    shutil.copytree(data / "green", tmp_path / "pink")
    assert "the class 'pink'" in command("evaluate", run, tmp_path).stderr


def test_the_report_stands_alone_and_names_stay_text(data, network, tmp_path):
    trained(data, tmp_path, "--model", f"{network}:Net", "--epochs", 2, "--lr", 1e-9)
    page = (tmp_path / "report.html").read_text("utf-8")
    for words in ("<polyline", "Confusion matrix", "Worst mistakes", "data:image/png", "=red &lt;b&gt;", "蓝"):
        assert words in page
    assert "red <b>" not in page and "<script" not in page and "://" not in page


def test_tensorboard_reads_the_logs(run):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = accumulator.EventAccumulator(str(run / "logs")).Reload()
    losses = [each["validation_loss"] for each in json.loads((run / "metrics.json").read_text())["epochs"]]
    assert [each.value for each in events.Scalars("loss/validation")] == pytest.approx(losses)
    assert [each.step for each in events.Scalars("loss/train")] == [2, 4, 6, 8, 10, 12]


def test_training_stops_early_by_the_validation_split_alone(data, network, tmp_path):
    shutil.copytree(data, tmp_path / "data" / "train")
    for name, other in zip(COLOURS, [*COLOURS][1:] + [*COLOURS][:1]):
        shutil.copytree(data / name, tmp_path / "data" / "val" / other)
    shutil.copytree(data, tmp_path / "data" / "test")
    metrics = trained(tmp_path / "data", tmp_path / "run", "--model", f"{network}:Net", "--epochs", 50, "--patience", 2)
    assert len(metrics["epochs"]) < 15 and "test_accuracy" not in metrics["epochs"][0]


def outcome(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    epochs = [{**each, "samples_per_second": None} for each in metrics["epochs"]]
    return metrics | {"epochs": epochs}, (folder / "model.safetensors").read_bytes()


def test_resuming_is_exact_wherever_it_stopped(data, network, tmp_path, monkeypatch):
    options = ("--model", f"{network}:Net", "--epochs", 3, "--batch-size", 8)
    trained(data, tmp_path / "whole", *options)
    stepped, count = TrainingDisplay.stepped, iter(range(1, 99))

    def stop_sometimes(self, *progress):
        self.stop_requested = next(count) in (2, 6, 7, 15, 18)
        stepped(self, *progress)

    monkeypatch.setattr(TrainingDisplay, "stepped", stop_sometimes)
    arguments = ("train", "--data", data, "--out", tmp_path / "parts", *options, "--resume")
    assert [command(*arguments).exit_code for _ in range(7)] == [130] * 5 + [0, 0]
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_resuming_checks_what_it_is_given(data, network, tmp_path):
    model, out = ("--model", f"{network}:Net"), tmp_path / "run"
    shutil.copytree(data, tmp_path / "data")
    trained(tmp_path / "data", out, *model, "--epochs", 2)
    assert "give --model" in command("train", "--resume", out).stderr
    assert "started with --seed 0" in command("train", "--resume", out, *model, "--seed", 3).stderr
    assert len(trained(data, out, *model, "--resume", "--epochs", 3)["epochs"]) == 3
    shutil.copy(data / "green" / "1.png", tmp_path / "data" / "green" / "2.png")
    assert "the data is not what" in command("train", "--resume", out, *model, "--data", tmp_path / "data").stderr
    assert "holds no run" in command("train", "--resume", tmp_path / "none").stderr
    with run_folders.claimed(out):
        assert "another process" in command("train", "--resume", out, *model).stderr
    (out / runs.CHECKPOINT).write_bytes(b"\0" * 20)
    assert "checkpoint.safetensors is damaged" in command("train", "--resume", out, *model).stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [("batch_size", 0), ("epochs", None), ("seed", "x"), ("data", 3), ("lr", "0.1"), ("model", 3), ("augment", "no")],
)
def test_resuming_names_a_damaged_setting(name, value, run, network, tmp_path):
    config = runs.read_config(shutil.copytree(run, tmp_path / "run"))
    config["training"][name] = value
    (tmp_path / "run" / runs.CONFIG).write_text(json.dumps(config))
    result = command("train", "--resume", tmp_path / "run", "--model", f"{network}:Net")
    assert result.exit_code == 1 and f"config.json is damaged: the {name} of its training is {value!r}" in result.stderr


@pytest.mark.parametrize("change", [{"examples": 3}, {"test_loss": "low"}])
def test_evaluating_names_damaged_metrics(change, run, tmp_path):
    metrics = runs.read_json(shutil.copytree(run, tmp_path / "run"), runs.METRICS)
    (tmp_path / "run" / runs.METRICS).write_text(json.dumps(metrics | change))
    result = command("evaluate", tmp_path / "run")
    assert result.exit_code == 1 and "metrics.json is damaged" in result.stderr


def test_batch_norm_is_not_trained_on_single_values(data, tmp_path):
    result = command("train", "--data", data, "--out", tmp_path / "run", "--size", 1, "--batch-size", 1)
    assert result.exit_code == 1 and "raise --batch-size" in result.stderr


def test_a_full_disk_leaves_the_run_as_it_was(run, network, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    before, more = {file: file.read_bytes() for file in out.glob("*.*")}, ("--epochs", 7, "--model", f"{network}:Net")
    with files_at_most(len(before[out / runs.CHECKPOINT]) - 1):
        refusal = command("train", "--resume", out, *more)
    assert refusal.exit_code == 1 and f"Error: {out}/" in refusal.stderr
    assert {file: file.read_bytes() for file in out.glob("*.*")} == before
    assert command("train", "--resume", out, *more).exit_code == 0


@pytest.mark.parametrize("moves", range(4))
def test_a_folder_changes_whole_wherever_the_process_dies(moves, tmp_path):
    run_folders.commit(tmp_path, {"a": b"old", "b": b"old"})
    if not (child := os.fork()):
        left, replace = iter(range(moves + 1, -9, -1)), os.replace
        os.replace = os.rename = lambda *paths: replace(*paths) if next(left) else os._exit(0)
        run_folders.commit(tmp_path, {"a": b"new", "b": b"new"})
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert {run_folders.located(tmp_path, name).read_bytes() for name in "ab"} == {b"old" if moves < 2 else b"new"}
    run_folders.commit(tmp_path, {"a": b"next"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.full
def test_killing_at_any_moment_loses_nothing(tmp_path):
    options = ["--data", SAMPLE_DATA, "--model", "lenet", "--epochs", "12", "--resume"]
    assert command("train", *options, "--out", tmp_path / "whole").exit_code == 0
    kills = 0
    for delay in np.random.default_rng(0).uniform(0, 2, 100):
        arguments = [sys.executable, "-m", "coldpress", "train", *options, "--out", tmp_path / "parts"]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
            next(line for line in process.stdout if "to train on" in line)
            time.sleep(delay)
            process.kill()
        if process.returncode != -signal.SIGKILL:
            break
        kills += 1
        assert not runs.holds_run(tmp_path / "parts") or answers(tmp_path / "parts", SAMPLE_DATA / "bag.png")
    assert kills > 2 and outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.full
def test_fashion_mnist(tmp_path):
    if not (data := Path("/usr/share/datasets/fashion-mnist")).is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    assert trained(data, tmp_path)["test_accuracy"] >= 0.925


@pytest.mark.full
def test_flowers_with_a_pretrained_network(shared, tmp_path):
    metrics = trained(shared("data/flower-photos"), tmp_path, "--pretrained", "timm/resnet18.a1_in1k")
    assert metrics["test_accuracy"] >= 0.85
